import json
import random
from itertools import groupby

import pytest
from click.testing import CliRunner

from ripplekg.cli import main

HEADER = "subject,relation,object\n"


def diff(*arguments):
    return CliRunner().invoke(main, ["diff", *map(str, arguments)], catch_exceptions=False)


def table(facts):
    return HEADER + "".join(",".join(fact) + "\n" for fact in facts)


def events_of(result):
    assert result.exit_code == 0, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


def test_the_history_passes_through_every_dump(write, tmp_path):
    chance, dates = random.Random(0), ["2024-05-01", "2024-05-02", "2024-06-01"]
    facts = [(f"s{s:02}", "r", f"o{o}") for s in range(40) for o in range(5)]
    graphs = [chance.sample(facts, 100) for _ in dates]
    for name, date, graph in zip("cba", dates, graphs, strict=True):
        write(table(graph * 2), f"in/{name}-{date}.csv")
        write(table(sorted(graph)), f"sorted/{date}.csv")
    events, live, seen = events_of(diff(tmp_path / "in")), set(), []
    for key, group in groupby(events, lambda e: (e["time"], e.get("transaction"))):
        changes = [(e["op"], (e["subject"], e["relation"], e["object"])) for e in group]
        for op, fact in changes:
            assert (fact in live) == (op == "delete")
            live ^= {fact}
        seen.append((*key, set(live)))
    assert seen == list(zip(dates, [None, *dates[1:]], map(set, graphs), strict=True))
    # Neither the files' order, nor the op or the subject, decides a change's place.
    assert events_of(diff(tmp_path / "sorted")) == events
    for part in (lambda change: change[0], lambda change: change[1][0]):
        assert len(list(groupby(changes, part))) > 0.4 * len(changes)


def test_a_later_dump_only_adds_to_the_history(write):
    paths = [write(table([("A", "r", f"B{n % 2}")]), f"g_2024050{n}.csv") for n in (1, 2, 3)]
    longer = events_of(diff(*paths))
    assert longer[:3] == events_of(diff(*paths[:2]))
    assert len({event["id"] for event in longer}) == 5


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("v2-2024_05_09.csv", "2024-05-09"),
        ("2024-05.csv", "2024-05-01"),
        ("20240509T1330.csv", "2024-05-09T13:30:00Z"),
        ("2024-05-09/edges.csv", "2024-05-09"),
    ],
)
def test_dates_in_names(write, name, time):
    first = write(table([("A", "works at", "B")]), "2020-01-01.csv")
    second = write(table([("A", "Works At", "B"), ("A", "Works At", "C")]), name)
    changes = [(e["relation"], e["object"], e["time"]) for e in events_of(diff(first, second))]
    assert changes[1:] == [("works at", "C", time)]


def test_files_of_one_date_are_one_dump_and_their_own_times_do_not_count(write, tmp_path):
    write(table([("A", "r", "B")]), "in/people-2024-01-01.csv")
    write(table([("C", "r", "D")]), "in/teams-2024-01-01.csv")
    write("subject,relation,object,time\nA,r,B,2020-01-01\n", "in/all-2024-02-01.csv")
    write("About these files", "in/README.txt")
    result = diff(tmp_path / "in")
    last = [(e["op"], e["subject"], e["time"]) for e in events_of(result)[2:]]
    assert last == [("delete", "C", "2024-02-01")]
    assert "README.txt has no date" in result.stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("latest.csv", HEADER + "A,r,C", "latest.csv has no date"),
        ("2024-01-01b.csv", HEADER + "A,r,C", "two dates or more"),
        ("2024-02-01.csv", HEADER, "no rows"),
    ],
)
def test_a_mistake_gives_no_history(write, name, content, cause):
    result = diff(write(HEADER + "A,r,B", "2024-01-01.csv"), write(content, name))
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
