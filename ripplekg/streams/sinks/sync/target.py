"""What `sync` needs of a database, and the checks on its address."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol, Self
from urllib.parse import SplitResult, urlsplit

from ripplekg.errors import RippleError
from ripplekg.settings import Settings
from ripplekg.storage.questions.facts import Triple
from ripplekg.streams.kafka.cluster import is_loopback

_IS_ENCRYPTED = {"bolt": False, "neo4j": False, "http": False}
_IS_ENCRYPTED |= dict.fromkeys(["bolt+s", "neo4j+s", "https"], True)


class Unavailable(RippleError):
    """The same step may work later."""


class Target(Protocol):
    """A database. Each write may be repeated, with the same result."""

    identity: str  # differs between two databases, and between two ways to spell the facts

    def digest(self, fact: Triple) -> bytes | None:
        """What `delete_by_digest` knows a fact by. None if it stays out of the database."""

    def write(self, adds: Sequence[Triple], deletes: Sequence[Triple]) -> None: ...

    def delete_by_digest(self, digests: Collection[bytes]) -> None:
        """Delete facts whose names are no longer known. It reads the whole database."""

    def close(self) -> None: ...


class Address(NamedTuple):
    url: SplitResult
    login: tuple[str, str] | None

    @classmethod
    def of(cls, text: str, settings: Settings) -> Self:
        """Check a URL. No error repeats it, since it may hold a password."""
        try:
            url = urlsplit(text)
            has_host = bool(url.hostname) and url.port != 0
        except ValueError:
            has_host = False
        if "@" in text.partition("?")[0]:
            raise RippleError(
                "--to must hold no login, which others could see: give --sync-username and"
                " RIPPLEKG_SYNC_PASSWORD"
            )
        is_plain = text.isascii() and text.isprintable() and " " not in text
        if not (has_host and is_plain and url.scheme in _IS_ENCRYPTED):
            raise RippleError(
                "--to must be a Neo4j address, such as bolt://localhost:7687 or neo4j+s://HOST, or"
                " the URL for SPARQL updates, such as http://localhost:7878/update"
            )
        name, password = settings.sync_username, settings.sync_password
        if not (name or password):
            return cls(url, None)
        if not (name and password):
            raise RippleError("to log in, set both --sync-username and RIPPLEKG_SYNC_PASSWORD")
        if not _IS_ENCRYPTED[url.scheme]:
            if not is_loopback(url.hostname or ""):
                raise RippleError(
                    f"{url.scheme}:// would send the password to {url.hostname} in the clear: use"
                    " bolt+s://, neo4j+s:// or https://"
                )
            if url.scheme == "neo4j":  # it would follow the server's routes to other hosts
                url = url._replace(scheme="bolt")
        return cls(url, (name, password))

    @property
    def is_sparql(self) -> bool:
        return self.url.scheme.startswith("http")

    def __repr__(self) -> str:
        return f"{self.url.scheme}://{self.url.netloc}{self.url.path}"  # a query may hold a key

    def quoting(self, reply: object) -> str:
        """One line of what the database said."""
        text = str(reply).replace(self.login[1], "...") if self.login else str(reply)
        return "".join(filter(str.isprintable, " ".join(text.split())))[:300]
