"""The results as the tables of the CascadeKG paper."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ripplekg.research.cascade.measures import ALPHAS, EQUATION_5, METHODS, OURS, Sets
from ripplekg.research.cascade.runs import Result


class ResultTable(NamedTuple):
    """One table of results, as text."""

    title: str
    header: Sequence[str]
    rows: list[list[str]]


def tables_of(results: Sequence[Result]) -> list[ResultTable]:
    tables = [_scoring(results), _coverage(results), _variants(results), _timing(results)]
    return [table for table in tables if table.rows]


def write_markdown(tables: Sequence[ResultTable], path: Path) -> None:
    lines = []
    for title, header, rows in tables:
        lines += [f"## {title}", "", _line(header), "|---" * len(header) + "|"]
        lines += [*map(_line, rows), ""]
    path.write_text("\n".join(lines), encoding="utf-8")


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _scoring(results: Sequence[Result]) -> ResultTable:
    rows = []
    for one in results:
        ranking = one.measures.ranking
        shares = ranking.f1, ranking.accuracy, ranking.recall, ranking.mrr, ranking.auroc
        rows.append([*_names(one), *map(_share, shares)])
    header = ["Scorer", "Candidates", "F1", "Accuracy", "Recall", "MRR", "AUROC"]
    return ResultTable("Scoring (Table 1)", header, rows)


def _coverage(results: Sequence[Result]) -> ResultTable:
    rows = [
        [*_names(one), method, *(_cell(one.measures.at(method, alpha)) for alpha in ALPHAS)]
        for one in results
        for method in METHODS
    ]
    header = ["Scorer", "Candidates", "Calibration", *(f"alpha {alpha}" for alpha in ALPHAS)]
    title = "Set size / coverage (Tables 6 and 7); ✗ is below 1 - alpha, ? is not certified"
    return ResultTable(title, header, rows)


def _variants(results: Sequence[Result]) -> ResultTable:
    rows = []
    for one in results:
        ours = one.measures.at(OURS, ALPHAS[0])
        rows.append(
            [
                *_names(one),
                ", ".join(f"{threshold:g}" for threshold in ours.thresholds),
                _cell(ours),
                _share(ours.precision),
                f"{ours.mistakes:,}",
                _cell(one.measures.at(EQUATION_5, ALPHAS[0])),
                f"{one.training.cpu_seconds:.0f}",
                f"{one.measures.microseconds_an_event:,.0f}",
                f"{one.model_megabytes:.1f}",
            ]
        )
    header = [
        *("Scorer", "Candidates", "Thresholds", "Size / coverage", "Precision", "Mistakes"),
        *("By Equation 5", "Training, CPU s", "µs an event", "MB"),
    ]
    return ResultTable(f"Variants and their cost at alpha {ALPHAS[0]} (Table 8)", header, rows)


def _timing(results: Sequence[Result]) -> ResultTable:
    rows = [
        [
            timed.sets.method,
            str(timed.grid_points or ""),
            f"{timed.cpu_seconds:.2f}",
            _cell(timed.sets),
        ]
        for one in results
        for timed in one.measures.timings
    ]
    header = ["Calibration", "Grid points", "CPU s", "Size / coverage"]
    return ResultTable(f"Calibrating taus at alpha {ALPHAS[0]} (Table 9)", header, rows)


def _names(result: Result) -> tuple[str, str]:
    return result.configuration.variant, result.configuration.candidates


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _cell(sets: Sets) -> str:
    size = f"{sets.size:,.0f}" if sets.size >= 100 else f"{sets.size:.2f}"
    marks = " ✗" * (not sets.valid) + " ?" * (sets.certified is False)
    return f"{size} / {sets.coverage:.3f}{marks}"
