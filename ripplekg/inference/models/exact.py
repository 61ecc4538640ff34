"""Exact models: a rule pack that is served as it is, with no training and no labels.

The pack defines the truth, so a set that no limit cut short is right on any graph, at any time.
"""

import shutil

from filelock import FileLock
from msgspec.structs import replace

from ripplekg.inference.labels.rules import RulePack
from ripplekg.inference.models.model import (
    FORECAST_FILES,
    Calibration,
    ModelSpec,
    calibration_in,
    save,
    spec_in,
)
from ripplekg.messages import Guarantee
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.times import FOREVER


def as_exact(calibration: Calibration, hops: int, settings: Settings) -> Calibration:
    """With the promise of an exact model. Its floors are those that the two alarms guard."""
    floors = round(1 - settings.alpha, 6), settings.sure_precision
    return replace(
        calibration,
        exact=True,
        thresholds=(0.5,) * hops,  # every score is 1
        guarantee=Guarantee(settings.alpha, settings.delta, True, *floors),
        reason="",
        floors=[],
        sure_threshold=1.0,
        sure_reason="",
    )


def runs_as_asked(
    spec: ModelSpec, calibration: Calibration, pack: RulePack, settings: Settings
) -> bool:
    """Whether a model runs this pack with these settings, and promises all that it can."""
    has = calibration.rules, spec.hops, spec.max_candidates, spec.lifetimes
    asked = pack.digest, settings.hops, settings.max_candidates, settings.lifetime_by_relation()
    is_exact = calibration == as_exact(calibration, spec.hops, settings)
    return has == asked and (is_exact or calibration.contradicted)


def publish_pack(
    registry: Registry, pack: RulePack, settings: Settings, earlier: str | None
) -> str:
    """Returns the version of the model for a pack. It keeps the `earlier` model's forecaster.

    Equal packs and settings give equal versions, so homes that share no folder still agree.
    """
    spec = ModelSpec(
        scorer=settings.scorer,
        hops=settings.hops,
        max_candidates=settings.max_candidates,
        lifetimes=settings.lifetime_by_relation(),
        train_until=-FOREVER,
    ).running(pack.patterns)
    calibration = Calibration(thresholds=(), guarantee=Guarantee(0, 0, False), rules=pack.digest)
    # Workers that share a home publish the same version at the same moment.
    with registry.draft() as folder, FileLock(registry.folder / ".pack.lock"):
        if earlier:
            source = registry.verified(earlier)
            old_spec, old = spec_in(source), calibration_in(source)
            if runs_as_asked(old_spec, old, pack, settings):
                return earlier
            if old.forecast and settings.forecast:
                for path in (path for pattern in FORECAST_FILES for path in source.glob(pattern)):
                    shutil.copyfile(path, folder / path.name)
                spec.relations, calibration.forecast = old_spec.relations, old.forecast
                calibration.until, calibration.entities = old.until, old.entities
                calibration.landmarks = old.landmarks
        save(folder, "model.json", spec)
        save(folder, "calibration.json", as_exact(calibration, spec.hops, settings))
        return registry.publish(folder)
