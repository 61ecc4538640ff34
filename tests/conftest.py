import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from ripplekg.inference.labels.truth import Truth
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.training.history import cut_at, material_from, split_of
from ripplekg.training.train import train_model
from tests.world import random_events, write_pack

pytest_plugins = ["tests.quick", "tests.streams.fixtures"]

for name in [name for name in os.environ if name.startswith("RIPPLEKG_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A TAUS model with forecasts, and the stream that it learned from.

    A hidden coin takes out some labels, so that the scorer has doubts and its scores differ.
    """
    folder = tmp_path_factory.mktemp("trained")
    rules = [
        "add A helps B; B trusts C; add A likes C",
        "add A likes B; B fears C; delete A trusts C",
        "add A joins B; A joins C; delete A joins C",
    ]
    pack = write_pack(folder / "pack.toml", rules)
    weights = {"helps": 3, "trusts": 4, "fears": 2, "joins": 1, "meets": 4}
    events = random_events(1, 2400, 60, weights)
    for one in events[::40]:
        one.text = f"Reports say that {one.subject} {one.relation} {one.object}."
    settings = Settings(home=str(folder / "home"), rules=pack)
    split, registry = split_of(events), Registry(Path(settings.home))
    history, stream = cut_at(events, split.calibrate_until)
    material = material_from(history, split, Truth(settings), settings)
    changes = material.fit.changes
    kept = changes[(changes["object"] % 4 != 0) | (changes["event"] % 3 == 0)]
    material = material._replace(fit=material.fit._replace(changes=kept))
    version = train_model(material, settings, registry)
    return SimpleNamespace(
        settings=settings,
        registry=registry,
        version=version,
        folder=registry.folder / version,
        material=material,
        history=history,
        stream=stream,
    )
