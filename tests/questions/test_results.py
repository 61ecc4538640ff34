import pickle
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from ripplekg.api import Change, Feedback, Forgotten, GraphChange, Home, Rejection, Results
from ripplekg.compiled import growing
from ripplekg.storage.registry import Registry
from tests.questions.homes import ties, triples
from tests.world import event


def test_facts_and_update_sets_become_tables(writer):
    writer.send(*ties(), backfill=True)
    [published] = writer.send(event("e", "X", "aids", "B", 1))
    home = Home(writer.home)
    facts = home.facts().to_arrow()
    assert facts.column_names == ["subject", "relation", "object", "time", "seq"]
    assert facts.to_pylist()[-1]["time"] == datetime(1970, 1, 2, tzinfo=UTC)
    assert home.facts(entity="no one").to_arrow().schema == facts.schema
    assert home.history().to_arrow()["event_id"].to_pylist() == ["bc", "bd", "ce", "e"]
    assert home.update_sets() == [published] == pickle.loads(pickle.dumps(home.update_sets()))
    rows = home.update_sets().to_arrow().to_pylist()
    assert [(r["subject"], r["relation"], r["object"]) for r in rows] == triples(published.updates)
    assert rows[0]["event_id"] == "e" and rows[0]["because"][1]["role"] == "support"


@pytest.mark.slow
def test_a_frame_has_the_rows_of_the_table(writer, tmp_path):
    """pandas gets a folder of its own: where it is installed, Arrow loads it in every process."""
    writer.send(*ties())
    install = ["-m", "uv", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, *install, "pandas==3.1.2"], check=True)
    program = f"""
import sys
sys.path.append({str(tmp_path / "site")!r})
from ripplekg.api import Home
frame = Home({str(writer.home)!r}).facts().to_pandas()
print(list(frame.query("subject == 'B'").object), set(frame.time.dt.year))
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"['C', 'D'] {1970}\n"


@pytest.mark.parametrize("kind", [Forgotten, GraphChange, Rejection])
def test_an_empty_list_has_its_columns(kind):
    assert Results(kind).to_arrow().shape == (0, len(kind.__struct_fields__))


def test_a_rejection_keeps_its_bytes_and_headers():
    place = {"topic": "t", "partition": 0, "offset": 1}
    one = Rejection(reason="no", original=b"\xff", headers={"a": "b"}, **place)
    [row] = Results(Rejection, [one]).to_arrow().to_pylist()
    assert (row["original"], row["headers"], row["index"]) == (b"\xff", [("a", "b")], None)


def test_a_what_if_leaves_no_trace_and_process_does(writer, monkeypatch):
    monkeypatch.setattr(growing, "_STEP", 64)  # as in a large graph, whose receipts are in files
    writer.send(*ties(), *(event(n, "N", "is", str(n)) for n in range(50)), backfill=True)
    sandbox, aid = Home(writer.home).sandbox(), event("e", "X", "aids", "B", 1)
    first = sandbox.what_if([aid])
    accepted = [aid, Feedback("e", [Change("add", "X", "allies", "C")])]
    sandbox.what_if([*accepted, *(event(f"m{n}", "B", "allies", str(n)) for n in range(200))])
    assert sandbox.what_if([aid]) == first == sandbox.process(accepted) == writer.send(aid)
    [later] = sandbox.what_if([event("f", "X", "aids", "B", 2)])
    assert (len(first[0].updates), len(later.updates)) == (3, 1)


def test_a_what_if_gives_a_trained_models_sets_and_forecasts(trained, tmp_path):
    shutil.copytree(trained.folder, tmp_path / "models" / trained.version)
    Registry(tmp_path).choose(trained.version)
    sandbox = Home(tmp_path).sandbox()
    sandbox.backfill(trained.history)
    sandbox.process(trained.stream[:20])
    sandbox.what_if(trained.stream[100:200])
    sets = sandbox.what_if(trained.stream[20:100])
    assert sets == sandbox.process(trained.stream[20:100])
    assert any(one.updates for one in sets) and any(one.forecast.objects for one in sets)
