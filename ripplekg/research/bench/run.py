"""Runs the parts of the benchmark, and writes `bench.json` after each."""

import asyncio
import os
import platform
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from msgspec.structs import replace

from ripplekg.compiled.arrays import Array
from ripplekg.errors import RippleError
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.model import calibration_in
from ripplekg.inference.runtime import provider_in_use
from ripplekg.messages import Entry, Event
from ripplekg.progress import progress_bar
from ripplekg.research.bench.latency import latency, relay_latency, waits_at
from ripplekg.research.bench.retraining import retraining
from ripplekg.research.bench.rig import open_rig
from ripplekg.research.bench.scale import scale
from ripplekg.research.bench.throughput import in_process_rate, passthrough_rate, top_rate
from ripplekg.research.bench.workload import Figures, Workload, without_forecasts
from ripplekg.research.forecast.runs import write_json
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.streams.kafka.broker import local_broker
from ripplekg.training.history import Split, cut_at, material_from
from ripplekg.training.train import train_model

_ARRAY = 500  # events a record
_TRICKLE = 25  # events a second, so that each is a batch of its own


@dataclass
class BenchPlan:
    """What one run of the benchmark measures, and on which events."""

    source: str  # as it is to be shown
    entries: Sequence[Entry]
    split: Split
    parts: Sequence[str]
    seconds: float  # of each measurement
    facts: int
    trained: Path | None  # a home whose model is used, in place of a new one


def bench(plan: BenchPlan, settings: Settings, out: Path) -> dict[str, object]:
    out.mkdir(parents=True, exist_ok=True)
    history, stream = (
        [entry for entry in part if isinstance(entry, Event)]
        for part in cut_at(plan.entries, plan.split.calibrate_until)
    )
    if not stream:
        raise RippleError("no events are left to stream: give an earlier --calibrate-until")
    workload = Workload(_model(plan, settings, out), history, stream)
    results: dict[str, object] = {
        "source": plan.source,
        "model": workload.model.name,
        "forecasts": calibration_in(workload.model).forecast is not None,
        "provider": provider_in_use(settings.provider),
        "machine": f"{os.cpu_count()} cores, {platform.machine()}, {platform.system()}",
        "seconds": plan.seconds,
    }
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".bench-", dir=out)))
        if settings.broker in (None, "local") and set(plan.parts) != {"retraining"}:
            settings = replace(settings, broker=stack.enter_context(local_broker()))
        for part in plan.parts:
            ticks = _ticks()
            if part == "retraining":
                figures = retraining(workload, plan.entries, settings, scratch)
            else:
                measure = _rates if part == "rates" else _scale
                figures = asyncio.run(measure(plan, workload, settings, scratch))
            spent = _ticks() - ticks
            figures[f"stolen_during_{part}"] = float(spent[-1] / max(spent.sum(), 1))
            results |= {key: round(figure, 3) for key, figure in figures.items()}
            write_json(out / "bench.json", results)
    return results


def _ticks() -> Array:
    """The machine's CPU time by kind. The last is what a hypervisor has kept from it."""
    return np.array(Path("/proc/stat").read_text().split()[1:9], np.int64)


def _model(plan: BenchPlan, settings: Settings, out: Path) -> Path:
    registry = Registry(plan.trained or out / "trained")
    if not plan.trained:
        history, _ = cut_at(plan.entries, plan.split.calibrate_until)
        material = material_from(history, plan.split, Truth(settings), settings)
        registry.choose(train_model(material, settings, registry))
    if (version := registry.chosen()) is None:
        raise RippleError(f"{plan.trained} has no model: leave out --home, and one is trained")
    return registry.verified(version)


async def _rates(plan: BenchPlan, workload: Workload, settings: Settings, scratch: Path) -> Figures:
    from ripplekg.research.bench.eager import eager_titer_rate

    seconds, events, rates = plan.seconds, workload.laps(), {}
    with progress_bar("Faust passthrough"):
        async with open_rig(settings, scratch) as rig:
            bare = await passthrough_rate(rig, workload, seconds)
    async with open_rig(settings, scratch) as rig:
        activation = workload.install(rig.home)
        await rig.backfill(workload.history)
        await rig.log.activate(activation)
        async with rig.worker():
            with progress_bar("The whole pipeline"):
                full = rates["full"] = await top_rate(rig, events, 1, seconds)
            with progress_bar("Latency"):
                paced = list(islice(events, int(full * seconds) + 3))
                waits = await latency(rig, workload, paced, full / 2)
                alone = await waits_at(rig, list(islice(events, int(10 * seconds) + 1)), _TRICKLE)
            with progress_bar("Cascades only"):
                await rig.log.activate(without_forecasts(activation))
                paced = list(islice(events, int(full / 2 * seconds) + 1))
                lighter = await waits_at(rig, paced, full / 2)
                rates["cascade_single"] = await top_rate(rig, events, 1, seconds)
                rates["cascade_batched"] = await top_rate(rig, events, _ARRAY, seconds)
    with progress_bar("A bare relay"):
        async with open_rig(settings, scratch) as rig:
            waits |= await relay_latency(rig, list(islice(events, len(paced) + 1)), full / 2)
    with progress_bar("Cascades in process"):
        rates["cascade_inprocess"] = in_process_rate(workload, settings, seconds, scratch)
    with progress_bar("TiTer in eager PyTorch"):
        eager = eager_titer_rate(workload.history, workload.stream, seconds)
    return {
        "passthrough_per_s": bare,
        "eager_titer_per_s": eager,
        **{f"{name}_per_s": rate for name, rate in rates.items()},
        **{f"{name}_vs_passthrough": rate / bare for name, rate in rates.items()},
        "full_vs_eager_titer": full / eager,
        **waits,
        "latency_alone_p50_ms": float(median(alone)),
        "latency_cascades_p50_ms": float(median(lighter)),
    }


async def _scale(plan: BenchPlan, workload: Workload, settings: Settings, scratch: Path) -> Figures:
    async with open_rig(settings, scratch) as rig:
        return await scale(rig, workload, plan.facts, plan.seconds)
