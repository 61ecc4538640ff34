"""The tables and plots of a continual evaluation."""

from itertools import pairwise
from pathlib import Path

from matplotlib.figure import Figure

from ripplekg.research.forecast.continual import FREQUENCY_BOUNDS, ContinualResult
from ripplekg.research.forecast.ranks import COLUMNS
from ripplekg.research.forecast.runs import show_table

_TABLES = {
    "All queries": {"current": "Current", "average": "Average", "ahead": "Ahead"},
    "Queries with an unseen entity": {"unseen_first": "First", "unseen_average": "Average"},
}


def show_results(results: dict[str, ContinualResult]) -> None:
    for title, fields in _TABLES.items():
        header = [h for name in fields.values() for h in (f"{name} {COLUMNS[0]}", *COLUMNS[1:])]
        rows = [
            [name, *(cell for field in fields for cell in getattr(result, field).cells())]
            for name, result in results.items()
        ]
        show_table(title, ["", *header], rows)


def plot_results(results: dict[str, ContinualResult], path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    forgetting, frequency = figure.subplots(1, 2)
    bands = [f"{low}-{high - 1}" for low, high in pairwise(FREQUENCY_BOUNDS[1:])]
    bands = ["0", *bands, f"{FREQUENCY_BOUNDS[-1]}+"]
    for number, (name, result) in enumerate(results.items()):
        style = ".-" if number < 10 else ".--"  # there are ten colours
        forgetting.plot(*zip(*result.forgetting, strict=True), style, label=name)
        shares = [band.mrr if band.queries else float("nan") for band in result.by_frequency]
        frequency.plot(bands, shares, style)
    forgetting.set(title="Forgetting", xlabel="Snapshot", ylabel="Mean MRR on all snapshots so far")
    frequency.set(title="By frequency", xlabel="Earlier events of the query's entity", ylabel="MRR")
    frequency.tick_params(axis="x", labelsize=8)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=80)
