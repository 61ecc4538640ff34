"""Takes a name out of the models. A model never changes, so an edited copy replaces it."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ripplekg.inference.cascade.taus import words_of
from ripplekg.storage.erasure import Erasure
from ripplekg.storage.registry import Registry


class Vocabularies:
    """Tells which names and words a model knows only through the erased entity.

    `lost` are the names that were in its facts alone, such as its address, and `kept` all others.
    """

    def __init__(self, erasure: Erasure, lost: set[str], kept: set[str]) -> None:
        self._erasure, self._lost, self._kept = erasure, {erasure.entity, *lost}, kept
        self._words = {word for name in (*erasure.spellings, *lost) for word in words_of(name)}
        self._words.difference_update(word for name in kept for word in words_of(name))

    def edited(self, card: Any) -> Any:
        """A model's JSON file. A name gives way to a placeholder, so rows keep their places."""
        if not isinstance(card, dict):
            return card
        edits = {}
        for key, is_gone in (("entities", self._is_gone), ("words", self._words.__contains__)):
            if isinstance(card.get(key), list):
                edits[key] = _blanked(card[key], is_gone)
        if "landmarks" in card:
            facts = card["landmarks"]
            edits["landmarks"] = [one for one in facts if self._erasure.entity not in one[::2]]
        if isinstance(card.get("rules"), list):
            edits["rules"] = [
                rule | {"constants": _blanked(rule["constants"], self._erasure.entity.__eq__)}
                if rule.get("constants")
                else rule
                for rule in card["rules"]
            ]
        last = card.get("fitted_through")
        return card | edits | ({"fitted_through": self._erasure.id(last)} if last else {})

    def _is_gone(self, name: str) -> bool:
        return name in self._lost or (name not in self._kept and self._erasure.mentions(name))


def _blanked(names: list[str], is_gone: Callable[[str], bool]) -> list[str]:
    return [f"[erased {place}]" if is_gone(name) else name for place, name in enumerate(names)]


def cards_of(folder: Path) -> Iterator[Path]:
    """The JSON files in which models keep names. A tokenizer is a public model's, as it came."""
    for path in sorted(folder.rglob("*.json")):
        if path.name not in ("manifest.json", "chosen.json") and "tokenizer" not in path.name:
            yield path


def copy_edited(registry: Registry, drafts: Registry, vocabularies: Vocabularies) -> dict[str, str]:
    """Publish in `drafts` a copy of each model that needs editing. Returns old and new versions."""
    versions = {}
    for version in registry.versions():
        folder, edits = registry.verified(version), {}
        for path in cards_of(folder):
            card = msgspec.json.decode(path.read_bytes())
            if (edited := vocabularies.edited(card)) != card:
                edits[path.relative_to(folder)] = msgspec.json.encode(edited)
        if edits:
            with drafts.draft() as draft:
                shutil.copytree(folder, draft, dirs_exist_ok=True)
                (draft / "manifest.json").unlink()
                for name, content in edits.items():
                    (draft / name).write_bytes(content)
                versions[version] = drafts.publish(draft)
            made = folder.stat().st_mtime_ns  # which gives the models their order
            os.utime(drafts.folder / versions[version], ns=(made, made))
    return versions


def install(registry: Registry, drafts: Registry, versions: dict[str, str]) -> None:
    """It can be repeated."""
    for new in versions.values():
        if not (registry.folder / new).exists():
            (drafts.folder / new).rename(registry.folder / new)
    registry.rename_choices(versions)
    for old in [*(registry.folder / one for one in versions), *registry.folder.glob(".draft-*")]:
        if old.exists():
            shutil.rmtree(old)
