"""`report.html`: one file, with its charts drawn as inline SVG."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

_WIDTH, _HEIGHT, _LEFT, _TOP = 560, 170, 48, 10


class _Axis(NamedTuple):
    low: float
    high: float
    start: float
    length: float

    def at(self, value: float) -> float:
        return round(self.start + self.length * (value - self.low) / (self.high - self.low), 1)

    @property
    def ticks(self) -> list[float]:
        return [self.low + (self.high - self.low) * step / 4 for step in range(5)]


def _across(low: float, high: float) -> _Axis:
    return _Axis(low, high, _LEFT, _WIDTH)


def _recall_axis(values: Sequence[float]) -> _Axis:
    return _Axis(min(math.floor(5 * min(values)) / 5, 0.8), 1, _TOP + _HEIGHT, -_HEIGHT)


def _size_bins(sizes: dict[str, int]) -> list[tuple[str, int]]:
    """Bins that double in width: 0, 1, 2-3, 4-7, and so on."""
    counts = [0] * (max(map(int, sizes)).bit_length() + 1)
    for size, count in sizes.items():
        counts[int(size).bit_length()] += count
    return [
        (str(bits) if bits < 2 else f"{2 ** (bits - 1)} to {2**bits - 1}", count)
        for bits, count in enumerate(counts)
    ]


def render_page(report: dict[str, Any]) -> str:
    """`report` is the content of `report.json`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ripplekg.replay", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["share"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    templates.filters["count_of"] = lambda value: f"{value:,}"
    return templates.get_template("report.html.jinja").render(
        report,
        across=_across,
        recall_axis=_recall_axis,
        size_bins=_size_bins(report["set_sizes"]),
    )
