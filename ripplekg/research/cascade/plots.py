"""The results as the plots of the CascadeKG paper, one picture for each kind of candidates."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from ripplekg.research.cascade.measures import ALPHAS, EQUATION_5, METHODS
from ripplekg.research.cascade.runs import Result

_PANELS_A_ROW = 4


def plot_results(results: Sequence[Result], out: Path) -> None:
    for kind in dict.fromkeys(one.configuration.candidates for one in results):
        own = [one for one in results if one.configuration.candidates == kind]
        rows = -(-len(own) // _PANELS_A_ROW)
        figure = Figure(figsize=(12, 4 + 2.1 * rows), layout="constrained")
        halves = figure.add_gridspec(2, height_ratios=[0.4 + 2.1 * rows, 3.6])
        above, below = (figure.add_subfigure(halves[place]) for place in range(2))
        _sizes_by_method(above, own, rows)
        validity, scorers = below.subplots(1, 2)
        _validity(validity, own)
        _sizes_by_scorer(scorers, own)
        figure.savefig(out / f"{kind}.png", dpi=75)


def _sizes_by_method(figure: SubFigure, results: Sequence[Result], rows: int) -> None:
    """Plot set sizes by calibration method: Figures 4 and 7."""
    width = 0.08 / len(METHODS)
    for place, result in enumerate(results, 1):
        axes = figure.add_subplot(rows, _PANELS_A_ROW, place)
        for number, method in enumerate(METHODS):
            sets = [result.measures.at(method, alpha) for alpha in ALPHAS]
            places = np.array(ALPHAS) + (number - (len(METHODS) - 1) / 2) * width
            sizes = np.array([one.size for one in sets])
            failed = np.array([not one.valid for one in sets])
            axes.bar(places, sizes, width, color=_colour(number), label=method)
            label = "Coverage below 1 - alpha" if number == 0 else None
            axes.plot(places[failed], sizes[failed], "rx", label=label)
        axes.set(title=_title(result), xticks=ALPHAS, xlabel="alpha")
        axes.set_ylabel("Set size" if place % _PANELS_A_ROW == 1 else "")
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)


def _validity(axes: Axes, results: Sequence[Result]) -> None:
    """Plot how often coverage is valid: Figure 5."""
    shares = [
        np.mean([one.measures.at(method, alpha).valid for one in results for alpha in ALPHAS])
        for method in METHODS
    ]
    bars = axes.bar(METHODS, shares, color=[_colour(number) for number in range(len(METHODS))])
    axes.bar_label(bars, fmt="%.2f")
    axes.set(title="Share of scorers and alphas with valid coverage", ylim=(0, 1.1))
    axes.tick_params(axis="x", labelsize=8)


def _sizes_by_scorer(axes: Axes, results: Sequence[Result]) -> None:
    """Plot set sizes by scorer: Figure 6."""
    for number, result in enumerate(results):
        sizes = [result.measures.at(EQUATION_5, alpha).size for alpha in ALPHAS]
        style = ".-" if number < 10 else ".--"  # there are ten colours
        axes.plot(ALPHAS, sizes, style, label=_title(result))
    axes.set(title=EQUATION_5, xticks=ALPHAS, xlabel="alpha", ylabel="Set size")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)


def _title(result: Result) -> str:
    return result.configuration.variant.replace("$", r"\$")  # or it would be read as mathematics


def _colour(method: int) -> str:
    return ("#bbbbbb", "#777777", "#66aadd", "#114488")[method]
