"""The review page over HTTP, and who may use it."""

import hmac
import ipaddress
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from aiokafka.errors import KafkaError

from ripplekg.console.decisions import Conflict, Decision
from ripplekg.console.desk import Desk, Stopping, UnknownName
from ripplekg.console.views import Filter
from ripplekg.errors import RippleError
from ripplekg.messages import encoder
from ripplekg.settings import Settings

MAX_DECISION_BYTES = 16_000_000
NEEDS_TOKEN = "off loopback the review page needs a token: set RIPPLEKG_REVIEW_TOKEN"

_SCRIPTS = ("review", "cascade", "dom", "outbox", "promise", "server")
_FILES = {
    "/": ("index.html", "text/html"),
    "/review.css": ("review.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
_STATUSES: dict[type[Exception], HTTPStatus] = {
    Conflict: HTTPStatus.CONFLICT,
    UnknownName: HTTPStatus.UNPROCESSABLE_ENTITY,
    Stopping: HTTPStatus.SERVICE_UNAVAILABLE,
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class ReviewPages:
    """For `serve_http`. `desk` is set once the trainer's replica has caught up."""

    def __init__(self, settings: Settings) -> None:
        self._token = settings.review_token
        self.is_on = bool(self._token) or _is_loopback(settings.http_host)
        self.desk: Desk | None = None

    def __call__(self, request: BaseHTTPRequestHandler) -> bool:
        path, _, query = request.path.partition("?")
        if path not in _FILES and not path.startswith("/api/"):
            return False
        status, kind = HTTPStatus.OK, "application/json"
        try:
            if not self.is_on:
                raise _Refusal(HTTPStatus.FORBIDDEN, NEEDS_TOKEN)
            if request.command == "GET" and path in _FILES:
                name, kind = _FILES[path]
                body = (resources.files(__package__) / "static" / name).read_bytes()
            else:
                self._admit(request)
                body = encoder.encode(self._answer(request, path, dict(parse_qsl(query))))
        except _Refusal as error:
            status, body = error.status, encoder.encode({"error": str(error)})
        except (KafkaError, TimeoutError):
            problem = "Kafka does not answer"
            status, body = HTTPStatus.SERVICE_UNAVAILABLE, encoder.encode({"error": problem})
        except (RippleError, ValueError, RecursionError) as error:
            status = _STATUSES.get(type(error), HTTPStatus.BAD_REQUEST)
            body = encoder.encode({"error": str(error)})
        request.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for header in (own | _HEADERS).items():
            request.send_header(*header)
        with suppress(ConnectionError):  # the tab was closed
            request.end_headers()
            request.wfile.write(body)
        return True

    def _admit(self, request: BaseHTTPRequestHandler) -> None:
        headers = request.headers
        # No browser adds this header of its own accord, so another site cannot borrow it.
        if self._token:
            given = headers.get("Authorization", "").encode("latin-1")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                raise _Refusal(HTTPStatus.UNAUTHORIZED, "the review token is missing or wrong")
            return
        # A site that points its own name at this machine still sends that name.
        host = headers.get("Host", "")
        if not _is_loopback(urlsplit(f"//{host}").hostname or ""):
            raise _Refusal(HTTPStatus.FORBIDDEN, NEEDS_TOKEN)
        if headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise _Refusal(HTTPStatus.FORBIDDEN, "pages of other sites may not use this")

    def _answer(self, request: BaseHTTPRequestHandler, path: str, query: dict[str, str]) -> Any:
        if not (desk := self.desk):
            raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the trainer is starting or stopping")
        match request.command, path:
            case "GET", "/api/queue":
                return desk.listing(msgspec.convert(query, Filter, strict=False))
            case "GET", "/api/cascade":
                return desk.cascade(query.get("event_id", ""))
            case "GET", "/api/names":
                return desk.names(query.get("kind", ""), query.get("text", ""))
            case "GET", "/api/log":
                return desk.catch_up()
            case "POST", "/api/decisions":
                return desk.decide(msgspec.json.decode(_json_body(request), type=Decision))
        raise _Refusal(HTTPStatus.NOT_FOUND, f"there is nothing to {request.command} here")


def _json_body(request: BaseHTTPRequestHandler) -> bytes:
    # A form cannot send this type, and another site's script would first have to be allowed to.
    if request.headers.get_content_type() != "application/json":
        raise _Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "a decision must be application/json")
    length = int(request.headers.get("Content-Length", 0))
    if not 0 <= length <= MAX_DECISION_BYTES:
        reason = f"a decision may have up to {MAX_DECISION_BYTES:,} bytes"
        raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
    return request.rfile.read(length)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
