"""True updates for each event, month by month, with a settings file's lifetimes and with none.

Usage: python benchmarks/lifetimes.py SOURCE SETTINGS
"""

import sys
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import LogRecord
from ripplekg.settings import load_settings
from ripplekg.sources.read import read_dataset
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY


def main(source: str, config: str) -> None:
    settings, replica = load_settings({}, Path(config)), Replica()
    replica.apply(LogRecord.of(read_dataset(source).events))
    for name, used in (("without", replace(settings, lifetimes={})), ("with", settings)):
        labels = Truth(used).labels(replica, list(replica.receipts))
        times = labels.batch.views["time"]
        months = (times - times[0]) // (31 * DAY)
        print(name, (np.bincount(months, labels.sizes) / np.bincount(months).clip(1)).round(2))


if __name__ == "__main__":
    main(*sys.argv[1:])
