"""Tiny synthetic files under the names that the docs use."""

import gzip
import json
import shutil
from datetime import date

from msgspec.structs import replace

from ripplekg.inference.labels.rules import load_pack
from ripplekg.messages import Change, Feedback, encoder
from ripplekg.sources.synthetic import synthetic_events
from ripplekg.sources.synthetic_history import synthetic_history
from ripplekg.sources.validation import entry_from
from ripplekg.storage.registry import Registry
from ripplekg.times import DAY, FOREVER, format_time, parse_time
from tests.docs.pages import ROOT, blocks_in
from tests.questions.homes import Writer
from tests.streams.harness import publish_model
from tests.world import event, random_events


def write_stand_ins(folder):
    for name in ("examples", "benchmarks"):
        shutil.copytree(ROOT / name, folder / name)
    events = synthetic_events(1200)
    history, today = events[:-100], events[-100:]
    years = _spread(events, [f"{year}-01-01" for year in (1975, 1985, 1991, 1992, 2006, 2010)])
    relations = {rule.when.relation: 1 for rule in load_pack("yago").patterns}
    yago = _spread(random_events(0, 600, 12, relations), ["2020-03-01", "2020-03-25", "2020-04-01"])
    for name, content in {
        "changes.jsonl": encoder.encode_lines(list(synthetic_history(60, people=24))),
        "events.csv": _table(events),
        "history.csv": _table(history),
        "history/2020.csv": _table(synthetic_events(5000)),  # enough for a trainer to start
        "history.jsonl": encoder.encode_lines(history),
        "today.csv": _table(today),
        "today.jsonl": encoder.encode_lines(today),
        "bad.csv": _table(today),
        "yago.tsv.gz": _table(yago, "\t"),
        **dict.fromkeys(("events.jsonl", "events.jsonl.gz"), encoder.encode_lines(years)),
        **dict.fromkeys(("feedback.jsonl", "feedback.jsonl.gz"), _endings(years)),
        **{f"icews{year}/{n}": part for year in (14, 18) for n, part in _benchmark(events)},
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def write_home(home):
    """It has had two models, and has answered the event of the page on messages."""
    for hops in (1, 2):
        Registry(home).choose(publish_model(home, hops))
    aid = entry_from(
        json.loads(blocks_in(ROOT / "docs" / "reference" / "messages.md", "json")[0]), FOREVER
    )
    writer = Writer(home)
    with writer.store:
        writer.send(
            event("a", "Iran", "Cooperate militarily", "China"),
            event("b", "China", "Share intelligence or information", "Laos"),
            aid,
        )


def write_icews_download(path):
    """Synthetic events in the layout of an ICEWS download, from January to June 2018."""
    rows = ["Event ID\tEvent Date\tSource Name\tEvent Text\tTarget Name\tStory ID\tPublisher"]
    shift = parse_time("2018-01-28") - parse_time("2020-01-01")
    for number, one in enumerate(synthetic_events(7000)):
        day = format_time(parse_time(one.time) + shift)
        cells = number, day, one.subject, one.relation, one.object, number // 2, "Synthetic"
        rows.append("\t".join(map(str, cells)))
    path.parent.mkdir()
    path.write_text("\n".join(rows))


def _spread(events, times):
    return [replace(one, time=times[n * len(times) // len(events)]) for n, one in enumerate(events)]


def _table(events, mark=","):
    rows = [("id", "subject", "relation", "object", "time")]
    rows += ((one.id, one.subject, f'"{one.relation}"', one.object, one.time) for one in events)
    return "".join(mark.join(row) + "\n" for row in rows).encode()


def _endings(events):
    """Feedback that each fact ends the one before it."""
    latest, feedback = {}, []
    for one in events:
        old = latest.get((one.subject, one.relation), one.object)
        latest[one.subject, one.relation] = one.object
        ended = [Change("delete", one.subject, one.relation, old)] * (old != one.object)
        feedback.append(Feedback(one.id, ended))
    return encoder.encode_lines(feedback)


def _benchmark(events):
    """Its days lie either side of each date at which the docs split ICEWS14."""
    days = [(6, 1), (6, 2), (6, 3), (7, 20), (7, 21), (9, 28), (10, 2), (10, 6)]
    lines = [
        f"{one.subject}\t{one.relation}\t{one.object}\t"
        f"{(parse_time(one.time) - parse_time('2014-01-01')) // DAY}\n"
        for one in _spread(events, [str(date(2014, *day)) for day in days])
    ]
    parts = {"train.txt": lines[:450], "valid.txt": lines[450:750], "test.txt": lines[750:]}
    return [(name, "".join(part).encode()) for name, part in parts.items()]
