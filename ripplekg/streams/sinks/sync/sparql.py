"""Writes facts to a SPARQL 1.1 Update endpoint. Oxigraph's serialiser spells every term."""

import hashlib
import ssl
from base64 import b64encode
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from functools import lru_cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from pyoxigraph import Literal, NamedNode, Quad, RdfFormat, Store, parse, serialize

from ripplekg.errors import RippleError
from ripplekg.storage.questions.export import Iris
from ripplekg.storage.questions.facts import Triple
from ripplekg.streams.sinks.sync.target import Address, Unavailable

_TIMEOUT_SECONDS = 600
_PASSING = (408, 429, 502, 503, 504)
_DIGEST_BYTES, _DIGESTS_AT_ONCE = 16, 20_000
_KIND = 'IF(isLiteral(?o), CONCAT(STR(DATATYPE(?o)), "@", LCASE(LANG(?o))), "")'
_DIGEST = f'SUBSTR(SHA256(CONCAT(STR(?s), " ", STR(?p), " ", {_KIND}, " ", STR(?o))), 1, 32)'


class SparqlTarget:
    """A batch is one request. It follows no redirect or proxy, so a login goes nowhere else."""

    def __init__(self, address: Address, iris: Iris, graph: str | None) -> None:
        try:
            self._graph = f"GRAPH {NamedNode(graph)}" if graph else None
        except ValueError as error:
            raise RippleError(f"--graph must be an IRI, and {graph!r} is none: {error}") from None
        self._address, self._iris = address, iris
        self.identity = f"{address.url.geturl()} {graph} {iris.triple('', '', '')}"

    def digest(self, fact: Triple) -> bytes:
        """For a literal that a server may respell, as 1.50 to 1.5, it is one for each spelling."""
        [quad] = self._parsed([fact])
        assert isinstance(quad.subject, NamedNode)
        start, last = f"{quad.subject.value} {quad.predicate.value}", quad.object
        ends = _spellings(last) if isinstance(last, Literal) else [f" {str(last)[1:-1]}"]
        hashes = (hashlib.sha256(f"{start} {end}".encode()).digest() for end in ends)
        return b"".join(one[:_DIGEST_BYTES] for one in hashes)

    def write(self, adds: Sequence[Triple], deletes: Sequence[Triple]) -> None:
        parts = (("DELETE", deletes), ("INSERT", adds))
        self._post(";\n".join(f"{verb} DATA {self._data(facts)}" for verb, facts in parts if facts))

    def delete_by_digest(self, digests: Collection[bytes]) -> None:
        values = [f'"{half}"' for one in digests for half in one.hex(" ", _DIGEST_BYTES).split()]
        triples = self._in_graph("?s ?p ?o")
        for start in range(0, len(values), _DIGESTS_AT_ONCE):
            wanted = " ".join(values[start : start + _DIGESTS_AT_ONCE])
            self._post(
                f"DELETE {triples} WHERE {{ {triples} BIND({_DIGEST} AS ?digest)"
                f" FILTER(BOUND(?digest)) VALUES ?digest {{ {wanted} }} }}"
            )

    def close(self) -> None:
        """No connection stays open."""

    def _parsed(self, facts: Iterable[Triple]) -> Iterable[Quad]:
        text = "\n".join(self._iris.triple(*fact) for fact in facts)
        try:
            return list(parse(text, RdfFormat.N_TRIPLES))
        except SyntaxError as error:
            raise RippleError(f"--base does not give valid IRIs: {error.msg}") from None

    def _data(self, facts: Iterable[Triple]) -> str:
        text = (serialize(self._parsed(facts), format=RdfFormat.N_TRIPLES) or b"").decode()
        # SPARQL may expand \u0022 before it looks for strings, even after an escaped backslash.
        for letter in "uU":
            text = "\\\\".join(_escaped_start(text.split("\\\\"), letter))
        return self._in_graph(text)

    def _in_graph(self, triples: str) -> str:
        return f"{{ {self._graph} {{ {triples} }} }}" if self._graph else f"{{ {triples} }}"

    def _post(self, update: str) -> None:
        address, url = self._address, self._address.url
        headers = {"Content-Type": "application/sparql-update; charset=utf-8"}
        if address.login:
            token = b64encode(":".join(address.login).encode()).decode()
            headers["Authorization"] = f"Basic {token}"
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        try:
            with closing(connect(url.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
                path = url._replace(scheme="", netloc="", fragment="").geturl() or "/"
                connection.request("POST", path, update.encode(), headers)
                response = connection.getresponse()
                reply = address.quoting(response.read(2000).decode(errors="replace"))
        except ssl.SSLCertVerificationError as error:
            raise RippleError(f"cannot trust {address}: {error.verify_message}") from None
        except (OSError, HTTPException) as error:
            raise Unavailable(f"cannot reach {address}: {address.quoting(error)}") from None
        if response.status in (401, 403):
            raise RippleError(
                f"{address} refused the login: check --sync-username and RIPPLEKG_SYNC_PASSWORD"
            )
        if not 200 <= response.status < 300:
            failure = Unavailable if response.status in _PASSING else RippleError
            raise failure(f"{address} refused a SPARQL update with {response.status}: {reply}")


def _escaped_start(parts: list[str], letter: str) -> list[str]:
    """The parts, with this letter as an escape where it starts any but the first."""
    escape = f"\\u{ord(letter):04X}"
    return [parts[0], *(escape + one[1:] if one[:1] == letter else one for one in parts[1:])]


@lru_cache(100_000)
def _spellings(literal: Literal) -> list[str]:
    """A literal as it is given, and in its canonical form if that differs."""
    store, anything = Store(), NamedNode("urn:x")
    store.add(Quad(anything, anything, literal))
    forms = (one for one in (literal, *(quad.object for quad in store)) if isinstance(one, Literal))
    spelled = (f"{one.datatype.value}@{one.language or ''} {one.value}" for one in forms)
    return list(dict.fromkeys(spelled))
