"""How RDF's terms are spelled as names, so that they can go out as they came in.

An IRI that looks like an address is its own name. Every other term keeps its N-Triples spelling.
"""

import re
from contextlib import suppress

from pyoxigraph import NamedNode, RdfFormat, parse

ADDRESS = r"(?:[a-z][a-z0-9+.-]*://|urn:)"
BLANK_PREFIX = "_:b{file:08x}_"  # a label means nothing outside its file

_ADDRESS, _BLANK = re.compile(ADDRESS), re.compile(r"_:b[0-9a-f]{8}_")


def iri_of(name: str) -> str | None:
    """The IRI that a name stands for, in angle brackets."""
    with suppress(ValueError):
        if _ADDRESS.match(name):
            return str(NamedNode(name))
        if name.startswith("<") and name.endswith(">"):
            return str(NamedNode(name[1:-1]))
    return None


def is_literal(name: str) -> bool:
    return name.startswith('"') and _is_one_term(name)


def is_blank_node(name: str) -> bool:
    return bool(_BLANK.match(name)) and _is_one_term(name)


def _is_one_term(name: str) -> bool:
    """The parser must give the name back, so that no name can hide a second statement."""
    with suppress(SyntaxError, ValueError):
        [triple] = parse(f"<a:s> <a:p> {name} .", RdfFormat.N_TRIPLES)
        return str(triple.object) == name
    return False
