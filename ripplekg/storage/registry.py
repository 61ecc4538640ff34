"""The model registry: immutable folders, each named after the checksums of its files."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ripplekg.errors import RippleError
from ripplekg.times import now

MODEL_FORMAT = 1

_MANIFEST = "manifest.json"
_VERSION = re.compile(r"[0-9a-f]{12}")


class Manifest(msgspec.Struct):
    """A model folder's format, and the checksum of each of its files."""

    format: int
    sha256: dict[str, str]


class Choice(msgspec.Struct):
    """The model that a home wants in service, and those that it chose before."""

    version: str
    time: int  # names the choice; it is never compared with a clock
    earlier: list[str] = []  # what rolling back leads to, last first


class Registry:
    """The models of one home, and its choice among them."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "models"

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A folder in which to build a model. It vanishes unless it is passed to `publish`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.folder) as parent:
            draft = Path(parent) / "model"
            draft.mkdir()
            yield draft

    def publish(self, draft: Path) -> str:
        """Seal a draft and move it into place in one step. Returns its version."""
        files = sorted(path for path in draft.rglob("*") if path.is_file())
        checksums = {path.relative_to(draft).as_posix(): _sha256(path) for path in files}
        manifest = msgspec.json.format(msgspec.json.encode(Manifest(MODEL_FORMAT, checksums)))
        (draft / _MANIFEST).write_bytes(manifest)
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        version = _version_of(manifest)
        try:
            self.verified(version)
        except RippleError:
            shutil.rmtree(self.folder / version, ignore_errors=True)
            draft.rename(self.folder / version)
            _sync(self.folder)
        return version

    def verified(self, version: str) -> Path:
        """The folder of a model, once its format and checksums have been checked."""
        folder = self.folder / version
        if not _VERSION.fullmatch(version) or not folder.is_dir():
            raise RippleError(f"there is no model {version!r} in {self.folder}")
        try:
            text = (folder / _MANIFEST).read_bytes()
            manifest = msgspec.json.decode(text, type=Manifest)
            if manifest.format > MODEL_FORMAT:
                raise RippleError(
                    f"model {version} has format {manifest.format}, and this release reads up to"
                    f" {MODEL_FORMAT}: upgrade RippleKG"
                )
            if _version_of(text) != version:
                raise ValueError(f"{_MANIFEST} has been changed")
            for name, checksum in manifest.sha256.items():
                if _sha256(folder / name) != checksum:
                    raise ValueError(f"{name} does not match its checksum")
        except (OSError, ValueError) as error:
            raise RippleError(f"model {version} in {self.folder} is damaged: {error}") from None
        return folder

    def chosen(self) -> str | None:
        choice = self.choice()
        return choice.version if choice else None

    def versions(self) -> list[str]:
        """List the published models, oldest first."""
        folders = [one for one in self.folder.glob("*") if _VERSION.fullmatch(one.name)]
        return [one.name for one in sorted(folders, key=lambda one: one.stat().st_mtime_ns)]

    def choice(self) -> Choice | None:
        """The model that this home wants in service."""
        pointer = self.folder / "chosen.json"
        try:
            return msgspec.json.decode(pointer.read_bytes(), type=Choice)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise RippleError(f"{pointer} is damaged: {error}") from None

    def choose(self, version: str, time: int | None = None) -> None:
        old = self.choice()
        earlier = [old.version, *old.earlier] if old else []
        earlier = [one for one in earlier if one != version and (self.folder / one).exists()]
        self._write(Choice(version, now() if time is None else time, earlier))

    def roll_back(self) -> str:
        """Choose the model that was chosen before the present one."""
        old = self.choice()
        earlier = [one for one in old.earlier if (self.folder / one).exists()] if old else []
        if not earlier:
            raise RippleError(f"{self.folder} has no earlier model to roll back to")
        self.verified(earlier[0])
        self._write(Choice(earlier[0], now(), earlier[1:]))
        return earlier[0]

    def rename_choices(self, versions: dict[str, str]) -> None:
        """Let the present and the earlier choices stand for the models that replace theirs."""
        if old := self.choice():
            version, *earlier = (versions.get(one, one) for one in (old.version, *old.earlier))
            self._write(Choice(version, old.time, earlier))

    def _write(self, choice: Choice) -> None:
        pointer = self.folder / f".chosen-{os.getpid()}"
        pointer.write_bytes(msgspec.json.encode(choice))
        _sync(pointer)
        pointer.replace(self.folder / "chosen.json")

    def prune(self, version: str) -> None:
        """Delete a model, and leave a mark that tells workers not to wait for it."""
        (self.folder / f"{version}.pruned").touch()
        shutil.rmtree(self.folder / version)

    def was_pruned(self, version: str) -> bool:
        return (self.folder / f"{version}.pruned").exists() and not (self.folder / version).exists()

    def ask_for_training(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "retrain").touch()

    @property
    def is_training_requested(self) -> bool:
        return (self.folder / "retrain").exists()

    def withdraw_training_request(self) -> None:
        (self.folder / "retrain").unlink(missing_ok=True)


def _version_of(manifest: bytes) -> str:
    return hashlib.sha256(manifest).hexdigest()[:12]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
