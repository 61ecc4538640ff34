"""Running the variants. Each result is a file of its own, so a run goes on where it stopped."""

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ripplekg.inference.cascade.proposer import UNLIMITED
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.model import load_engine
from ripplekg.messages import Entry
from ripplekg.progress import say
from ripplekg.research.cascade.benchmark import LabelledDataset, Protocol, digest
from ripplekg.research.cascade.measures import Measures, measure
from ripplekg.research.cascade.variants import ALL_PAIRS, Variant
from ripplekg.research.forecast.runs import Cost, write_json
from ripplekg.settings import Settings
from ripplekg.training.cascade.fit import fit_cascades


class Configuration(Struct):
    """All that a result depends on."""

    variant: str
    candidates: str
    label_noise: float
    calibration_noise: float
    protocol: Protocol
    settings: dict[str, Any]
    release: str


class Result(Struct):
    """One variant's configuration, cost and measures, as its file holds them."""

    configuration: Configuration
    training: Cost  # of the scorer, without the mining that all variants share
    model_megabytes: float
    measures: Measures


def run_variants(
    entries: Sequence[Entry],
    truth: Truth,
    protocol: Protocol,
    settings: Settings,
    variants: Sequence[Variant],
    recorded: Sequence[str],
    out: Path,
) -> list[Result]:
    """Run the variants that have no result yet. A result depends on the `recorded` settings."""
    benchmark = cache(lambda: LabelledDataset(entries, truth, protocol, settings))
    (out / "results").mkdir(parents=True, exist_ok=True)
    results = []
    for variant in variants:
        configuration = Configuration(
            variant.name,
            variant.candidates,
            variant.label_noise,
            variant.calibration_noise,
            protocol,
            {name: getattr(variant.settings, name) for name in recorded},
            version("ripplekg"),
        )
        title = re.sub(r"\W+", "-", f"{variant.name} {variant.candidates}", flags=re.ASCII)[:100]
        path = out / "results" / f"{title}-{digest(configuration)}.json"
        if not path.exists():
            say(f"Running {variant.name} on {variant.candidates} candidates")
            write_json(path, _run(benchmark, variant, configuration, out))
        results.append(msgspec.json.decode(path.read_bytes(), type=Result))
    return results


def _run(
    prepare: Callable[[], LabelledDataset],
    variant: Variant,
    configuration: Configuration,
    out: Path,
) -> Result:
    benchmark, settings = prepare(), variant.settings
    noises = variant.label_noise, variant.calibration_noise
    proposer = variant.proposer
    material, periods = benchmark.with_noise(*noises, settings.seed)
    mined = benchmark.mined(material, settings.seed, out)
    with tempfile.TemporaryDirectory() as draft:
        folder, cost = Path(draft), Cost()
        with cost.counting():
            fit_cascades(material, settings, folder, None, mined, proposer)
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        engine = load_engine(folder, material.graph, settings.provider, proposer)
        if variant.candidates == ALL_PAIRS:  # as in the paper, a set may have any size
            engine = replace(engine, max_candidates=UNLIMITED)
        measures = measure(engine, periods, settings.delta, timed=variant.name == "taus")
    return Result(configuration, cost, size / 1e6, measures)
