"""Writes facts to Neo4j. Names travel as parameters, and no node is ever deleted."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import neo4j
from neo4j.exceptions import AuthError, DriverError, Forbidden, Neo4jError
from xxhash import xxh3_128_digest

from ripplekg.errors import RippleError
from ripplekg.messages import encoder
from ripplekg.progress import warn
from ripplekg.storage.questions.facts import Triple
from ripplekg.storage.questions.neo4j_schema import Neo4jSchema, Shape, quoted
from ripplekg.streams.sinks.sync.target import Address, Unavailable

_INDEX_SECONDS = 3600
_FACTS_AT_ONCE = 5000

logging.getLogger("neo4j").setLevel(logging.CRITICAL)  # each failure is said once, in our words


class BoltTarget:
    """A batch is one transaction. The URL's path names the database, if it is not the default."""

    def __init__(self, address: Address, schema: Neo4jSchema) -> None:
        self._address, self._schema, self._shape_of = address, schema, cache(schema.shape_of)
        self._database = address.url.path.strip("/") or None
        self._has_indexes = False
        self.identity = f"{address.url.netloc} {self._database} {encoder.encode(schema).decode()}"
        self._driver = neo4j.GraphDatabase.driver(
            f"{address.url.scheme}://{address.url.netloc}",
            auth=address.login,
            telemetry_disabled=True,
            notifications_min_severity="OFF",
        )

    def digest(self, fact: Triple) -> bytes | None:
        return xxh3_128_digest(encoder.encode(fact)) if self._shape_of(fact[1]) else None

    def write(self, adds: Sequence[Triple], deletes: Sequence[Triple]) -> None:
        groups: dict[tuple[str, Shape], list[tuple[str | int, ...]]] = defaultdict(list)
        for op, facts in (("delete", deletes), ("add", adds)):
            for subject, relation, object in facts:
                if shape := self._shape_of(relation):
                    ends = shape.subject.value_of(subject), shape.object.value_of(object)
                    groups[op, shape].append((ends[0], relation, ends[1]))
        with self._session() as session:
            self._create_indexes(session)
            with session.begin_transaction(metadata={"app": "ripplekg"}) as transaction:
                for (op, shape), rows in groups.items():
                    statement = shape.statement(op, "row[0]", "row[1]", "row[2]")
                    transaction.run(f"UNWIND $rows AS row {statement}", rows=rows).consume()

    def delete_by_digest(self, digests: Collection[bytes]) -> None:
        found = [fact for fact in self._facts() if self.digest(fact) in digests]
        for start in range(0, len(found), _FACTS_AT_ONCE):
            self.write([], found[start : start + _FACTS_AT_ONCE])

    def close(self) -> None:
        self._driver.close()

    def _shapes(self) -> list[tuple[str | None, Shape]]:
        """Each listed relation with its shape, and None with that of all others."""
        listed = [(relation, self._shape_of(relation)) for relation in self._schema.relations]
        every = [*listed, (None, self._schema.other_shape())]
        return [(relation, shape) for relation, shape in every if shape]

    def _facts(self) -> Iterator[Triple]:
        with self._session() as session:
            for relation, shape in self._shapes():
                for subject, own, object in session.run(shape.listing()):
                    yield str(subject), relation or str(own), str(object)

    def _create_indexes(self, session: neo4j.Session) -> None:
        """Without one on its key, each lookup of a node reads all nodes of its label."""
        if self._has_indexes:
            return
        keys = {(one.subject_label, one.subject.key) for _, one in self._shapes()}
        keys |= {(one.object_label, one.object.key) for _, one in self._shapes()}
        try:
            for label, key in sorted(keys):
                node, own = f"(n:{quoted(label)})", f"(n.{quoted(key)})"
                session.run(f"CREATE INDEX IF NOT EXISTS FOR {node} ON {own}").consume()
            session.run("CALL db.awaitIndexes($seconds)", seconds=_INDEX_SECONDS).consume()
        except Forbidden:
            warn("this login may not create indexes: writing is slow unless each key has one")
        self._has_indexes = True

    @contextmanager
    def _session(self) -> Iterator[neo4j.Session]:
        address = self._address
        try:
            with self._driver.session(database=self._database) as session:
                yield session
        except AuthError:
            raise RippleError(
                f"{address} refused the login: check --sync-username and RIPPLEKG_SYNC_PASSWORD"
            ) from None
        except Neo4jError as error:
            failure = Unavailable if error.is_retryable() else RippleError
            raise failure(f"{address} failed: {address.quoting(error.message)}") from None
        except (DriverError, OSError) as error:
            raise Unavailable(f"cannot reach {address}: {address.quoting(error)}") from None
