"""The account of rows that were not read."""

from collections import Counter, defaultdict
from collections.abc import Callable

from ripplekg.progress import warn
from ripplekg.sources.columns import Mask, Numbers
from ripplekg.sources.validation import InvalidMessage

EXAMPLES = 5


def place_of(file: str, line: int) -> str:
    """Line 0 stands for one that is not known."""
    return f"{file} line {line}" if line else file


class Skips:
    """Counts every skipped row by the kind of its fault, and keeps the first few of each kind."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, file: str, line: int, kind: str, detail: str) -> None:
        self._counts[kind] += 1
        if self._counts[kind] <= EXAMPLES:
            printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in detail[:400])
            self._examples[kind].append(f"{place_of(file, line)}: {printable}")

    def add_rows(
        self, file: str, lines: Numbers, faulty: Mask, kind: str, detail: Callable[[int], str]
    ) -> None:
        """Like `add`, for the marked rows of a batch. Only examples are asked for their detail."""
        rows = faulty.nonzero()[0].tolist()
        for row in rows[:EXAMPLES]:
            self.add(file, lines[row], kind, detail(row))
        self._counts += Counter({kind: len(rows[EXAMPLES:])})

    def absorb(self, later: "Skips") -> None:
        self._counts += later._counts
        for kind, examples in later._examples.items():
            self._examples[kind] = (self._examples[kind] + examples)[:EXAMPLES]

    def add_invalid(self, file: str, line: int, error: InvalidMessage, row: str) -> None:
        value = (error.value or "").strip() or row.strip()
        detail = str(error) if value[:60] in str(error) else f"{error}: {value[:100]!r}"
        # Fields come from the file too, and must not make kinds without end.
        field = error.field if len(self._counts) < 20 else None
        kind = f"bad {field}" if field and field.isidentifier() else "unreadable"
        self.add(file, line, kind, detail)

    def commonest(self) -> str | None:
        """An example of the commonest fault."""
        return next((self._examples[kind][0] for kind, _ in self._counts.most_common(1)), None)

    def report(self, read: int) -> None:
        if not self._counts:
            return
        total = self._counts.total()
        lines = [f"skipped {total} row{'s' * (total > 1)}, and read {read}"]
        for kind, count in self._counts.most_common():
            lines.append(f"  {count} {kind}" + (f"; the first {EXAMPLES}:" * (count > EXAMPLES)))
            lines += (f"    {example}" for example in self._examples[kind])
        warn("\n".join(lines))
