"""Time the calibration of a replay's model, and compare it with running every grid point.

Usage: python -m benchmarks.calibration SOURCE REPLAY_FOLDER
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

from ripplekg.calibration.sweep import sweep
from ripplekg.calibration.thresholds import GRID, calibrate
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.model import load_engine
from ripplekg.settings import Settings
from ripplekg.sources.read import read_dataset
from ripplekg.times import parse_time
from ripplekg.training.history import Split, cut_at, material_from
from tests.calibration.outright import sweep_outright


def main(source: str, folder: str) -> None:
    report = json.loads((Path(folder) / "report.json").read_text())
    settings = Settings(**report["settings"])
    split = Split(parse_time(report["train_until"]), parse_time(report["calibrate_until"]))
    history, _ = cut_at(read_dataset(source).events, split.calibrate_until)
    material = material_from(history, split, Truth(settings), settings)
    engine = load_engine(Path(folder, "home", "models", report["model"]), material.graph, "cpu")

    started = time.perf_counter()
    calibration = calibrate(engine, material.held_out, material.fit.latest_cascades(500), settings)
    print(f"{calibration.cascades} cascades calibrated in {time.perf_counter() - started:.1f} s")
    started = time.perf_counter()
    plain = sweep_outright(engine, material.held_out, GRID)
    print(f"{plain.loss.size} grid points run outright in {time.perf_counter() - started:.0f} s")
    pairs = zip(sweep(engine, material.held_out, GRID), plain, strict=True)
    print(f"largest difference: {max(np.abs(fast - slow).max() for fast, slow in pairs):.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
