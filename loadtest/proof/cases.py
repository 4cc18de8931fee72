"""The experiments that the error rates are measured on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from allocator.offline.simulation.world import World
from loadtest.proof import outcomes
from loadtest.proof.study import Case, experiment

BANDITS = ("epsilon_greedy", "thompson", "top_two")
TWO, FOUR = (1, 1), (1, 1, 1, 1)
VALUE = {"type": "value"}
COARSE = {"mde": 0.5}  # as a guardrail is tuned
SMALL = {"daily_subjects": 2000}
SEGMENTS: dict[str, Any] = {"mean": [[0.02], [0.05], [0.2]], "mix": (0.6, 0.3, 0.1), **SMALL}

TROUBLES: dict[str, dict[str, Any]] = {
    "rate doubles": {"drift": 1},
    "rate halves": {"drift": -0.5},
    "rate steps up by half": {"drift": 0.5, "drift_shape": "step"},
    "70% delayed": {"delayed": 0.7},
}
# The metric, the control's mean, and the rest of the world.
METRICS: dict[str, tuple[dict[str, Any], float, dict[str, Any]]] = {
    "count": ({"type": "count"}, 0.8, {"outcome": outcomes.visits, **SMALL}),
    "revenue": (VALUE, 0.05, {"outcome": outcomes.revenue(1.2), **SMALL}),
    "log-normal revenue": (
        VALUE | {"model": "lognormal"},
        0.05,
        {"outcome": outcomes.revenue(1.2, logs=True), **SMALL},
    ),
    "ratio": (
        {"type": "ratio", "numerator": "spent", "denominator": "orders"},
        30,
        {"outcome": outcomes.order_value, **SMALL},
    ),
    "CUPED, 40% missing": (VALUE, 10, {"outcome": outcomes.partly_known, **SMALL}),
}
OTHER_METRICS: dict[str, tuple[dict[str, Any], float, dict[str, Any]]] = {
    "very skewed revenue": (VALUE, 0.05, {"outcome": outcomes.revenue(2)}),
    "value around zero": (VALUE, 1, {"outcome": outcomes.around_zero, **SMALL}),
    "CUPED, correlation 0.7": (VALUE, 1, {"outcome": outcomes.correlated(0.7), **SMALL}),
    "CUPED on a rate": ({}, 0.05, {"outcome": outcomes.converts_again, **SMALL}),
}


def case(
    name: str,
    policy: str | dict[str, Any] = "fixed",
    weights: Sequence[float] = TWO,
    mean: float | list[float] | list[list[float]] | None = None,
    *,
    lift: float = 0,
    metric: str | None = None,
    analysis: dict[str, Any] | None = None,
    runs: int | None = None,
    **world: Any,
) -> Case:
    """Every variant after the control has the same lift. Several rows of means make segments."""
    fields, typical, usual = (METRICS | OTHER_METRICS)[metric] if metric else ({}, 0.05, {})
    means = np.array(mean or typical) * np.array([1] + [1 + lift] * (len(weights) - 1))
    tested = experiment(weights, policy, fields, len(world.get("mix", ())), **analysis or {})
    title = f"{tested.policy.type}, {len(weights)} variants: {', '.join(filter(None, [metric, name]))}"
    return Case(title, tested, World(means, **usual | world), runs or (2000 if policy == "fixed" else 200))


def null_cases() -> list[Case]:
    """Conversions, by everyone."""
    planned, one_side = {"planned_subjects": 100_000}, {"sides": 1}
    return [
        case("5%"),
        case("5%", weights=FOUR),
        case("5%, 140 million subjects", daily_subjects=10**7),
        *(case(name, **trouble) for name, trouble in TROUBLES.items()),
        *(
            case(f"{rate:.1%}, split {a}/{b}", weights=(a, b), mean=rate)
            for rate in (0.002, 0.05, 0.95)
            for a, b in ((50, 50), (99, 1), (1, 99))
            if (rate, a) != (0.05, 50)
        ),
        case("80%, split 90/10", weights=(90, 10), mean=0.8),
        *(
            case(f"{rate:.1%}, split 99/1, mde 0.5", weights=(99, 1), mean=rate, analysis=COARSE)
            for rate in (0.002, 0.05, 0.95)
        ),
        case("one-sided", analysis=one_side),
        case("one-sided, 140 million subjects", analysis=one_side, daily_subjects=10**7),
        case("one-sided, 0.2%, split 99/1", weights=(99, 1), mean=0.002, analysis=one_side),
        case("planned", analysis=planned, runs=4000),
        case("planned", weights=FOUR, analysis=planned),
        case("planned, one-sided", analysis=planned | one_side, runs=4000),
        case("planned, 0.2%, split 99/1", weights=(99, 1), mean=0.002, analysis=planned),
        *(case(name, policy, FOUR, **trouble) for policy in BANDITS for name, trouble in TROUBLES.items()),
        case("rate doubles", "thompson", drift=1),
        case("0.2%, rate doubles", "thompson", mean=0.002, drift=1),
        case("95%, falling to 76%", "thompson", mean=0.95, drift=-0.2),
        case("mde 0.5, rate doubles", "thompson", analysis=COARSE, drift=1),
        case("half-life 2 days, rate doubles", {"type": "thompson", "half_life": "P2D"}, drift=1),
    ]


def null_metric_cases() -> list[Case]:
    planned = {"planned_subjects": 20_000}
    return [
        *(case("mean doubles", metric=metric, drift=1) for metric in METRICS if "log" not in metric),
        *(case("", metric=metric, runs=1000) for metric in OTHER_METRICS),
        *(
            case("split 99/1", weights=(99, 1), metric=metric, runs=1000)
            for metric in (
                "count",
                "revenue",
                "very skewed revenue",
                "ratio",
                "CUPED, 40% missing",
                "CUPED on a rate",
            )
        ),
        *(
            case("split 90/10, mde 0.5", weights=(90, 10), metric=metric, analysis=COARSE, runs=1000)
            for metric in ("count", "revenue", "ratio")
        ),
        *(
            case("mde 0.5", metric=metric, analysis=COARSE, runs=1000)
            for metric in ("very skewed revenue", "ratio", "CUPED, 40% missing", "CUPED on a rate")
        ),
        case("planned", metric="revenue", analysis=planned),
        case("planned, split 90/10", weights=(90, 10), metric="revenue", analysis=planned),
        case("one-sided, split 10/90", weights=(10, 90), metric="revenue", analysis={"sides": 1}),
        *(
            case("mean doubles", policy, metric=metric, drift=1, runs=150)
            for metric in METRICS
            for policy in BANDITS
        ),
    ]


def null_segment_cases() -> list[Case]:
    """Segments differ in size and in their rates, but not in what the variants do."""
    world = SEGMENTS | {"drift": 1}
    return [
        case("3 segments, rates double", runs=500, **world),
        case("3 segments, rates double", "thompson", **world),
        case("by 3 segments, rates double", {"type": "thompson", "by": "segment"}, runs=150, **world),
    ]


def lifted_cases() -> list[Case]:
    found = [
        case("5%", lift=0.2),
        case("5%, lift of 100%", lift=1),
        case("0.2%, split 99/1", weights=(99, 1), mean=0.002, lift=0.2),
        case("75%, split 1/99", weights=(1, 99), mean=0.75, lift=0.2),
        case("90%, lift of 10%, split 1/99", weights=(1, 99), mean=0.9, lift=0.1),
        case("5%, lift of 200%, mde 1, split 99/1", weights=(99, 1), lift=2, analysis={"mde": 1}),
        case(
            "lift of 200%, mde 0.5, split 99/1",
            weights=(99, 1),
            metric="count",
            lift=2,
            analysis={"mde": 0.5},
        ),
        case("lift of 100%, mde 1", metric="very skewed revenue", lift=1, analysis={"mde": 1}),
        *(
            case(
                f"lift of {lift:.0%}, mde 0.5{split}",
                weights=weights,
                metric=metric,
                lift=lift,
                analysis=COARSE,
            )
            for metric in ("count", "very skewed revenue", "ratio", "CUPED, 40% missing")
            for lift, split, weights in ((-0.6, "", TWO), (2, "", TWO), (2, ", split 90/10", (90, 10)))
        ),
        case(
            "lift of -60%, mde 0.5, split 90/10",
            weights=(90, 10),
            metric="CUPED on a rate",
            lift=-0.6,
            analysis=COARSE,
        ),
        case("3 segments, lift of 100%; each segment", lift=1, **SEGMENTS),
        case(
            "3 segments, lift of 100%, mde 0.5; each segment",
            lift=1,
            metric="very skewed revenue",
            analysis=COARSE,
            **SEGMENTS,
        ),
        case("planned", lift=0.2, analysis={"planned_subjects": 100_000}),
        *(case("", metric=metric, lift=0.2) for metric in METRICS if "log" not in metric),
        case("", metric="very skewed revenue", lift=0.2),
        case("split 90/10", weights=(90, 10), metric="revenue", lift=0.2),
        case("rate doubles", "thompson", FOUR, lift=0.2, drift=1),
        case("70% delayed", "epsilon_greedy", lift=0.2, delayed=0.7),
        case("mean halves", "top_two", metric="revenue", lift=0.2, drift=-0.5),
    ]
    return [one._replace(runs=min(one.runs, 600)) for one in found]
