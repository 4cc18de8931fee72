"""A causal graph, fitted: its arrows, the variants' direct and indirect effects, and what would refute it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import networkx as nx
import numpy as np
from scipy import sparse, special

from allocator.model.errors import Invalid
from allocator.model.fitted import (
    Arrow,
    Estimate,
    FittedGraph,
    GraphFit,
    Independence,
    Mediation,
    ModelTest,
    PathEffect,
)
from allocator.model.status import Interval
from allocator.offline.files.table import Labels
from allocator.offline.modelling import sem
from allocator.offline.modelling.assumptions import FAILS_BELOW, too_skewed
from allocator.offline.modelling.covariates import Term, terms_of
from allocator.offline.modelling.graph import VARIANT, Graph
from allocator.offline.modelling.regression import REDUNDANT, UNITS_PER_TERM
from allocator.offline.modelling.subjects import Subjects
from allocator.offline.modelling.variables import Variable
from allocator.results.json_numbers import interval, number
from allocator.stats.arrays import Floats, quietly

MOST_COLUMNS = 40  # the errors take memory that grows with the fourth power of this
FEWEST_PER_COLUMN = 3  # units. A judgement: with fewer, the covariances are mostly noise
CELLS_AT_ONCE = 4_000_000


def fitted_graph(subjects: Subjects, graph: Graph, variables: dict[str, Variable]) -> FittedGraph:
    empty = np.zeros(len(subjects.variant), dtype=bool)
    lacking = []
    for name, variable in variables.items():
        if isinstance(variable, Labels) and graph.parents(name):
            raise Invalid(
                f"--graph has an arrow into {name!r}, which holds categories; an arrow needs numbers, or yes "
                "and no, at its head. --outcome compares categories"
            )
        if not isinstance(variable, Labels) and np.isnan(variable).any():
            empty |= np.isnan(variable)
            lacking.append(name)
    notes, uneven = subjects.left_out(empty, " or ".join(lacking))
    subjects = subjects.only(~empty)
    if (fewest := np.bincount(subjects.unit_variant, minlength=len(subjects.keys)).min()) < UNITS_PER_TERM:
        raise Invalid(
            f"--graph needs {UNITS_PER_TERM} {subjects.unit} with no empty cell in each variant, "
            f"and one has {fewest}"
        )
    model = _Model(subjects, graph, _terms(subjects, graph, variables, ~empty))
    effects, fit, independences = model.effects(), model.overall_fit(), model.independences()
    # A cause that the variant has moved takes a part of the variant's effect with it.
    moved = {one.between[1] for one in independences if one.contradicted and one.between[0] == VARIANT}
    arrows = model.arrows(unsafe=set(graph.nodes) if uneven else model.downstream | moved)
    caused = {one.variable: one.values for one in model.terms if graph.parents(one.variable)}
    warnings = uneven + model.impossible_variances() + model.unlike_slopes() + too_skewed(subjects, caused)
    if len(subjects.unit_variant) < UNITS_PER_TERM * len(model.terms):
        warnings.append(
            f"There are few {subjects.unit} for so large a graph, so its intervals may be too narrow."
        )
    return FittedGraph(
        len(subjects.variant),
        graph.nodes,
        list(graph.indicators),
        arrows,
        effects,
        independences,
        fit,
        notes,
        warnings,
    )


def _terms(subjects: Subjects, graph: Graph, variables: dict[str, Variable], kept: np.ndarray) -> list[Term]:
    terms = []
    for node in graph.observed:
        if node == VARIANT:
            own = [
                Term(node, key, 1.0 * (subjects.variant == at)) for at, key in enumerate(subjects.keys) if at
            ]
        elif isinstance(variable := variables[node], Labels):
            own = list(terms_of(subjects, node, Labels(variable.codes[kept], variable.names)))
        else:
            own = [Term(node, None, variable[kept])]
        if not own or subjects.units_with(own[0].values != np.median(own[0].values)).sum() < UNITS_PER_TERM:
            raise Invalid(
                f"--graph cannot use {node!r}: it is the same for nearly everyone, or its categories are rare"
            )
        terms += own
        if len(terms) > MOST_COLUMNS:
            raise Invalid(
                f"--graph takes {MOST_COLUMNS} columns at most, counting one for each variant or category"
            )
    if (units := len(subjects.unit_variant)) < FEWEST_PER_COLUMN * len(terms):
        raise Invalid(f"this --graph needs {FEWEST_PER_COLUMN * len(terms)} {subjects.unit}, and has {units}")
    return terms


@dataclass(frozen=True)
class _Model:
    """It is fitted to columns of unit variance, and its results are scaled back."""

    subjects: Subjects
    graph: Graph
    terms: list[Term]

    @cached_property
    def names(self) -> list[str]:
        return [one.variable for one in self.terms] + list(self.graph.indicators)

    def places(self, *nodes: str) -> list[int]:
        return [at for at, name in enumerate(self.names) if name in nodes]

    @cached_property
    def z(self) -> Floats:
        z = np.empty((len(self.subjects.variant), len(self.terms)))
        for at, term in enumerate(self.terms):
            z[:, at] = (term.values - term.values.mean()) / self.scale[at]
        return z

    @cached_property
    def scale(self) -> Floats:
        """Of each variable. A latent one has the unit of its first indicator."""
        sds = [one.values.std() for one in self.terms]

        def of(node: str) -> float:
            own = self.graph.indicators.get(node)
            return of(own[0]) if own else float(sds[self.names.index(node)])

        return np.array([*sds, *map(of, self.graph.indicators)])

    @cached_property
    def structure(self) -> sem.Structure:
        graph, at = self.graph, self.names.index
        markers = [(at(own[0]), at(latent)) for latent, own in graph.indicators.items()]
        arrows = [(at(target), j) for source, target in graph.arrows for j in self.places(source)]
        covariances = [(i, i) for i in range(len(self.names))]
        covariances += combinations(self.places(*graph.roots), 2)
        covariances += [(at(a), at(b)) for a, b in self.correlated if a not in graph.roots]
        free = [one for one in arrows if one not in markers]
        return sem.Structure(self.names, len(self.terms), free, markers, covariances)

    @cached_property
    def correlated(self) -> list[tuple[str, str]]:
        """As in lavaan, nodes without causes may go together: columns with columns, latent with latent."""
        graph = self.graph
        columns = [node for node in graph.roots if node != VARIANT]
        latent = [node for node in graph.indicators if not graph.parents(node)]
        pairs = [*graph.correlated, *combinations(columns, 2), *combinations(latent, 2)]
        return list(dict.fromkeys((min(pair), max(pair)) for pair in pairs))

    @cached_property
    def fit(self) -> sem.Fit:
        covariance = self.z.T @ self.z / len(self.z)
        for size, name in enumerate(self.names[: len(self.terms)], 1):
            if np.linalg.eigvalsh(covariance[:size, :size])[0] < REDUNDANT:
                raise Invalid(f"--graph is not identified: {name!r} follows exactly from the nodes before it")
        return sem.fit(self.structure, covariance, self._moments_error(covariance))

    def _moments_error(self, covariance: Floats) -> Floats:
        """From each unit's products of columns, a block of subjects at a time."""
        rows, columns = self.structure.moments
        n, cluster = len(self.z), self.subjects.cluster
        unit = np.arange(n) if cluster is None else cluster
        order, step = np.argsort(unit, kind="stable"), CELLS_AT_ONCE // len(rows)
        total, unfinished, last = np.zeros((len(rows), len(rows))), np.zeros(len(rows)), 0
        for start in range(0, n, step):
            block = order[start : start + step]
            z, own = self.z[block], unit[block] - last
            sums = sparse.csr_array((np.ones(len(z)), (own, np.arange(len(z))))) @ (
                z[:, rows] * z[:, columns] - covariance[rows, columns]
            )
            sums[0] += unfinished  # the last unit of a block may go on in the next
            total += sums[:-1].T @ sums[:-1]
            unfinished, last = sums[-1], unit[block[-1]]
        units = len(self.subjects.unit_variant)
        error: Floats = (total + np.outer(unfinished, unfinished)) * units / (units - 1) / n**2
        return error

    @cached_property
    def df(self) -> float:
        units = self.subjects.effective_units
        return float(units.sum() - len(units))

    def estimate(self, value: float, gradient: Floats) -> Estimate:
        return self.subjects.estimate(value, float(gradient @ self.fit.joint_error @ gradient), self.df)

    @cached_property
    def dag(self) -> "nx.DiGraph":
        """With a hidden node for each common cause that the graph leaves unnamed."""
        dag = nx.DiGraph(self.graph.arrows)
        dag.add_edges_from((pair, node) for pair in self.correlated for node in pair)
        dag.add_node(VARIANT)
        return dag

    @cached_property
    def downstream(self) -> set[str]:
        return set(nx.descendants(self.dag, VARIANT))

    def arrows(self, unsafe: set[str]) -> list[Arrow]:
        """Randomisation proves an arrow from the variant, if its head has no other cause that is `unsafe`."""
        graph, at, scale = self.graph, self.names.index, self.scale
        edges = [(j, at(target)) for source, target in graph.arrows for j in self.places(source)]
        pairs = [(at(a), at(b)) for a, b in self.correlated if a not in graph.roots]

        def coefficients(parameters: Floats, _: Floats) -> Floats:
            a, s = self.structure.matrices(parameters)
            slopes = [a[i, j] * scale[i] / scale[j] for j, i in edges]
            return np.array(slopes + [s[i, j] * scale[i] * scale[j] for j, i in pairs])

        found = []
        for count, ((j, i), *figures) in enumerate(
            zip(edges + pairs, *self.fit.delta(coefficients), strict=True)
        ):
            source, target = self.names[j], self.names[i]
            kind: Literal["effect", "loading", "covariance"] = (
                "effect" if count < len(edges) else "covariance"
            )
            if kind == "effect" and target in graph.indicators.get(source, ()):
                kind = "loading"
            # The estimate of an arrow into a latent or correlated node leans on the rest of the graph.
            borrows = target in graph.indicators or (
                self.fit.df and any(target in x for x in graph.correlated)
            )
            proven = source == VARIANT and not borrows and not unsafe & {*graph.parents(target)}
            level = self.terms[j].level if j < len(self.terms) else None
            basis: Literal["randomised", "assumed"] = "randomised" if proven else "assumed"
            found.append(Arrow(source, target, level, kind, basis, self.estimate(*figures)))
        return found

    def effects(self) -> list[PathEffect]:
        indicators = {one for own in self.graph.indicators.values() for one in own}
        outcomes = [node for node in self.graph.nodes if node in self.downstream - indicators]
        return [one for outcome in outcomes for one in self._effects_on(outcome)]

    def _effects_on(self, outcome: str) -> list[PathEffect]:
        i, variants = self.names.index(outcome), self.places(VARIANT)
        between = self.downstream & nx.ancestors(self.dag, outcome)
        mediators = [node for node in self.graph.nodes if node in between]
        is_column, has_direct = i < len(self.terms), VARIANT in self.graph.parents(outcome)

        def parts(parameters: Floats, covariance: Floats) -> Floats:
            a = self.structure.matrices(parameters)[0]
            reach = np.linalg.inv(np.eye(len(a)) - a)
            total, direct = reach[i, variants], a[i, variants]
            measured = total
            if is_column:
                measured = np.linalg.solve(covariance[np.ix_(variants, variants)], covariance[variants, i])
            through = [reach[i, m] * reach[m, variants] for m in map(self.names.index, mediators)]
            every = np.array([total, direct, total - direct, measured, *through])
            scaled: Floats = (every * self.scale[i] / self.scale[variants]).T.ravel()
            return scaled

        values, gradients = self.fit.delta(parts)
        found = []
        for key, own, slopes in zip(
            self.subjects.keys[1:],
            np.split(values, len(variants)),
            np.split(gradients, len(variants)),
            strict=True,
        ):
            total, direct, indirect, measured, *through = map(self.estimate, own, slopes)
            # Without a direct arrow, the graph's own total would make every share 100% by assumption.
            whole = 0 if has_direct else 3
            shares = [
                Mediation(name, effect, *self._share(own[[at, whole]], slopes[[at, whole]]))
                if has_direct or is_column
                else Mediation(name, effect, None, None)
                for at, (name, effect) in enumerate(zip(mediators, through, strict=True), 4)
            ]
            optional = (
                direct if has_direct else None,
                indirect if mediators else None,
                measured if is_column else None,
            )
            found.append(PathEffect(key, outcome, total, *optional, shares))
        return found

    @quietly
    def _share(self, values: Floats, gradients: Floats) -> tuple[float | None, Interval | None]:
        """A part over the whole, with Fieller's interval. That has no ends if the whole may be zero."""
        t = special.stdtrit(self.df, self.subjects.alpha / 2)
        form = np.outer(values, values) - t**2 * gradients @ self.fit.joint_error @ gradients.T
        if form[1, 1] <= 0:
            return None, None
        half = np.sqrt(max(form[0, 1] ** 2 - form[0, 0] * form[1, 1], 0))
        return number(values[0] / values[1]), interval((form[0, 1] + np.array([-half, half])) / form[1, 1])

    def independences(self) -> list[Independence]:
        """One for each two columns that other columns separate, as in Shipley's test of d-separation."""
        graph, found = self.graph, []
        observed = set(graph.observed)
        for first, second in combinations(sorted(graph.observed, key=lambda node: node != VARIANT), 2):
            given = set(graph.parents(second))
            if first in given:
                continue
            if not (given <= observed and nx.is_d_separator(self.dag, first, second, given)):
                given = nx.find_minimal_d_separator(self.dag, first, second, restricted=observed)
            if given is not None:
                names = [node for node in graph.nodes if node in given]
                found.append(Independence((first, second), names, self._unrelated(first, second, names)))
        for one, p_value in zip(
            found, self.subjects.corrected([one.test.p_value for one in found]), strict=True
        ):
            one.corrected_p_value, one.contradicted = (
                p_value,
                p_value is not None and p_value < self.subjects.alpha,
            )
        return found

    def _unrelated(self, first: str, second: str, given: list[str]) -> ModelTest:
        tested = self.places(first)
        return self._f_test(self.places(second), self.z[:, tested + self.places(*given)], len(tested))

    def _f_test(self, targets: list[int], x: Floats, tested: int) -> ModelTest:
        """Whether the first columns of `x` add to a regression of any of the targets, by Bonferroni."""
        x = np.column_stack([x, np.ones(len(x))])
        if np.linalg.eigvalsh(x.T @ x / len(x))[0] < REDUNDANT:  # as where only one variant has the mediator
            return ModelTest("Robust F", None, [], None)
        each = []
        for fit in (self.subjects.least_squares(self.z[:, at], x) for at in targets):
            if np.linalg.matrix_rank(fit.cov_params()[:tested, :tested]) < tested:  # variants without events
                return ModelTest("Robust F", None, [], None)
            each.append(fit.f_test(np.eye(x.shape[1])[:tested]).fvalue)
        p_value = min(special.fdtrc(tested, self.df, max(each)) * len(each), 1)
        return ModelTest("Robust F", number(max(each)), [tested, self.df], number(p_value))

    def unlike_slopes(self) -> list[str]:
        """The split into direct and indirect takes a mediator to be worth the same in every variant."""
        graph, variants, p_values = self.graph, self.places(VARIANT), {}
        for mediator, target in graph.arrows:
            parents = graph.parents(target)
            if mediator in self.downstream and not {target, *parents} & {*graph.indicators}:
                products = self.z[:, variants] * self.z[:, self.places(mediator)]
                x = np.column_stack([products, self.z[:, self.places(VARIANT, *parents)]])
                p_values[mediator, target] = self._f_test(self.places(target), x, len(variants)).p_value
        return [
            f"The arrow {mediator} -> {target} is not equally steep in all variants, as the graph "
            f"takes it to be. What comes through {mediator} is an average, and differs by variant."
            for (mediator, target), p_value in zip(
                p_values, self.subjects.corrected([*p_values.values()]), strict=True
            )
            if p_value is not None and p_value < FAILS_BELOW
        ]

    def overall_fit(self) -> GraphFit | None:
        fit, n = self.fit, len(self.z)
        if not fit.df:
            return None
        scaled = fit.discrepancy * fit.df / fit.expected_discrepancy
        test = ModelTest("Satorra-Bentler", number(scaled), [fit.df], float(special.chdtrc(fit.df, scaled)))
        rmsea = (max(fit.discrepancy - fit.expected_discrepancy, 0) / fit.df) ** 0.5
        return GraphFit(n * fit.discrepancy, test, rmsea)

    def impossible_variances(self) -> list[str]:
        variances = self.structure.matrices(self.fit.parameters)[1].diagonal()
        return [
            f"The best fit gives {self.names[at]} a negative variance, "
            "so the graph is wrong or the data too few."
            for at in np.flatnonzero(variances < 0)
        ]
