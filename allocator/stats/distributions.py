"""Posteriors of a mean. One object holds all variants, which lie along the last axis of any argument."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from allocator.stats.arrays import Bools, Floats, quietly

# A density is negligible where it has fallen to about 3e-11 of its peak. That takes a normal tail this many
# standard deviations, and an exponential one this many of its scale.
NORMAL_REACH, EXPONENTIAL_REACH = 7, 24


@dataclass(frozen=True)
class Distribution(ABC):
    """Integrals run on a working scale (logit, log or plain), on which the density is a smooth bell."""

    family: ClassVar[str]

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def where(self, chosen: Bools, other: Self) -> Self:
        """This one for the chosen variants, and the other for the rest."""
        names = (field.name for field in fields(self))
        return type(self)(*(np.where(chosen, getattr(self, name), getattr(other, name)) for name in names))

    @property
    @abstractmethod
    def mean(self) -> Floats: ...

    @property
    @abstractmethod
    def sd(self) -> Floats: ...

    @abstractmethod
    def pdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def cdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def ppf(self, q: Floats) -> Floats: ...

    @abstractmethod
    def shortfall(self, x: Floats) -> Floats:
        """E max(x − X, 0)."""

    @abstractmethod
    def bell(self) -> tuple[Floats, Floats, Floats]:
        """On the working scale: the peak, and how far below and above it the density is negligible."""

    @abstractmethod
    def log_height(self, offset: Floats) -> Floats:
        """The log density on the working scale, up to a constant, at an offset from the peak."""

    @abstractmethod
    def stretch(self, point: Floats) -> Floats:
        """The metric's own units to one unit of the working scale, at a point on that scale."""


def _tail(shape: Floats) -> Floats:
    """The log of a gamma variable has a normal tail at a large shape, and else an exponential one."""
    return NORMAL_REACH / np.sqrt(shape) + EXPONENTIAL_REACH / shape


@dataclass(frozen=True)
class Beta(Distribution):
    family = "beta"
    alpha: Floats
    beta: Floats

    @property
    def mean(self) -> Floats:
        return self.alpha / (self.alpha + self.beta)

    @property
    def sd(self) -> Floats:
        size = self.alpha + self.beta
        return np.sqrt(self.mean * (self.beta / size) / (size + 1))

    @quietly
    def pdf(self, x: Floats) -> Floats:
        log = special.xlogy(self.alpha - 1, x) + special.xlog1py(self.beta - 1, -x)
        return np.where((x >= 0) & (x <= 1), np.exp(log - special.betaln(self.alpha, self.beta)), 0.0)

    def cdf(self, x: Floats) -> Floats:
        return np.asarray(special.betainc(self.alpha, self.beta, np.clip(x, 0, 1)), np.float64)

    def ppf(self, q: Floats) -> Floats:
        return np.asarray(special.betaincinv(self.alpha, self.beta, q), np.float64)

    def shortfall(self, x: Floats) -> Floats:
        return x * self.cdf(x) - self.mean * Beta(self.alpha + 1, self.beta).cdf(x)

    def bell(self) -> tuple[Floats, Floats, Floats]:
        body = NORMAL_REACH * np.sqrt(1 / self.alpha + 1 / self.beta)
        peak = np.log(self.alpha) - np.log(self.beta)
        return peak, body + EXPONENTIAL_REACH / self.alpha, body + EXPONENTIAL_REACH / self.beta

    def log_height(self, offset: Floats) -> Floats:
        logit = np.log(self.alpha) - np.log(self.beta) + offset
        height: Floats = self.alpha * special.log_expit(logit) + self.beta * special.log_expit(-logit)
        return height

    def stretch(self, point: Floats) -> Floats:
        return special.expit(point) * special.expit(-point)


@dataclass(frozen=True)
class Gamma(Distribution):
    family = "gamma"
    alpha: Floats
    beta: Floats  # the rate

    @property
    def mean(self) -> Floats:
        return self.alpha / self.beta

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.alpha) / self.beta

    @quietly
    def pdf(self, x: Floats) -> Floats:
        log = special.xlogy(self.alpha - 1, self.beta * x) - self.beta * x - special.gammaln(self.alpha)
        return np.where(x >= 0, self.beta * np.exp(log), 0.0)

    def cdf(self, x: Floats) -> Floats:
        return special.gammainc(self.alpha, self.beta * np.maximum(x, 0))

    def ppf(self, q: Floats) -> Floats:
        return special.gammaincinv(self.alpha, q) / self.beta

    def shortfall(self, x: Floats) -> Floats:
        return x * self.cdf(x) - self.mean * Gamma(self.alpha + 1, self.beta).cdf(x)

    def bell(self) -> tuple[Floats, Floats, Floats]:
        return np.log(self.mean), _tail(self.alpha), np.log1p(_tail(self.alpha))

    def log_height(self, offset: Floats) -> Floats:
        return self.alpha * (offset - np.expm1(offset))

    def stretch(self, point: Floats) -> Floats:
        return np.exp(point)


@dataclass(frozen=True)
class _Gaussian(Distribution):
    location: Floats
    scale: Floats

    def bell(self) -> tuple[Floats, Floats, Floats]:
        return self.location, NORMAL_REACH * self.scale, NORMAL_REACH * self.scale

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
