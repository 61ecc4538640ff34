"""The review page over a real store and HTTP server, with the log applied in process."""

import json
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from msgspec import to_builtins
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from ripplekg.api import Home
from ripplekg.console.desk import Desk
from ripplekg.console.pages import ReviewPages
from ripplekg.messages import Guarantee, LogRecord, Reason, Update, UpdateSet, encoder
from ripplekg.settings import Settings
from ripplekg.storage.questions.endings import EndRule
from ripplekg.streams.monitoring import serve_http
from tests.questions.homes import Writer, ties, triples


def change(text):
    """`+X allies C` as a change."""
    subject, relation, object = text[1:].split()
    op = "add" if text[0] == "+" else "delete"
    return {"op": op, "subject": subject, "relation": relation, "object": object}


def proposal(text, score, **more):
    return Update(**change(text), hop=1, score=score, tier="review", because=[], **more)


def short(one):
    one = to_builtins(one)
    return f"{'+' if one['op'] == 'add' else '-'}{one['subject']} {one['relation']} {one['object']}"


class Office(ExitStack):
    """`pages_of` are the settings that the pages go by; the server always listens on loopback."""

    def __init__(self, home, **pages_of):
        super().__init__()
        self._settings = Settings(**pages_of)
        self.home, self.pages = home, ReviewPages(self._settings)
        self._open()
        self.send(*ties(), backfill=True)
        self.callback(self.close_store)
        server = serve_http(Settings(http_port=0), CollectorRegistry(), str, str, self.pages)
        self.url = self.enter_context(server)

    def _open(self):
        self.writer = Writer(self.home)
        self.send = self.writer.send
        rule = EndRule.of(self._settings)
        self.pages.desk = Desk(self.writer.replica, lambda said: self.send(*said), list, rule)

    def publish(self, event, updates, received=0):
        """Put an event on the log, and store a set of these updates for it."""
        replica = self.writer.replica
        replica.apply(LogRecord(events=[event], received=received))
        trigger = Reason("trigger", event.op, event.subject, event.relation, event.object)
        published = UpdateSet(
            event_id=event.id,
            event=event,
            seq=replica.seq,
            model=None,
            truncated=False,
            guarantee=Guarantee(0.1, 0.05, False, 0.579, 0.74),
            updates=[replace(one, because=[trigger]) for one in updates],
        )
        self.writer.store.add_sets({replica.seq: encoder.encode(published)})
        replica.commit()
        return published

    def close_store(self):
        self.pages.desk.close()
        self.writer.store.close()

    def restart(self):
        self.close_store()
        self._open()

    def request(self, path, body=None, **headers):
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        headers = {"Content-Type": "application/json"} | headers
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, headers)
        with connection.getresponse() as response:
            is_json = "json" in response.headers["Content-Type"]
            return response.status, json.load(response) if is_json else response.read()

    def get(self, name, **query):
        status, answer = self.request(f"/api/{name}?{urlencode(query)}")
        assert status == 200, answer
        return answer

    def queue(self, **filters):
        return {short(row["change"]): row["events"] for row in self.get("queue", **filters)["rows"]}

    def standings(self, event_id):
        cascade = self.get("cascade", event_id=event_id)
        return dict(zip(map(short, cascade["set"]["updates"]), cascade["standings"], strict=True))

    def rule(self, verdict, *changes, event_id=None, **more):
        rulings = [{"change": change(c), "verdict": verdict, "event_id": event_id} for c in changes]
        return self.request("/api/decisions", {"rulings": rulings, **more})[1]

    def said(self, event_id):
        """The standing feedback: what it accepts, what it rejects, and whether it is complete."""
        _, said = self.writer.replica.feedback.get(event_id, (0, None))
        lists = (said.updates, said.rejected) if said else ()
        return said and (
            *({" ".join(fact) for fact in triples(one)} for one in lists),
            said.complete,
        )

    def facts(self, subject):
        return {" ".join(fact) for fact in triples(Home(self.home).facts(subject=subject))}
