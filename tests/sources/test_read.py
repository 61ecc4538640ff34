import gzip
import json
import zipfile
from contextlib import suppress
from itertools import starmap

import pytest
from click.testing import CliRunner

from ripplekg.cli import main
from ripplekg.errors import RippleError
from ripplekg.sources import jsonl, rows
from ripplekg.sources.options import ReadOptions
from ripplekg.sources.read import iter_events, read_dataset, read_feedback
from ripplekg.sources.validation import InvalidMessage, decode_entry

HEADER = "subject,relation,object,time\n"
FEEDBACK = '{"event_id": "e1", "updates": []}\n'


def event(subject="A", day=1, **more):
    fields = {"subject": subject, "relation": "r", "object": "B", "time": f"2014-01-0{day}"}
    return json.dumps(fields | more)


def table(*rows):
    return HEADER + "".join(f"{subject},r,B,2014-01-0{day}\n" for subject, day in rows)


def test_events_are_sorted_stably_in_batches(write, monkeypatch):
    monkeypatch.setattr("ripplekg.sources.batches.BATCH_ROWS", 100)
    monkeypatch.setattr(rows, "MAX_LINES_IN_ROW", 20)
    monkeypatch.setattr(rows, "BATCH_BYTES", 3000)
    monkeypatch.setattr(jsonl, "BATCH_BYTES", 20_000)
    given = [(f"S{n}", 1 + n * 7 % 3) for n in range(500)]
    expected = [subject for subject, _ in sorted(given, key=lambda row: row[1])]
    for source in write(table(*given)), write("\n".join(starmap(event, given)), "e.jsonl"):
        batches = list(iter_events(source))
        assert list(map(len, batches)) == [100] * 5
        assert [e.subject for batch in batches for e in batch] == expected


def test_a_file_is_held_to_the_checks_of_a_kafka_message(read, capsys):
    deep = json.loads("[" * 32 + "]" * 32)
    lines = [
        *(event(name) for name in (" ", "\x1c", "é" * 1000, " A ")),
        *(event(meta=meta) for meta in (None, {}, {"b": 1e9, "a": [[]] * 40}, {"a": deep})),
        *(event(meta={"a": "x" * size}) for size in (150_000, 200_000)),
        *(event(text=text) for text in ("", None, "=1")),
        *(event(time=time) for time in ("2014-01-01T02:00+02:00", "20140102", "", "2999-01-01")),
        event(relation=" "),
    ]
    expected = []
    numbered = [line.replace("{", f'{{"id": "{n}", ', 1) for n, line in enumerate(lines)]
    for line in numbered:
        with suppress(InvalidMessage):
            expected.append(decode_entry(line.encode(), ReadOptions().latest()))
    assert read("\n".join(numbered), "e.jsonl") == expected
    assert "skipped 7 rows, and read 11" in capsys.readouterr().err


def test_repeats_are_events_and_overlapping_files_share_their_ids(read):
    early = [e.id for e in read(table(("A", 1), ("B", 2), ("B", 2)))]
    late = [e.id for e in read(table(("B", 2), ("C", 3), ("B", 2)))]
    assert len(set(early)) == 3
    assert early[1:] == late[:2]


def test_an_explicit_id_is_used_once(read, capsys):
    lines = [event("A", 2, id='e"1'), event("A", 2, id='e"1'), event("Other", 1, id='e"1')]
    assert [(e.id, e.subject) for e in read("\n".join(lines), "e.jsonl")] == [('e"1', "A")]
    report = capsys.readouterr().err
    assert "line 2: a duplicate of" in report
    assert "with other content" in report


def test_json_lines_with_arrays_feedback_and_faults(write, capsys):
    lines = ["\ufeff" + event("A"), "", f" [{event('B')}, 5]", "{oops", FEEDBACK]
    content = "\r\n".join(lines).encode() + event("X").encode().replace(b"X", b"\xff")
    dataset = read_dataset(write(content, "no-suffix"))
    assert [e.subject for e in dataset.events] == ["A", "B"]
    assert [f.event_id for f in dataset.feedback] == ["e1"]
    assert dataset.splits is None
    report = capsys.readouterr().err
    assert all(f"line {number}:" in report for number in (3, 4, 6))


def test_a_json_document(read):
    document = json.dumps([json.loads(event()), json.loads(event("B"))], indent=2)
    assert [e.subject for e in read(document, "e.json")] == ["A", "B"]


def test_feedback_keeps_its_order(write):
    content = gzip.compress((FEEDBACK.replace("e1", "e2") + FEEDBACK).encode())
    assert [f.event_id for f in read_feedback(write(content, "f.jsonl.gz"))] == ["e2", "e1"]
    with pytest.raises(RippleError, match="an event, not feedback"):
        read_feedback(write(event(), "e.jsonl"))


def test_folders_globs_and_archives(write, read, tmp_path, capsys):
    first, second = table(("A", 2)), table(("B", 1), ("A", 2))
    expected = read(table(("A", 2), ("B", 1), ("A", 2)))
    write(first, "in [1]/a.CSV")
    write(gzip.compress(second.encode()), "in [1]/b.csv.gz")
    write("About these files", "in [1]/README.txt")
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.writestr("data/a.csv", first)
        archive.writestr("data/b.csv", second)
        archive.writestr("__MACOSX/._a.csv", b"\xff")
    with zipfile.ZipFile(tmp_path / "dataverse.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "both.zip", "both.zip")
    for source in ("in [1]", "in*/[ab].*", "both.zip", "dataverse.zip"):
        assert read_dataset(str(tmp_path / source)).events == expected
    assert "README.txt has no header" in capsys.readouterr().err


def convert(*arguments):
    return CliRunner().invoke(main, ["convert", *arguments], catch_exceptions=False)


def test_converted_events_are_read_again_as_they_are(write, tmp_path):
    source = write("who,relation,object,time,note\n" + "A,r,B,03/04/2014,=1\n" * 2)
    flags = ["--columns", "subject=who", "--date-format", "dmy"]
    output = convert(source, *flags).stdout
    assert [json.loads(line)["time"] for line in output.splitlines()] == ["2014-04-03"] * 2
    assert convert(write(output, "out.jsonl")).stdout == output
    assert convert(str(tmp_path), *flags).stdout == output  # beside their source, still once


@pytest.mark.parametrize(
    ("name", "content", "flags", "cause"),
    [
        ("e.csv", "", [], "is empty"),
        ("e.csv", HEADER, [], "no rows"),
        ("e.csv", HEADER + "A,r,B,never", [], "line 2: time: 'never'"),
        ("e.csv.gz", gzip.compress(table(("A", 1)).encode(), mtime=0)[:-9], [], "cannot unpack"),
        ("e.zip", "no archive", [], "cannot unpack"),
        ("e.tar.gz", "", [], "unpack it"),
        ("train.txt", "1\t2\t3\t0\t-1", [], "name its folder"),
        ("e.csv", HEADER, ["f.csv"], "f.csv does not exist"),
        ("e.csv", HEADER, ["--columns", "subject=x,object=X"], "more than one field"),
        ("e.csv", "op," + HEADER + "drop,A,r,B,2014-01-01", [], "use add or delete"),
        ("e.xlsx", "PK", [], "save its sheet as CSV"),
        ("e.jsonl", FEEDBACK, [], "feedback, not an event"),
        ("e.csv", HEADER, ["--columns", "actor=x"], "FIELD=HEADER"),
        ("e.csv", HEADER, ["--columns", "text=Story"], "Story"),
        ("e.csv", HEADER, ["--date-format", "dd/mm"], "--date-format cannot be"),
        ("e.csv", HEADER, ["--encoding", "zip"], "--encoding cannot be"),
    ],
)
def test_a_mistake_gets_one_line(write, name, content, flags, cause):
    result = convert(write(content, name), *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert cause in line


def test_streamed_events_hand_over_their_feedback_first(write):
    feedback = []
    batches = iter_events(write(f"{event()}\n{FEEDBACK}", "e.jsonl"), feedback=feedback)
    assert (len(next(batches)), len(feedback)) == (1, 1)
    batches = iter_events(write(FEEDBACK, "f.jsonl"), feedback=feedback)
    assert (list(batches), len(feedback)) == ([], 2)
