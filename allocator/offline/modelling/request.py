"""Which models the user asked for, and the columns that those need."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from allocator.model.errors import Invalid
from allocator.offline.files.table import Labels, Table, folded
from allocator.offline.modelling.graph import VARIANT, Graph, parse_graph
from allocator.offline.modelling.variables import CATEGORY, Outcome, Variables, read_outcome, read_variable
from allocator.stats.arrays import Ints


@dataclass(frozen=True)
class Request:
    covariates: dict[str, tuple[str, ...]]  # by metric
    cluster: str | None
    joint: bool
    outcomes: list[Outcome]
    graph: Graph | None
    assumptions: bool
    metrics: list[str]

    @classmethod
    def of(
        cls,
        covariates: dict[str, tuple[str, ...]],
        variant: str,
        *,
        cluster: str | None,
        joint: bool,
        outcome: list[str],
        graph: str | None,
        assumptions: bool,
    ) -> Self:
        """`covariates` has every metric's key."""
        parsed = None if graph is None else parse_graph(graph, variant)
        given = {key: names for key, names in covariates.items() if names}
        request = cls(
            given, cluster, joint, [*map(Outcome.parse, outcome)], parsed, assumptions, [*covariates]
        )
        for latent in parsed.indicators if parsed else ():
            if request.metric(latent):
                raise Invalid(f"--graph: {latent!r} is a metric, so it cannot name a latent variable")
        return request

    def metric(self, name: str) -> str | None:
        return next((key for key in self.metrics if folded(key) == folded(name)), None)

    @property
    def covariate_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.covariates.values() for name in names))

    @property
    def variables(self) -> list[str]:
        """The columns that may hold numbers or categories. A graph's node that names a metric is that."""
        nodes: Iterable[str] = self.graph.observed if self.graph else ()
        return [*self.covariate_names, *(one for one in nodes if one != VARIANT and not self.metric(one))]

    @property
    def columns(self) -> list[str]:
        named = [name.removesuffix(CATEGORY) for name in self.variables]
        return named + [one.column for one in self.outcomes] + ([self.cluster] if self.cluster else [])

    def read(self, table: Table, rows: Ints, decimal: str | None) -> Variables:
        """`rows` are those that enrolled the subjects."""
        by_name = {name: read_variable(table, name, rows, decimal) for name in self.variables}
        alone = {key: by_name[names[0]] for key, names in self.covariates.items() if len(names) == 1}
        return Variables(
            by_name,
            {key: one for key, one in alone.items() if not isinstance(one, Labels) and not self.cluster},
            [read_outcome(table, one, rows, decimal) for one in self.outcomes],
            np.unique(table.ids(self.cluster)[rows], return_inverse=True)[1] if self.cluster else None,
            table.rows > len(rows),
        )

    @property
    def explains(self) -> bool:
        return bool(self.joint or self.outcomes or self.graph)

    @property
    def beyond_covariates(self) -> bool:
        return bool(self.cluster or self.explains or self.assumptions)
