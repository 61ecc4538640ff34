"""What the scripts of this folder share: a history's labels by period, F1, and a timed replay."""

import os
import subprocess
import sys
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.inference.labels.labels import Labels, label_by_history
from ripplekg.inference.scene import Batch
from ripplekg.messages import Event, LogRecord, encoder
from ripplekg.sources.read import read_dataset
from ripplekg.storage.graph import Graph
from ripplekg.storage.replica import Replica
from ripplekg.times import FOREVER, parse_time


def periods(source: str, *bounds: str) -> tuple[Graph, list[Labels]]:
    """The graph of a whole history, and its labels before, between and after some dates."""
    replica = Replica()
    replica.apply(LogRecord.of(read_dataset(source).events))
    graph = replica.graph
    labels = label_by_history(graph, Batch.at(graph, graph.history["seq"].astype(np.int64)))
    times, spans = labels.batch.views["time"], [-FOREVER, *map(parse_time, bounds), FOREVER]
    masks = (labels.complete & (times >= start) & (times < end) for start, end in pairwise(spans))
    return graph, list(map(labels.take, masks))


def quality(found: Array, labels: Labels, threshold: float) -> tuple[float, float, float]:
    """F1, mean recall and pooled precision of the changes that reach a threshold."""
    kept, sizes = found[found["score"] >= threshold], labels.sizes
    true, right = labels.judge(kept)
    recall = float((1 / sizes[kept["event"][true]]).sum() / np.count_nonzero(sizes))
    precision = float(right.sum() / max(len(kept), 1))
    return 2 * recall * precision / max(recall + precision, 1e-9), recall, precision


def best_threshold(found: Array, labels: Labels) -> float:
    return max(np.linspace(0, 1, 21).tolist(), key=lambda one: quality(found, labels, one))


def shown(figures: tuple[float, float, float]) -> str:
    return "F1 {:.3f}, recall {:.3f}, precision {:.3f}".format(*figures)


def replay(events: Iterable[Event], train_until: str, calibrate_until: str, out: Path) -> str:
    """Run `ripplekg replay` on these events, and say what it cost."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "history.jsonl").write_bytes(encoder.encode_lines(events))
    command = [sys.executable, "-m", "ripplekg", "replay", out / "history.jsonl", "--no-forecast"]
    command += ["--train-until", train_until, "--calibrate-until", calibrate_until, "--out", out]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit("the replay failed")
    return f"{usage.ru_utime + usage.ru_stime:.0f} CPU seconds, {usage.ru_maxrss / 2**20:.1f} GB"
