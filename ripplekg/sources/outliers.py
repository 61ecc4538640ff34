"""Years that lie far before all others of a source, as mistyped ones do."""

from collections.abc import Mapping
from itertools import pairwise

_GAP = 200  # years
_FEW = 0.01


def first_plausible_year(counts: Mapping[int, int]) -> int:
    """Earlier years lack their century: they are under 100, and most are from 1900 on.

    `counts` has the number of events in each year. One between those two shows that the source
    does reach far back.
    """
    short = sum(count for year, count in counts.items() if year < 100)
    modern = sum(count for year, count in counts.items() if year >= 1900)
    return 100 if short <= modern and short + modern == sum(counts.values()) else 1


def first_usual_year(counts: Mapping[int, int]) -> int:
    """Earlier years have few events, and centuries without any follow them."""
    years, total = sorted(counts), sum(counts.values())
    first, before = years[0], 0
    for year, following in pairwise(years):
        before += counts[year]
        if before > max(1, _FEW * total) or 2 * before >= total:
            break
        if following - year > _GAP:
            first = following
    return first
