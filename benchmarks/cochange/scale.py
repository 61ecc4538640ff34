"""The cost of replaying a history many times its size: copies with other names, side by side.

Usage: python benchmarks/cochange/scale.py HISTORY TRAIN_UNTIL CALIBRATE_UNTIL OUT COPIES
"""

import sys
from pathlib import Path

from msgspec.structs import replace
from periods import replay

from ripplekg.sources.read import read_dataset
from ripplekg.times import parse_time

_NAMED = ("id", "subject", "object", "transaction")


def main(source: str, train_until: str, calibrate_until: str, out: str, copies: str) -> None:
    events = read_dataset(source).events
    many = [
        replace(event, **{field: f"{copy}:{getattr(event, field)}" for field in _NAMED})
        for copy in range(int(copies))
        for event in events
    ]
    many.sort(key=lambda event: parse_time(event.time))
    print(f"{len(many):,} changes:", replay(many, train_until, calibrate_until, Path(out)))


if __name__ == "__main__":
    main(*sys.argv[1:])
