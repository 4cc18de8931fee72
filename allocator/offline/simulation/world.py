"""What is true in a simulation: who arrives, and what they do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from allocator.counts.moments import Moments
from allocator.stats.arrays import Floats, Ints

DAY = 86_400

# From the subjects of each cell, and the mean that they should have, to what they did.
DrawOutcomes = Callable[[np.random.Generator, Ints, Floats], Moments]


def conversions(rng: np.random.Generator, subjects: Ints, rate: Floats) -> Moments:
    return Moments.of_rates(subjects.astype(float), rng.binomial(subjects, rate).astype(float))


@dataclass(frozen=True)
class World:
    """Traffic is steady. Drift multiplies every variant's mean alike, so lifts stay as they are."""

    means: Floats  # [variant], [segment, variant] or [run, segment, variant]
    daily_subjects: int = 10_000
    days: float = 14
    drift: float = 0  # the relative change of the base rate from start to end
    drift_shape: Literal["linear", "step"] = "linear"
    delayed: float = 0  # the share of conversions that come late; for conversions only
    delay: float = 2 * DAY  # their mean: exponential, and cut off at the window
    mix: tuple[float, ...] = (1.0,)  # each segment's share of subjects
    outcome: DrawOutcomes = conversions

    @property
    def subjects(self) -> int:
        return round(self.daily_subjects * self.days)

    def means_at(self, time: float) -> Floats:
        progress = time / (self.days * DAY)
        return self.means * (1 + self.drift * (progress if self.drift_shape == "linear" else progress >= 0.5))
