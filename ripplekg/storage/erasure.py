"""What erasing an entity does to events, feedback, update sets and rejections.

Its facts go. In all else, a text that mentions it goes, and an id that does is replaced.
"""

import json
import re
import secrets
from collections.abc import Iterable
from hashlib import blake2b
from urllib.parse import quote

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ripplekg.messages import (
    Activation,
    Change,
    Event,
    Feedback,
    Reason,
    Rejection,
    Update,
    UpdateSet,
    encoder,
)
from ripplekg.storage.as_log import Step
from ripplekg.storage.questions.sets import Key, decode_set, key_of

ERASED = "[erased]"

# Latin, Greek and Cyrillic. Other scripts may have no spaces between words.
_LETTER = r"[0-9A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f]"


class Erasure:
    """`models` maps each model that held the name to its new version."""

    def __init__(self, entity: str, also: Iterable[str] = ()) -> None:
        self.entity, self.spellings = entity, [entity, *also]
        self.models: dict[str, str] = {}
        forms = {form for name in self.spellings for form in _forms_of(name)}
        self._anywhere = re.compile("|".join(map(re.escape, forms)), re.IGNORECASE)
        self._mention = re.compile("|".join(map(_as_whole_words, forms)), re.IGNORECASE)
        self._key = secrets.token_bytes(16)  # never kept, so no one can test a guess at an id

    def mentions(self, text: str | bytes) -> bool:
        """In any case and as whole words, also inside JSON or an IRI."""
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        return bool(self._anywhere.search(text) and self._mention.search(text))

    def names(self, fact: Event | Change | Reason | Update) -> bool:
        return self.entity in (fact.subject, fact.object)

    def id(self, name: str) -> str:
        if not self.mentions(name):
            return name
        return f"erased:{blake2b(name.encode(), key=self._key, digest_size=12).hexdigest()}"

    def event(self, event: Event) -> Event:
        """For an event on other entities."""
        if not self.mentions(encoder.encode(event)):
            return event
        event = replace(event, id=self.id(event.id))
        if event.text and self.mentions(event.text):
            event.text = UNSET
        if event.meta:
            pairs = event.meta.items()
            event.meta = {k: v for k, v in pairs if not self.mentions(encoder.encode([k, v]))}
        if event.transaction:
            event.transaction = self.id(event.transaction)
        return event

    def feedback(self, feedback: Feedback) -> Feedback:
        updates, rejected = (
            [change for change in changes if not self.names(change)]
            for changes in (feedback.updates, feedback.rejected)
        )
        return Feedback(self.id(feedback.event_id), updates, feedback.complete, rejected)

    def activation(self, activation: Activation) -> Activation:
        model, missing = activation.model, activation.stands_in_for
        return replace(activation, model=self._model(model), stands_in_for=self._model(missing))

    def update_set(self, body: bytes) -> UpdateSet | None:
        """None if its event is erased."""
        one = decode_set(body)
        one.model = self._model(one.model)
        if not self.mentions(body):
            return one
        if self.names(one.event):
            return None
        one.event_id, one.event = self.id(one.event_id), self.event(one.event)
        one.updates = self._updates(one.updates)
        if one.forecast:
            objects = [own for own in one.forecast.objects if own.object != self.entity]
            one.forecast.objects = [
                replace(own, because=[]) if any(map(self.names, own.because)) else own
                for own in objects
            ]
        return one

    def set_body(self, body: bytes) -> bytes | None:
        """An update set as it is to be kept: byte for byte, if nothing in it changes."""
        if not (self.mentions(body) or any(old.encode() in body for old in self.models)):
            return body
        one = self.update_set(body)
        return encoder.encode(one) if one else None

    def is_in_rejection(self, body: bytes) -> bool:
        rejection = msgspec.json.decode(body, type=Rejection)
        rest = encoder.encode(replace(rejection, original=None))
        return self.mentions(rejection.original or b"") or self.mentions(rest)

    def _updates(self, updates: list[Update]) -> list[Update]:
        """Without those on the entity and all that they triggered. Others lose it as a reason."""
        kept: list[Update] = []
        gone: set[Key] = set()
        for update in updates:
            triggers = (key_of(reason) for reason in update.because if reason.role == "trigger")
            if self.names(update) or not gone.isdisjoint(triggers):
                gone.add(key_of(update))
                continue
            reasons = [reason for reason in update.because if not self.names(reason)]
            if reasons != update.because or self.mentions(update.why or ""):
                update.because, update.why = reasons, UNSET
            kept.append(update)
        return kept

    def _model(self, version: str | None) -> str | None:
        return self.models.get(version, version) if version else None


class LogEditor:
    """Edits the steps of a log, which it must be given in order. Each keeps its seq.

    Feedback on an erased event may have changed facts of other entities. For those to stay, the
    events with the ids in `anchors` are replaced by one that names no one and changes nothing.
    """

    def __init__(self, erasure: Erasure, anchors: set[str]) -> None:
        self._erasure, self._anchors = erasure, anchors
        self._dropped: set[str] = set()
        self._last_said: dict[str, Feedback] = {}
        self.events = self.other_events = 0  # erased, and edited

    def __call__(self, step: Step) -> Step | None:
        erasure, content = self._erasure, step.content
        if isinstance(content, Activation):
            return step._replace(content=erasure.activation(content))
        if isinstance(content, Event):
            return self._event(step, content)
        if (content if isinstance(content, str) else content.event_id) in self._dropped:
            return None
        if isinstance(content, str):
            return step._replace(content=erasure.id(content))
        return step._replace(content=self._feedback(content, step.automatic))

    def _event(self, step: Step, event: Event) -> Step | None:
        erasure = self._erasure
        self._dropped.discard(event.id)
        self._last_said.pop(event.id, None)
        if not erasure.names(event):
            edited = erasure.event(event)
            self.other_events += edited != event
            return step._replace(content=edited)
        self.events += 1
        if event.id not in self._anchors:
            self._dropped.add(event.id)
            return None
        anchor = Event(op="delete", subject=ERASED, relation=ERASED, object=ERASED, time=event.time)
        anchor.id = erasure.id(event.id)
        return step._replace(content=anchor, backfill=True)

    def _feedback(self, feedback: Feedback, automatic: bool) -> Feedback:
        edited = self._erasure.feedback(feedback)
        if not automatic:
            if edited == self._last_said.get(feedback.event_id):  # a repeat would take no seq
                edited.rejected.append(Change("add", ERASED, ERASED, ERASED))
            self._last_said[feedback.event_id] = edited
        return edited


def _forms_of(name: str) -> set[str]:
    in_json = (json.dumps(name, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    return {name, *in_json, quote(name, safe="")}


def _as_whole_words(form: str) -> str:
    after_escape = r"(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\\u[0-9A-F]{4})"
    start = f"(?:(?<!{_LETTER})|{after_escape})" if re.match(_LETTER, form[0]) else ""
    return start + re.escape(form) + (f"(?!{_LETTER})" if re.match(_LETTER, form[-1]) else "")
