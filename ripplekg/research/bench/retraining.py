"""One of the trainer's routine jobs, a period after the model was made."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Entry, LogRecord
from ripplekg.research.bench.workload import Figures, Workload
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.streams.trainer.jobs import JobProcesses
from ripplekg.times import parse_duration, parse_time
from ripplekg.training.history import cut_at
from ripplekg.training.supervisor import Supervisor


def retraining(
    workload: Workload, entries: Sequence[Entry], settings: Settings, scratch: Path
) -> Figures:
    """Time one job: the start of its process, labelling, training and calibration."""
    until = parse_time(workload.stream[0].time) + parse_duration(settings.retrain_every)
    with tempfile.TemporaryDirectory(dir=scratch) as home:
        settings, truth, replica = replace(settings, home=home), Truth(settings), Replica()
        activation = workload.install(Path(home))
        replica.keep_texts()
        replica.apply(LogRecord.of(cut_at(entries, until)[0], activation=activation))
        registry, jobs = Registry(Path(home)), JobProcesses(settings)
        supervisor = Supervisor(replica, truth, settings, registry, lambda _: {}, jobs)
        registry.ask_for_training()
        started, cpu = time.monotonic(), _cpu_seconds()
        supervisor.step()
        if not supervisor.is_training:
            return {}
        while jobs.poll() is None:
            time.sleep(0.1)
        return {"retrain_s": time.monotonic() - started, "retrain_cpu_s": _cpu_seconds() - cpu}


def _cpu_seconds() -> float:
    return sum(os.times()[:4])
