"""How often a change that was left out of a transaction is among its first forgotten changes.

One random change goes from each streamed transaction of 3 to 50, and the rest is replayed.

Usage: python benchmarks/cochange/leave_one_out.py HISTORY TRAIN_UNTIL CALIBRATE_UNTIL OUT
"""

import random
import sys
from collections import defaultdict
from pathlib import Path

from periods import replay

from ripplekg.settings import Settings
from ripplekg.sources.read import read_dataset
from ripplekg.storage.questions.endings import EndRule
from ripplekg.storage.questions.forgotten import forgotten_at_end
from ripplekg.storage.questions.reading import read
from ripplekg.storage.questions.sets import key_of
from ripplekg.times import parse_time


def main(source: str, train_until: str, calibrate_until: str, out: str) -> None:
    events, streamed, rng = read_dataset(source).events, defaultdict(list), random.Random(0)
    for event in events:
        if parse_time(event.time) >= parse_time(calibrate_until):
            streamed[event.transaction].append(event)
    left_out = {name: rng.choice(own) for name, own in streamed.items() if 3 <= len(own) <= 50}
    kept = [event for event in events if event is not left_out.get(event.transaction)]
    print(replay(kept, train_until, calibrate_until, Path(out)))
    found = read(Path(out, "home"), lambda db: list(forgotten_at_end(db, EndRule.of(Settings()))))
    found = [one for one in found if one.transaction in left_out]
    ranks = [one.rank for one in found if key_of(one) == key_of(left_out[one.transaction])]
    print(f"{len(left_out)} transactions, {len(found) / len(left_out):.1f} forgotten changes each")
    for most in (1, 3, 10):
        print(f"among the first {most}: {sum(rank <= most for rank in ranks) / len(left_out):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
