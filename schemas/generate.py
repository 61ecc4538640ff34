"""Writes this folder's JSON Schemas and AsyncAPI file from the types in `ripplekg.messages`."""

import inspect
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from ripplekg.messages import (
    MESSAGE_FORMAT,
    Event,
    Feedback,
    GraphChange,
    LogRecord,
    Rejection,
    UpdateSet,
)
from ripplekg.settings import Settings
from ripplekg.streams.kafka.formats import FORMAT_HEADER
from ripplekg.streams.kafka.intake import BACKFILL_HEADER
from ripplekg.streams.kafka.limits import MAX_INPUT_MESSAGES

FILES = {
    "event": Event,
    "feedback": Feedback,
    "update-set": UpdateSet,
    "graph-change": GraphChange,
    "rejection": Rejection,
    "log-record": LogRecord,
}
INPUTS = {"events": Event, "feedback": Feedback}
OUTPUTS = {"updates": UpdateSet, "changes": GraphChange, "rejected": Rejection}


def schemas_of(types: list[type], place: str) -> dict[str, Any]:
    schemas: dict[str, Any]
    _, schemas = msgspec.json.schema_components(types, ref_template=f"#/{place}/{{name}}")
    if "Feedback" in schemas:  # validation refuses unknown fields, though the type does not
        schemas["Feedback"]["additionalProperties"] = False
    return schemas


def json_schema(kind: type) -> dict[str, Any]:
    schemas = schemas_of([kind], "$defs")
    own: dict[str, Any] = schemas.pop(kind.__name__)
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | own | ({"$defs": schemas} if schemas else {})


def reference(*path: str) -> dict[str, str]:
    return {"$ref": "/".join(["#", *path])}


def message(topic: str, kind: type) -> dict[str, Any]:
    payload = reference("components", "schemas", kind.__name__)
    described: dict[str, Any] = {"summary": inspect.getdoc(kind), "payload": payload}
    headers: dict[str, Any] = {FORMAT_HEADER: {"type": "string", "default": str(MESSAGE_FORMAT)}}
    described["headers"] = {"type": "object", "properties": headers}
    if topic in INPUTS:
        entry = {"oneOf": [reference("components", "schemas", k.__name__) for k in INPUTS.values()]}
        array = {"type": "array", "items": entry, "maxItems": MAX_INPUT_MESSAGES}
        backfill = {"enum": ["true", "false"], "description": "History gets no update sets."}
        described["payload"] = {"oneOf": [payload, array]}
        headers[BACKFILL_HEADER] = backfill
    elif topic == "updates":
        described["bindings"] = {"kafka": {"key": {"type": "string", "description": "Event id."}}}
    return described


def asyncapi() -> dict[str, Any]:
    topics = INPUTS | OUTPUTS
    prefix = {"description": "The setting topic_prefix.", "default": Settings().topic_prefix}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "RippleKG",
            "version": version("ripplekg"),
            "description": "The topics, as RippleKG sees them. Its log is internal, and left out.",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:9092", "protocol": "kafka"}},
        "channels": {
            topic: {
                "address": f"{{prefix}}.{topic}",
                "parameters": {"prefix": prefix},
                "messages": {kind.__name__: message(topic, kind)},
            }
            for topic, kind in topics.items()
        },
        "operations": {
            topic: {
                "action": "receive" if topic in INPUTS else "send",
                "channel": reference("channels", topic),
            }
            for topic in topics
        },
        "components": {"schemas": schemas_of(list(topics.values()), "components/schemas")},
    }


def files() -> dict[str, str]:
    documents = {f"{name}.schema.json": json_schema(kind) for name, kind in FILES.items()}
    documents["asyncapi.json"] = asyncapi()
    return {name: json.dumps(document, indent=2) + "\n" for name, document in documents.items()}


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text)
