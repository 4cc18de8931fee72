"""Posteriors that are normal on their working scale."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats, quietly
from allocator.stats.distributions import Distribution


@dataclass(frozen=True)
class _Gaussian(Distribution):
    location: Floats
    scale: Floats

    def bell(self) -> tuple[Floats, Floats, Floats]:
        return self.location, 7 * self.scale, 7 * self.scale

    def log_height(self, offset: Floats) -> Floats:
        return -0.5 * (offset / self.scale) ** 2


@dataclass(frozen=True)
class Normal(_Gaussian):
    family = "normal"

    @property
    def mean(self) -> Floats:
        return self.location

    @property
    def sd(self) -> Floats:
        return self.scale

    @quietly
    def pdf(self, x: Floats) -> Floats:
        density: Floats = np.exp(self.log_height(x - self.location)) / (self.scale * np.sqrt(2 * np.pi))
        return density

    def cdf(self, x: Floats) -> Floats:
        return special.ndtr((x - self.location) / self.scale)

    def ppf(self, q: Floats) -> Floats:
        return self.location + self.scale * special.ndtri(q)

    def shortfall(self, x: Floats) -> Floats:
        return (x - self.location) * self.cdf(x) + self.scale**2 * self.pdf(x)

    def stretch(self, point: Floats) -> Floats:
        return np.ones_like(point)


@dataclass(frozen=True)
class LogNormal(_Gaussian):
    family = "lognormal"

    @property
    def log(self) -> Normal:
        return Normal(self.location, self.scale)

    @property
    def mean(self) -> Floats:
        return np.exp(self.location + self.scale**2 / 2)

    @property
    def sd(self) -> Floats:
        return self.mean * np.sqrt(np.expm1(self.scale**2))

    @quietly
    def pdf(self, x: Floats) -> Floats:
        return np.where(x > 0, self.log.pdf(np.log(x)) / x, 0.0)

    @quietly
    def cdf(self, x: Floats) -> Floats:
        return self.log.cdf(np.log(np.maximum(x, 0)))

    def ppf(self, q: Floats) -> Floats:
        return np.exp(self.log.ppf(q))

    def shortfall(self, x: Floats) -> Floats:
        return x * self.cdf(x) - self.mean * LogNormal(self.location + self.scale**2, self.scale).cdf(x)

    def stretch(self, point: Floats) -> Floats:
        return np.exp(point)
