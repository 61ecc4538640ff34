"""What is compared: a scorer, with any settings changed, on one kind of candidates."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.inference.cascade import scorers
from ripplekg.inference.cascade.scorers import BASELINES, SCORERS, scorer_entry
from ripplekg.settings import Settings, load_settings
from ripplekg.training.cascade.fit import check_trainable

PROPOSER, ALL_PAIRS = "proposer", "all-pairs"

_FUSIONS = tuple(f"taus,fusion={name}" for name in ("gated", "film", "mlp"))
_USUAL = ("patterns", "taus", *_FUSIONS, *BASELINES)
# These decide the labels or the promise, which all variants must share.
_SHARED = ("rules", "hops", "lifetimes", "delta", "max_future", "scorer")
_NOISES = ("label_noise", "calibration_noise")
_Noise = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Variant(NamedTuple):
    """One scorer with its settings, its kind of candidates and the noise in its labels."""

    name: str
    candidates: str
    settings: Settings
    label_noise: float
    calibration_noise: float

    @property
    def proposer(self) -> scorers.Proposer:
        """All pairs if they were asked for, or else the scorer's own proposer or the patterns."""
        if self.candidates == ALL_PAIRS:
            return scorers.ALL_PAIRS
        own = scorer_entry(self.settings.scorer).proposer
        return scorers.PATTERNS if own is scorers.ALL_PAIRS else own


def variants_of(
    names: Sequence[str], candidates: Sequence[str], settings: Settings, learning: Sequence[str]
) -> list[Variant]:
    """Parse names of the form `SCORER[,SETTING=VALUE]...`, with settings from `learning`."""
    changeable = [name for name in learning if name not in _SHARED] + [*_NOISES]
    parsed = [_parse(name, settings, changeable) for name in dict.fromkeys(names or _USUAL)]
    variants = [
        one._replace(candidates=kind)
        for kind in dict.fromkeys(candidates or (PROPOSER, ALL_PAIRS))
        for one in parsed
        if kind == PROPOSER or not scorer_entry(one.settings.scorer).needs_patterns
    ]
    if not variants:
        unable = ", ".join(name for name, entry in SCORERS.items() if entry.needs_patterns)
        raise RippleError(f"{unable} cannot score all pairs: they need patterns")
    return variants


def _parse(name: str, settings: Settings, changeable: Sequence[str]) -> Variant:
    scorer, *pairs = (part.strip() for part in name.split(","))
    flags: dict[str, Any] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if key not in changeable or not value:
            raise RippleError(
                f"--variant {name!r} cannot have {pair!r}: it takes SETTING=VALUE for"
                f" {', '.join(changeable)}"
            )
        flags[key] = value
    try:
        noises = [msgspec.convert(flags.pop(key, 0), _Noise, strict=False) for key in _NOISES]
    except ValueError:
        raise RippleError(f"--variant {name!r}: noise is a share from 0 to below 1") from None
    given = load_settings(flags)
    own = replace(settings, scorer=scorer, **{key: getattr(given, key) for key in flags})
    check_trainable(own)
    return Variant(name, PROPOSER, own, *noises)
