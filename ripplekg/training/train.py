"""Making a model: fit, export, calibrate against the one in service, publish."""

import shutil
from pathlib import Path

from msgspec.structs import replace

from ripplekg.calibration.forecast import calibrate_forecast
from ripplekg.calibration.thresholds import calibrate
from ripplekg.inference.cascade.scorers import scorer_entry, serves_pack
from ripplekg.inference.forecast.forecaster import Forecaster
from ripplekg.inference.labels.labels import label_by_rules
from ripplekg.inference.labels.rules import RulePack
from ripplekg.inference.labels.truth import NO_LABELS
from ripplekg.inference.models.exact import as_exact
from ripplekg.inference.models.model import (
    FORECAST_FILES,
    Calibration,
    ForecastPromise,
    ModelSpec,
    calibration_in,
    load_engine,
    save,
    spec_in,
)
from ripplekg.inference.models.promise import landmarks_of
from ripplekg.messages import Guarantee
from ripplekg.progress import progress_bar, say, warn
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.times import format_time, parse_duration
from ripplekg.training.cascade.fit import fit_cascades
from ripplekg.training.material import Material

GUIDE_CASCADES = 500

_CASCADE_FILES = ("model.json", "taus.*", "student.*", "scorer/**/*", "text.onnx", "tokenizer.json")


def train_model(
    material: Material, settings: Settings, registry: Registry, incumbent: str | None = None
) -> str:
    """Returns the new model's version. It is in the registry, but not yet chosen.

    With an incumbent, training goes on from it, and it keeps its place in each part (cascades,
    forecasts) where the new model does worse on the held-out events.
    """
    previous = registry.verified(incumbent) if incumbent else None
    with registry.draft() as folder:
        fit_cascades(material, settings, folder, previous)
        rival = None if serves_pack(settings) else previous
        calibration = _best_cascades(material, settings, folder, rival)
        if settings.forecast:
            from ripplekg.training.forecast.fit import fit_forecaster

            earlier = previous if previous and calibration_in(previous).forecast else None
            fit_forecaster(material.graph, material.forecast_until, folder, settings, earlier)
            calibration.forecast = _best_forecasts(material, settings, folder, earlier)
        return _publish(registry, folder, calibration, material, settings)


def recalibrate(material: Material, settings: Settings, registry: Registry, version: str) -> str:
    """The same model with new thresholds, as a new version."""
    with registry.draft() as folder:
        previous = registry.verified(version)
        _take_over(previous, folder, (*_CASCADE_FILES, *FORECAST_FILES))
        calibration = _best_cascades(material, settings, folder, None)
        if calibration_in(previous).forecast:
            calibration.forecast = _best_forecasts(material, settings, folder, None)
        return _publish(registry, folder, calibration, material, settings)


def _best_cascades(
    material: Material, settings: Settings, folder: Path, previous: Path | None
) -> Calibration:
    rivals = [folder, previous] if previous else [folder]
    guide = material.fit.latest_cascades(GUIDE_CASCADES)
    with progress_bar("Calibrating"):
        engines = (load_engine(rival, material.graph, settings.provider) for rival in rivals)
        shares = len(rivals), material.delta_share
        new, *old = (calibrate(e, material.held_out, guide, settings, *shares) for e in engines)

    def shortfall(one: Calibration) -> tuple[bool, float]:
        return (False, one.mistakes) if one.guarantee.certified else (True, -one.f1)

    if previous and shortfall(old[0]) < shortfall(new):
        say("The model in service predicts cascades better, and stays, with new thresholds")
        _take_over(previous, folder, _CASCADE_FILES)
        return old[0]
    return new


def _best_forecasts(
    material: Material, settings: Settings, folder: Path, previous: Path | None
) -> ForecastPromise:
    rivals = [folder, previous] if previous else [folder]
    shared = replace(settings, delta=settings.delta / len(rivals))
    period = material.forecast_until, material.calibrate_until
    with progress_bar("Calibrating forecasts"):
        forecasters = (Forecaster(rival, material.graph, settings.provider) for rival in rivals)
        tried = [calibrate_forecast(one, material.graph, *period, shared) for one in forecasters]
    best = min(tried, key=lambda t: (False, t.mean_size) if t.certified else (True, -t.coverage))
    if previous and best is not tried[0]:
        say("The model in service forecasts better, and stays, with a new threshold")
        _take_over(previous, folder, FORECAST_FILES)
    return ForecastPromise(
        best.threshold,
        Guarantee(settings.forecast_alpha, settings.delta, best.certified),
        best.reason,
        best.label_count,
        round(best.coverage, 6),
        round(best.mean_size, 6),
        parse_duration(settings.forecast_horizon),
        material.forecast_until,
    )


def _take_over(source: Path, folder: Path, patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        for path in filter(Path.is_file, list(folder.glob(pattern))):
            path.unlink()
        for path in filter(Path.is_file, source.glob(pattern)):
            copy = folder / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def _publish(
    registry: Registry,
    folder: Path,
    calibration: Calibration,
    material: Material,
    settings: Settings,
) -> str:
    calibration.until, calibration.entities = material.calibrate_until, len(material.graph.entities)
    time, lifetimes = material.calibrate_until - 1, spec_in(folder).lifetimes
    calibration.landmarks = landmarks_of(material.graph, time, lifetimes)
    calibration.rules = material.pack.digest if material.pack else None
    spec, pack = spec_in(folder), material.pack
    if (
        pack
        and scorer_entry(spec.scorer).runs_pack
        and {*spec.patterns, *spec.rules} == {*pack.patterns}
    ):
        calibration.contradicted = _is_contradicted(pack, spec, material)
        if not calibration.contradicted:
            calibration = as_exact(calibration, spec.hops, settings)
    if not calibration.exact:
        _warn_of_labels(material, spec, calibration)
    if calibration.forecast and calibration.forecast.reason:
        warn(f"forecasts are not certified: {calibration.forecast.reason}")
    save(folder, "calibration.json", calibration)
    return registry.publish(folder)


def _is_contradicted(pack: RulePack, spec: ModelSpec, material: Material) -> bool:
    """Whether any held-out event has another label than the pack would give it."""
    said = material.held_out
    own = label_by_rules(
        material.graph, said.batch, pack, spec.hops, spec.lifetimes, is_served=True
    )
    differs = said.sizes != own.sizes
    differs[own.changes["event"][~said.judge(own.changes)[0]]] = True
    return bool((differs & ~said.cut & ~own.cut).any())


def _warn_of_labels(material: Material, spec: ModelSpec, calibration: Calibration) -> None:
    if not len(material.fit.complete) + len(material.held_out.complete):
        warn(f"there are no labels, so no cascades: {NO_LABELS}")
    elif not material.fit.sizes.any() and not spec.patterns:
        until = format_time(material.train_until)
        warn(f"no event before {until} has a labelled cascade to learn from: see --train-until")
    elif calibration.reason:
        warn(f"recall is not certified: {calibration.reason}")
