"""A linear structural equation model, fitted by maximum likelihood to the covariances of its columns.

It is stated in RAM form. With the arrows' coefficients in A and the residuals' covariances in S, the
variables' covariance is (I − A)⁻¹ S (I − A)⁻ᵀ. scipy minimises, and statsmodels differentiates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from statsmodels.tools.numdiff import approx_fprime

from allocator.model.errors import Invalid
from allocator.stats.arrays import Floats

Place = tuple[int, int]
CONVERGED = 1e-6  # the largest slope of the discrepancy, for columns of unit variance


@dataclass(frozen=True)
class Structure:
    """Variables are positions in `names`: the columns, and then the latent ones."""

    names: list[str]
    columns: int
    arrows: list[Place]  # target and source, where the coefficient is free
    markers: list[Place]  # where it is 1, which gives a latent variable its unit
    covariances: list[Place]  # of residuals, variances included

    @property
    def size(self) -> int:
        return len(self.arrows) + len(self.covariances)

    @cached_property
    def moments(self) -> tuple[np.ndarray, ...]:
        """The places of the columns' distinct covariances."""
        return np.tril_indices(self.columns)

    def matrices(self, parameters: Floats) -> tuple[Floats, Floats]:
        a, s = np.zeros((2, len(self.names), len(self.names)))
        for place, value in zip(
            self.markers + self.arrows, [1] * len(self.markers) + [*parameters], strict=False
        ):
            a[place] = value
        for (i, j), value in zip(self.covariances, parameters[len(self.arrows) :], strict=True):
            s[i, j] = s[j, i] = value
        return a, s

    def implied(self, parameters: Floats) -> tuple[Floats, Floats]:
        """The columns' covariance, and its derivatives [parameter, column, column]."""
        a, s = self.matrices(parameters)
        reach = np.linalg.inv(np.eye(len(a)) - a)
        seen = reach[: self.columns]
        with_all = seen @ s @ reach.T
        halves = [np.outer(seen[:, i], with_all[:, j]) for i, j in self.arrows]
        halves += [np.outer(seen[:, i], seen[:, j]) / (1 + (i == j)) for i, j in self.covariances]
        return with_all[:, : self.columns], np.array([one + one.T for one in halves])

    def require_identified(self, parameters: Floats, cause: str) -> None:
        """It is, if no change of the parameters leaves the covariances as they are."""
        slopes = self.implied(parameters)[1][:, self.moments[0], self.moments[1]]
        loose = np.abs(linalg.null_space(slopes.T, rcond=1e-7)).max(axis=1, initial=0) > 1e-4
        if loose.any():
            names = self.names
            every = [f"{names[j]} -> {names[i]}" for i, j in self.arrows] + [
                f"the variance of {names[i]}" if i == j else f"{names[i]} <-> {names[j]}"
                for i, j in self.covariances
            ]
            named = ", ".join(dict.fromkeys(name for name, free in zip(every, loose, strict=True) if free))
            raise Invalid(f"--graph is not identified: {cause.format(named)}")


class Fit(NamedTuple):
    structure: Structure
    parameters: Floats
    covariance: Floats  # the sample's
    joint_error: Floats  # the covariance of the parameters, followed by the sample's distinct covariances
    discrepancy: float  # times the number of subjects, this is the likelihood-ratio statistic
    expected_discrepancy: float  # what chance alone would make it

    @property
    def df(self) -> int:
        return len(self.structure.moments[0]) - self.structure.size

    def delta(self, function: Callable[[Floats, Floats], Floats]) -> tuple[Floats, Floats]:
        """The values of a function of the parameters and the sample's covariance, and their gradients."""
        size, places = self.structure.size, self.structure.moments

        def of_all(given: Floats) -> Floats:
            covariance = np.zeros_like(self.covariance)
            covariance[places] = covariance[places[::-1]] = given[size:]
            return function(given[:size], covariance)

        point = np.concatenate([self.parameters, self.covariance[places]])
        return of_all(point), approx_fprime(point, of_all, centered=True).reshape(-1, len(point))


def fit(structure: Structure, covariance: Floats, moments_error: Floats) -> Fit:
    """`moments_error` is the covariance of the sample's distinct covariances, which makes errors robust."""
    generic = np.random.default_rng(0).uniform(0.3, 0.7, structure.size)
    structure.require_identified(
        generic, "no data could settle {}. Remove an arrow, or give each latent variable three indicators"
    )

    def discrepancy(parameters: Floats) -> float:
        implied = structure.implied(parameters)[0]
        if np.linalg.eigvalsh(implied)[0] <= 1e-12:
            return np.inf
        ratio = np.linalg.solve(implied, covariance)
        return float(np.trace(ratio) - np.linalg.slogdet(ratio)[1] - len(ratio))

    def weighted(parameters: Floats) -> tuple[Floats, Floats, Floats]:
        implied, slopes = structure.implied(parameters)
        inverse = np.linalg.inv(implied)
        return implied, slopes, inverse @ slopes @ inverse

    def gradient(parameters: Floats) -> Floats:
        implied, _, weights = weighted(parameters)
        return np.tensordot(weights, implied - covariance)

    def information(parameters: Floats) -> Floats:
        _, slopes, weights = weighted(parameters)
        return np.tensordot(weights, slopes, ((1, 2), (1, 2)))

    start = _start(structure, covariance)
    found = optimize.minimize(
        discrepancy,
        start,
        method="trust-exact",
        jac=gradient,
        hess=information,
        options={"gtol": 1e-9, "maxiter": 300},
    ).x
    structure.require_identified(found, "its nodes are too weakly related in these data to settle {}")
    if np.abs(gradient(found)).max() > CONVERGED:
        raise Invalid(
            "--graph has no best fit to these data; a latent variable's indicators may share too little"
        )

    # The sandwich: how far the parameters move with each covariance, times how uncertain those are.
    rows, columns = structure.moments
    twice = np.where(rows == columns, 1, 2)
    implied, _, weights = weighted(found)
    pull = weights[:, rows, columns] * twice
    moves = np.linalg.solve(approx_fprime(found, gradient, centered=True), pull)
    both = np.vstack([moves, np.eye(len(rows))])
    # Satorra and Bentler's scale: the part of the covariances' error that no parameter can absorb.
    inverse = np.linalg.inv(implied)
    pairs = sum(
        inverse[np.ix_(rows, i)] * inverse[np.ix_(columns, j)] for i, j in ((rows, columns), (columns, rows))
    )
    unabsorbed = pairs * np.outer(twice, twice) / 2 - pull.T @ np.linalg.solve(information(found), pull)
    expected = float((unabsorbed * moments_error).sum() / 2)
    return Fit(
        structure, found, covariance, both @ moments_error @ both.T, max(discrepancy(found), 0), expected
    )


def _start(structure: Structure, covariance: Floats) -> Floats:
    """Least squares, with each latent variable taken as a part of its first indicator.

    Without latent variables or correlated residuals, this is already the best fit.
    """
    stand_in = np.arange(len(structure.names))
    for _ in structure.markers:  # an indicator may itself be latent
        for indicator, latent in structure.markers:
            stand_in[latent] = stand_in[indicator]
    guess = covariance[np.ix_(stand_in, stand_in)]
    is_latent = np.arange(len(guess)) >= structure.columns
    a, left = np.zeros_like(guess), np.ones(len(guess))
    for target in range(len(guess)):
        if sources := [j for i, j in structure.arrows if i == target]:
            a[target, sources] = np.linalg.lstsq(guess[np.ix_(sources, sources)], guess[sources, target])[0]
            left[target] = max(1 - a[target] @ guess[target], 1e-6)
    left[is_latent] = left[[i for i, _ in structure.markers]] = 0.5
    is_root = [
        not is_latent[at] and all(i != at for i, _ in structure.arrows + structure.markers)
        for at in range(len(a))
    ]
    residuals = [left[i] if i == j else guess[i, j] * is_root[i] for i, j in structure.covariances]
    return np.array([*(a[place] for place in structure.arrows), *residuals])
