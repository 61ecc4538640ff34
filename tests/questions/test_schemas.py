import json
from pathlib import Path

import msgspec
import pytest
from jsonschema import Draft202012Validator

from ripplekg.messages import Change, Feedback, LogRecord, Rejection, encoder
from ripplekg.storage.change_feed import ChangeFeed
from schemas import generate
from tests.questions.homes import awkward_events

FOLDER = Path(generate.__file__).parent


def validator(name):
    schema = json.loads((FOLDER / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_committed_files_are_current():
    committed = {path.name: path.read_text() for path in FOLDER.glob("*.json")}
    assert committed == generate.files(), "run: python schemas/generate.py"


def test_the_reference_names_every_field():
    reference = (FOLDER.parent / "docs" / "reference" / "messages.md").read_text()
    _, schemas = msgspec.json.schema_components(generate.FILES.values())
    fields = {field for schema in schemas.values() for field in schema.get("properties", ())}
    assert {field for field in fields if f"`{field}`" not in reference} == set()


def test_real_messages_fit(writer):
    history, events = awkward_events()
    said = Feedback("war", [Change("add", "A", "r", "B", 1)], complete=False)
    sets = writer.send(*history, *events, said)
    messages = {
        "event": events,
        "feedback": [said],
        "update-set": sets,
        "graph-change": ChangeFeed(writer.replica, writer.store, 0).advance(),
        "rejection": [Rejection(reason="no", topic="t", partition=0, offset=1, original=b"\xff")],
        "log-record": [LogRecord.of([*events, said], activation=writer.replica.active)],
    }
    for name in generate.FILES:
        assert messages[name]
        for message in messages[name]:
            validator(name).validate(json.loads(encoder.encode(message)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("event", {"subject": "A", "relation": "r", "object": "B"}),
        ("event", {"subject": "A", "relation": "r", "object": "B", "time": "2020", "op": "drop"}),
        ("feedback", {"event_id": "e", "updates": [], "completed": False}),
    ],
)
def test_what_a_worker_rejects_does_not_fit(name, message):
    assert not validator(name).is_valid(message)
