"""The order in which examples are trained on."""

from typing import Literal, NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.training.forecast.past import Past, QueryExamples


class Weighting(NamedTuple):
    """Weighted frequency sampling, Equation 4 of the incremental-TKG paper."""

    share: float = 0.2  # alpha: of the draws, those that favour rare entities
    combine: Literal["mean", "max"] = "mean"

    def chances(self, past: Past, until: int, examples: QueryExamples) -> Array:
        """Each example's chance of being drawn, which is higher where its entities are rare.

        An entity's frequency is the number of events before `until` that name it.
        """
        seen = past.facts[: np.searchsorted(past.times, until)]
        frequency = np.bincount(np.concatenate((seen["subject"], seen["object"])))
        rarities = 1 / frequency[np.stack((examples.queries["entity"], examples.answers))]
        rarity = rarities.mean(0) if self.combine == "mean" else rarities.max(0)
        return np.asarray(self.share * rarity / rarity.sum() + (1 - self.share) / len(rarity))


def draw(chances: Array, count: int, generator: np.random.Generator) -> Array:
    """`count` places, shuffled, each as often as its chance says to within one.

    Systematic sampling: with equal chances it is whole epochs, as independent draws are not.
    """
    bounds = np.cumsum(chances)
    marks = (generator.random() + np.arange(count)) / count * bounds[-1]
    return generator.permutation(np.searchsorted(bounds, marks).clip(max=len(chances) - 1))
