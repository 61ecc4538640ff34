"""The endpoint teacher against a server on loopback, and the file that keeps its answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ripplekg.errors import RippleError
from ripplekg.settings import Settings
from ripplekg.training.cascade.context.rationales import rationales_for
from ripplekg.training.cascade.context.teachers import EndpointTeacher, teacher_of

KEY = "sk-not-a-real-key"
PROMPTS = [f"prompt {number}" for number in range(10)]
ANSWERS = [f"because of {prompt}" for prompt in PROMPTS]


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][0]["content"]
        self.server.calls.append((self.path, self.headers["Authorization"], prompt))
        answer = {"choices": [{"message": {"content": f" because of\n{prompt}"}}]}
        status, body = (self.server.faults.get(prompt) or [(200, json.dumps(answer))]).pop()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """`faults` holds, by prompt, the (status, body) to answer with before a proper answer."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as server:
        server.calls, server.faults = [], {}
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(server, tmp_path):
    def ask(model="big"):
        teacher = EndpointTeacher(model, server.url, KEY)
        return rationales_for(PROMPTS, teacher, 20, tmp_path / "rationales.jsonl")

    return ask


def test_a_teacher_is_asked_once_and_its_key_is_not_kept(server, ask, tmp_path):
    assert ask() == ask() == ANSWERS
    assert sorted(server.calls) == [("/v1/chat/completions", f"Bearer {KEY}", p) for p in PROMPTS]
    assert KEY not in (tmp_path / "rationales.jsonl").read_text()
    ask("another")
    assert len(server.calls) == 2 * len(PROMPTS)


def test_rate_limits_and_outages_are_waited_out(server, ask):
    server.faults = {PROMPTS[2]: [(429, "slow down")], PROMPTS[7]: [(503, "busy")]}
    assert ask() == ANSWERS
    assert len(server.calls) == len(PROMPTS) + 2


def test_a_run_goes_on_after_a_failure_and_a_torn_line(server, ask, tmp_path):
    server.faults = {PROMPTS[4]: [(400, "no")]}
    with pytest.raises(RippleError, match="answered 400"):
        ask()
    with (tmp_path / "rationales.jsonl").open("a") as file:
        file.write('{"teacher":"bi')
    server.calls.clear()
    assert ask() == ask() == ANSWERS
    assert sorted(call[2] for call in server.calls) == [PROMPTS[4], *PROMPTS[8:]]


@pytest.mark.parametrize(
    ("status", "complaint"),
    [(401, "RIPPLEKG_TEACHER_KEY"), (404, "404"), (307, "307"), (200, "no chat completion")],
)
def test_errors_name_the_cause_but_not_the_key(server, ask, status, complaint):
    server.faults = {PROMPTS[0]: [(status, f"you sent {KEY}")]}
    with pytest.raises(RippleError, match=complaint) as caught:
        ask()
    assert KEY not in str(caught.value)
    assert {call[0] for call in server.calls} == {"/v1/chat/completions"}


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"teacher": None}, "name a teacher"),
        ({"teacher_url": "teacher.invalid/v1"}, "must be an address"),
        ({"teacher_url": "http://teacher.invalid/v1"}, "unencrypted"),
        ({"teacher_url": f"https://me:{KEY}@teacher.invalid"}, "no login"),
        ({"teacher_url": "https://teacher.invalid", "teacher_key": f"{KEY}\nx"}, "a character"),
    ],
)
def test_unsafe_settings_are_refused_before_any_call(given, complaint):
    with pytest.raises(RippleError, match=complaint) as caught:
        teacher_of(Settings(**{"teacher": "big", "teacher_key": KEY} | given))
    assert KEY not in str(caught.value)
