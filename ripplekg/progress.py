"""Progress bars, remarks and the log. They go to standard error, so standard output stays data."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
logger = logging.getLogger("ripplekg")

_REPEAT_SECONDS = 60
_KINDS_REMEMBERED = 1000
# A new cluster answers so until it has made its topic of offsets. It is logged if it goes on.
_ROUTINE = "GroupCoordinatorNotAvailable"


@contextmanager
def quietly() -> Iterator[None]:
    """For a step that is repeated many times under one bar."""
    global console
    loud, console = console, Console(quiet=True, force_terminal=False)
    try:
        yield
    finally:
        console = loud


def say(message: str) -> None:
    _tell(logging.INFO, message, message)


def warn(message: str) -> None:
    _tell(logging.WARNING, message, f"warning: {message}", "yellow")


def _tell(level: int, message: str, plain: str, style: str | None = None) -> None:
    if _log not in logging.root.handlers:
        console.print(plain, style=style)
    elif not console.quiet:
        logger.log(level, message, extra={"is_remark": True})


class _Log(logging.Handler):
    """Writes lines of time, level and message. Of a library's repeats it writes one a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._kinds: dict[str, tuple[float, int]] = {}  # when last written, and repeats since

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage().strip()
        if not getattr(record, "is_remark", False):
            kind = record.name + re.sub(r"\d+", "", str(record.msg))[:60]
            written_at, repeats = self._kinds.pop(kind, (record.created * (_ROUTINE in text), 0))
            is_repeat = record.created - written_at < _REPEAT_SECONDS
            self._kinds[kind] = (written_at, repeats + 1) if is_repeat else (record.created, 0)
            if len(self._kinds) > _KINDS_REMEMBERED:
                del self._kinds[next(iter(self._kinds))]
            if is_repeat:
                return
            text = f"{record.name}: {text}" + f" (and {repeats:,} like it)" * bool(repeats)
        if record.exc_info and logger.isEnabledFor(logging.DEBUG):
            text += "\n" + logging.Formatter().formatException(record.exc_info)
        elif record.exc_info:
            text += f" ({record.exc_info[1]!r})"
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        # Indented, so that no text in a message can pass for a line of the log.
        text = "\n    ".join(text.splitlines())
        sys.stderr.write(f"{second}.{int(record.msecs):03}Z {record.levelname} {text}\n")


_log = _Log()


@contextmanager
def logging_at(level: str) -> Iterator[None]:
    """Turn remarks into lines of a log, beside the libraries' warnings and errors."""
    own, before = logging.getLevelNamesMapping()[level.upper()], logging.root.level
    logger.setLevel(own)
    # Never the libraries' own debug level, at which aiokafka prints passwords.
    logging.root.setLevel(logging.INFO if own == logging.DEBUG else max(own, logging.WARNING))
    logging.root.addHandler(_log)
    try:
        yield
    finally:
        logging.root.removeHandler(_log)
        logging.root.setLevel(before)


@contextmanager
def progress_bar(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and one closing line anywhere. Yields the function to advance."""
    started = time.monotonic()
    with Progress(
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda steps: bar.advance(task, steps)
    closing = f"{description}: {time.monotonic() - started:.1f} s"
    _tell(logging.INFO, closing, closing, "dim")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance(1)
