"""Numbers as people read them, in a terminal or a report."""

import math

from allocator.model.status import Effect, Interval, MetricResult

UNDEFINED = "-"
GOALS = {"increase": "higher is better", "decrease": "lower is better", "none": "for information only"}
TESTS = {
    "z": "z-test",
    "chi_square": "Chi-square",
    "fisher": "Fisher's exact test",
    "welch_t": "Welch's t-test",
    "paired_t": "Paired t-test",
    "mann_whitney": "Mann-Whitney",
    "permutation": "Permutation test",
    "anova": "One-way ANOVA",
}


def number(value: float | None) -> str:
    """At least three significant digits, and at least two decimals."""
    if value is None:
        return UNDEFINED
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimals, 2)}f}" if decimals <= 8 else f"{value:.2e}"


def subjects(count: int) -> str:
    return f"{count:,} subject{'' if count == 1 else 's'}"


def rate(value: float | None) -> str:
    return UNDEFINED if value is None else f"{number(100 * value)}%"


def probability(value: float | None) -> str:
    """Rounding never turns likely into certain."""
    if value is None:
        return UNDEFINED
    return ">99.9%" if value > 0.999 else "<0.1%" if value < 0.001 else f"{value:.1%}"


def lift(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return (
        f"{value:+.1%}"
        if abs(value) < 10
        else f"{value:+,.0%}"
        if abs(value) < 1e4
        else f"{100 * value:+.0e}%"
    )


def lifts(interval: Interval | None) -> str:
    return UNDEFINED if interval is None else f"{lift(interval[0])} to {lift(interval[1])}"


def direction(metric: MetricResult, effect: Effect) -> tuple[str, str]:
    """A tone and a word. Nothing is better or worse without a goal, or where the split is broken."""
    higher = (effect.difference or 0) > 0
    if metric.goal == "none" or not metric.trusted:
        return "plain", "higher" if higher else "lower"
    return ("good", "better") if higher == (metric.goal == "increase") else ("bad", "worse")


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
