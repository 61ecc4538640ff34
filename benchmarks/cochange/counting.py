"""The baseline for histories: plain co-change counting (Zimmermann et al., ICSE 2004).

A change to a subject scores the share of past transactions in which it came with the event's
change to their subject. Counts grow as transactions end, which must not interleave.

Usage: python benchmarks/cochange/counting.py HISTORY TRAIN_UNTIL CALIBRATE_UNTIL
"""

import sys
from collections import Counter, defaultdict

import numpy as np
from periods import best_threshold, periods, quality, shown

from ripplekg.inference.changes import CHANGE
from ripplekg.storage.index import ADD

_LEAST_SCORE, _MOST_CHANGES = 0.05, 100


def main(source: str, train_until: str, calibrate_until: str) -> None:
    _, parts = periods(source, train_until, calibrate_until)
    # An item is a change without its subject: (op, relation, object).
    seen, together, by_subject = Counter(), defaultdict(Counter), defaultdict(set)
    live, last_unit, found = set(), None, []
    for labels in parts:
        rows = []
        for own, unit in zip(labels.batch.events.tolist(), labels.units.tolist(), strict=True):
            event, op, subject, relation, object, *_ = own
            if unit != last_unit:
                for items in (one for one in by_subject.values() if len(one) <= _MOST_CHANGES):
                    seen.update(items)
                    for item in items:
                        together[item].update(items - {item})
                by_subject.clear()
            item, last_unit = (op, relation, object), unit
            by_subject[subject].add(item)
            (live.add if op == ADD else live.discard)((subject, relation, object))
            for (its_op, *rest), count in together[item].items() if found else ():
                score, fact = count / (seen[item] + 1), (subject, *rest)
                if score >= _LEAST_SCORE and (fact in live) != (its_op == ADD):
                    rows.append((event, its_op, *fact, 1, score))
        found.append(np.array(rows, CHANGE))
    threshold = best_threshold(found[1], parts[1])
    for name, period in (("calibration", 1), ("streamed", 2)):
        print(
            f"{name}, at {threshold:.2f}:", shown(quality(found[period], parts[period], threshold))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
