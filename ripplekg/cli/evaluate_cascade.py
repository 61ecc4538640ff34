"""`ripplekg evaluate cascade`: the comparisons of the CascadeKG paper."""

from pathlib import Path

import click

from ripplekg.cli.options import FOLDER, with_settings
from ripplekg.cli.source_options import with_source
from ripplekg.cli.train import CALIBRATION_SETTINGS, LEARNING_SETTINGS, read_history, with_history
from ripplekg.settings import Settings
from ripplekg.sources.options import ReadOptions

_SETTINGS = (
    *("rules", "delta", "provider", "max_future"),
    *(
        name
        for name in LEARNING_SETTINGS
        if name not in (*CALIBRATION_SETTINGS, "scorer") and not name.startswith("forecast")
    ),
)


@click.command()
@with_settings(*_SETTINGS)
@with_source
@with_history
@click.option(
    "--out",
    required=True,
    type=FOLDER,
    help="Folder for the results. Those that it already holds are not run again.",
)
@click.option(
    "--variant",
    "names",
    multiple=True,
    metavar="SCORER[,SETTING=VALUE]...",
    help="What to run, as `distmult`, `taus,fusion=film` or `taus,label_noise=0.1`; may be"
    " repeated.  [default: patterns, taus with each fusion, and the baselines]",
)
@click.option(
    "--candidates",
    multiple=True,
    type=click.Choice(["proposer", "all-pairs"]),
    help="Score the proposer's candidates, or all pairs in the event's subgraph.  [default: both]",
)
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="CASCADES",
    help="Calibrate and test on random events, with this many cascades each.  [default: all]",
)
@click.option(
    "--validate",
    is_flag=True,
    help="Calibrate on one half of the calibration events and score the other, not the test.",
)
def cascade(
    settings: Settings,
    source: str,
    read_options: ReadOptions,
    feedback: str | None,
    train_until: int | None,
    calibrate_until: int | None,
    out: Path,
    names: tuple[str, ...],
    candidates: tuple[str, ...],
    sample: int | None,
    validate: bool,
) -> None:
    """Compare scorers, and ways to calibrate them, by the coverage and size of their sets."""
    from msgspec.structs import replace

    from ripplekg.inference.labels.truth import Truth
    from ripplekg.research.cascade.benchmark import protocol_of
    from ripplekg.research.cascade.plots import plot_results
    from ripplekg.research.cascade.runs import run_variants
    from ripplekg.research.cascade.tables import tables_of, write_markdown
    from ripplekg.research.cascade.variants import variants_of
    from ripplekg.research.forecast.runs import show_table

    settings = replace(settings, forecast=False, audit_only=False)
    variants, truth = variants_of(names, candidates, settings, _SETTINGS), Truth(settings)
    bounds = train_until, calibrate_until
    entries, split = read_history(
        settings, truth, source, read_options, feedback, bounds, trains=False
    )
    protocol = protocol_of(entries, split, truth, validate, sample)
    results = run_variants(entries, truth, protocol, settings, variants, _SETTINGS, out)
    tables = tables_of(results)
    write_markdown(tables, out / "tables.md")
    plot_results(results, out)
    for table in tables:
        show_table(*table)
    click.echo(f"The tables, plots and results are in {out}")
