"""From a SOURCE to the files that it names, unpacked."""

import codecs
import glob
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Self, cast

from ripplekg.errors import RippleError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
RDF_SUFFIXES = (".nt", ".ttl")
DATA_SUFFIXES = (*JSON_SUFFIXES, *RDF_SUFFIXES, ".csv", ".tsv", ".tab", ".txt", ".parquet")
_MOST_ARCHIVES = 2  # Dataverse zips a download of several files, which are often zips


class UnknownFormat(RippleError):
    """A file is of no kind that holds events. Among others that do, it is passed over."""


class Paths(str):
    """Several paths as one SOURCE. As text it is a name for them, to be shown."""

    paths: tuple[str, ...]

    def __new__(cls, paths: Sequence[str]) -> Self:
        shown = super().__new__(cls, " + ".join([*paths[:1], *(Path(p).name for p in paths[1:])]))
        shown.paths = tuple(paths)
        return shown


@dataclass(frozen=True)
class File:
    path: Path
    encoding: str
    members: tuple[str, ...] = ()  # its way into a zip archive, and into those inside it
    is_named: bool = False  # by its own path, not as one of a folder, a glob or an archive

    @property
    def name(self) -> str:
        return str(self.path.joinpath(*self.members))

    @property
    def base(self) -> str:
        return Path(self.name).name.lower().removesuffix(".gz")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _unpacking(self.name), ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
            for member in self.members:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                try:
                    stream = stack.enter_context(archive.open(member))
                except RuntimeError as error:  # a password, or an unknown compression
                    raise zipfile.BadZipFile(error) from None
            if self.name.lower().endswith(".gz"):
                stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
            yield stream

    def lines(self, errors: str = "strict") -> Iterator[str]:
        return chain.from_iterable(map(io.StringIO, self.blocks(io.DEFAULT_BUFFER_SIZE, errors)))

    def blocks(self, size: int, errors: str = "strict") -> Iterator[str]:
        """Whole lines, about `size` characters at a time. The last line gets its end too."""
        is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
        with (
            self.open() as stream,
            io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else self.encoding, errors) as text,
        ):
            try:
                while block := text.read(size) + text.readline():
                    yield block if block.endswith("\n") else block + "\n"
            except UnicodeError as error:
                near = ""
                if isinstance(error, UnicodeDecodeError):
                    near = f" near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
                raise RippleError(
                    f"{self.name} is not {self.encoding} text{near}: "
                    "name its encoding, as in --encoding cp1252 or --encoding utf-16"
                ) from None


def find_files(source: str, encoding: str) -> list[File]:
    """The files of a path, a folder or a glob, by name, with zip archives opened."""
    if isinstance(source, Paths):
        found = (file for path in source.paths for file in find_files(path, encoding))
        return list({(file.path.resolve(), file.members): file for file in found}.values())
    path = Path(source).expanduser()
    if path.is_dir():
        paths = [child for child in path.iterdir() if not child.name.startswith(".")]
        if not paths:
            raise RippleError(f"the folder {source} is empty")
    elif path.is_file():
        return _inside(File(path, encoding, is_named=True))
    elif "://" in source:
        raise RippleError(f"{source} is an address; download it first")
    elif path.exists():
        raise RippleError(f"{source} is a pipe or a device; save it as a file first")
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (may be absolute)
        paths = [match for match in matches if match.is_file()]
        if not paths:
            raise RippleError(f"{source} does not exist, and matches no file")
    return [file for path in sorted(paths) for file in _inside(File(path, encoding))]


def _inside(file: File) -> list[File]:
    if not file.base.endswith(".zip") or len(file.members) == _MOST_ARCHIVES:
        return [file]
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    shown = sorted(name for name in names if not Path(name).name.startswith("."))
    inner = (File(file.path, file.encoding, (*file.members, name)) for name in shown)
    return [one for member in inner for one in _inside(member)]


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise RippleError(f"cannot unpack {name}: {error}") from None
