"""Covariates as the terms of a regression, their balance, and the one number that CUPED takes from them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from allocator.model.fitted import CovariateBalance
from allocator.offline.files.table import Labels
from allocator.offline.modelling.request import Request
from allocator.offline.modelling.subjects import Subjects
from allocator.offline.modelling.variables import CATEGORY, Variable
from allocator.results.json_numbers import number, plain
from allocator.stats.arrays import Floats, quietly

# Judgements. With fewer units than this in a variant, a term's coefficient is noise, or cannot be had at all.
FEWEST_WITH_TERM = 5
MOST_CATEGORIES = 30
EMPTY, OTHER = "(empty)", "(other)"


class Term(NamedTuple):
    variable: str
    level: str | None
    values: Floats


def levels_of(subjects: Subjects, labels: Labels) -> Labels:
    """With empty cells as a level, and the rare levels as one."""
    names = [*labels.names[:MOST_CATEGORIES], EMPTY]
    codes = np.where(
        labels.codes < 0, len(names) - 1, np.where(labels.codes < len(names) - 1, labels.codes, -1)
    )
    kept = [at for at in range(len(names)) if subjects.units_with(codes == at).min() >= FEWEST_WITH_TERM]
    place = np.full(len(names) + 1, len(kept))
    place[kept] = np.arange(len(kept))
    codes = place[codes]
    return Labels(codes, [names[at] for at in kept] + [OTHER] * bool((codes == len(kept)).any()))


def terms_of(subjects: Subjects, name: str, variable: Variable) -> Iterator[Term]:
    """An empty number becomes the mean, with a term that marks it, so that nobody is left out."""
    if isinstance(variable, Labels):
        codes, levels = levels_of(subjects, variable)
        every = (Term(name, level, (codes == at).astype(np.float64)) for at, level in enumerate(levels) if at)
    elif (empty := np.isnan(variable)).all():
        return
    else:
        filled = np.where(empty, variable[~empty].mean(), variable)
        every = (one for one in (Term(name, None, filled), Term(name, EMPTY, empty.astype(np.float64))))
    for term in every:
        if subjects.units_with(term.values != np.median(term.values)).min() >= FEWEST_WITH_TERM:
            yield term


def balances(subjects: Subjects, request: Request, variables: dict[str, Variable]) -> list[CovariateBalance]:
    """A category that one variant lacks is the surest sign of a moved covariate, so none is pooled here."""
    chosen = {name: variables[name] for name in request.covariate_names}
    among = sum(
        min(len(one.names), MOST_CATEGORIES) if isinstance(one, Labels) else 1 for one in chosen.values()
    )
    return [_balance(subjects, request, name, one, max(among, 1)) for name, one in chosen.items()]


@quietly
def _balance(
    subjects: Subjects, request: Request, name: str, variable: Variable, among: int
) -> CovariateBalance:
    def column(at: int) -> Floats:
        if isinstance(variable, Labels):
            return np.where(variable.codes < 0, np.nan, variable.codes == at)
        return variable

    def means_and_gap(values: Floats) -> tuple[Floats, float]:
        known = ~np.isnan(values)
        means = np.array([np.nansum(values[own]) / known[own].sum() for own in subjects.members])
        gaps = (means[1:] - means[0]) / (values[known].std() if known.any() else np.nan)
        return means, float(gaps[np.nan_to_num(np.abs(gaps)).argmax()])

    levels = variable.names[:MOST_CATEGORIES] if isinstance(variable, Labels) else []
    found = [subjects.balance(column(at), among) for at in range(len(levels) or 1)]
    gaps = [means_and_gap(column(at)) for at in range(len(found))]
    worst = min(range(len(found)), key=lambda at: (found[at].p_value.min(), -np.nan_to_num(abs(gaps[at][1]))))
    left_out: Literal["moved", "outcome", "redundant"] | None = None
    if found[worst].moved:
        left_out = "moved"
    elif request.metric(name.removesuffix(CATEGORY)):
        left_out = "outcome"
    elif next(terms_of(subjects, name, variable), None) is None:
        left_out = "redundant"
    empty = np.isnan(column(0))
    return CovariateBalance(
        name,
        levels[worst] if levels else None,
        plain(gaps[worst][0]),
        [int(empty[own].sum()) for own in subjects.members],
        number(gaps[worst][1]),
        min(float(found[worst].p_value.min()), 1),
        left_out,
    )
