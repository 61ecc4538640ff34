"""From produce to consume at a steady rate, with a model switch in the middle.

Each event is timed from when it should have been sent, so a stall counts for all that it holds up.
"""

import asyncio
import gc
import shutil
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from aiokafka import AIOKafkaConsumer
from msgspec.structs import replace

from ripplekg.compiled.arrays import Array
from ripplekg.inference.models.activation import activation_of
from ripplekg.inference.models.model import calibration_in, save
from ripplekg.messages import Event, encoder
from ripplekg.research.bench import relay
from ripplekg.research.bench.rig import Rig
from ripplekg.research.bench.workload import Figures, Workload
from ripplekg.storage.registry import Registry

_LINGER_SECONDS = 0.005
_NOTICE_SECONDS = 1  # from a model's appearing to its activation, as with the trainer


async def latency(rig: Rig, workload: Workload, events: Sequence[Event], rate: float) -> Figures:
    spare = Registry(rig.home / "spare")
    version = _successor(workload.model, spare)
    activation = activation_of(spare, version)
    offsets = np.arange(len(events)) / rate
    middle = offsets[-1] / 2
    notice = min(_NOTICE_SECONDS, middle)

    async def switch() -> None:
        await asyncio.sleep(middle - notice)
        (spare.folder / version).rename(Registry(rig.home).folder / version)
        await asyncio.sleep(notice)
        await rig.log.activate(activation)

    records = await rig.log.end()
    waits, _ = await asyncio.gather(waits_at(rig, events, rate), switch())
    around = waits[np.abs(offsets - middle) <= notice]
    return {
        "latency_events_per_s": rate,
        "latency_events_per_batch": len(events) / (await rig.log.end() - records),
        "latency_p50_ms": float(np.median(waits)),
        "latency_p99_ms": float(np.quantile(waits, 0.99)),
        "latency_max_ms": float(waits.max()),
        "latency_switch_p99_ms": float(np.quantile(around, 0.99)),
    }


async def relay_latency(rig: Rig, events: Sequence[Event], rate: float) -> Figures:
    with rig.baseline(relay, rig.cluster.settings.topic_prefix):
        await rig.burst(events[:1], 1)
        waits = await waits_at(rig, events[1:], rate)
    return {
        "latency_relay_p50_ms": float(np.median(waits)),
        "latency_relay_p99_ms": float(np.quantile(waits, 0.99)),
    }


async def waits_at(rig: Rig, events: Sequence[Event], rate: float) -> Array:
    """Each event's latency, in milliseconds."""
    partitions = rig.topics["updates"].partitions
    async with rig.cluster.reader(*partitions) as reader:
        for partition, end in (await reader.end_offsets(partitions)).items():
            reader.seek(partition, end)
        values = [encoder.encode(event) for event in events]
        gc.freeze()  # else a collection in this process, which holds torch, would count as a wait
        due = time.monotonic() + np.arange(len(events)) / rate
        arrived, _ = await asyncio.gather(_receive(rig, reader, events), _send(rig, values, due))
    gc.unfreeze()
    return np.asarray(1000 * (arrived - due))


async def _send(rig: Rig, values: list[bytes], due: Array) -> None:
    """One event a record. A batch lingers as in Kafka's own producer, and that time counts."""
    sent = 0
    for spot in cycle(rig.topics["events"].partitions):
        await asyncio.sleep(due[sent] + _LINGER_SECONDS - time.monotonic())
        end = max(sent + 1, int(np.searchsorted(due, time.monotonic())))
        await rig.send(values[sent:end], spot)
        if (sent := end) == len(values):
            return


async def _receive(rig: Rig, reader: AIOKafkaConsumer, events: Sequence[Event]) -> Array:
    missing = {event.id.encode(): place for place, event in enumerate(events)}
    arrived = np.empty(len(events))
    while missing:
        if not (fetched := await reader.getmany(timeout_ms=1000)):
            rig.check()
        keys = [record.key for records in fetched.values() for record in records]
        arrived[[missing.pop(key) for key in keys if key in missing]] = time.monotonic()
    return arrived


def _successor(model: Path, registry: Registry) -> str:
    """The same model as another version, which a worker must verify and load like any other."""
    with registry.draft() as folder:
        ignore = shutil.ignore_patterns("manifest.json")
        shutil.copytree(model, folder, ignore=ignore, dirs_exist_ok=True)
        calibration = calibration_in(folder)
        save(folder, "calibration.json", replace(calibration, until=calibration.until + 1))
        return registry.publish(folder)
