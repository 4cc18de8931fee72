"""Figures as they stand in a sentence."""

from allocator.results.evidence import Cohort

UNITS = (("year", 365 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def effect(cohort: Cohort, variant: int) -> str:
    difference, lift = cohort.contrast.difference[variant - 1], cohort.contrast.lift[variant - 1]
    size = percent(abs(lift)) if lift > -1 else f"{abs(difference):.3g}"
    verb, control = "raises" if difference > 0 else "lowers", cohort.experiment.variant_keys[0]
    return f"{verb} {cohort.metric.key} by {size} against {control}"


def percent(share: float) -> str:
    return f"{100 * share:,.0f}%" if share >= 0.995 else f"{100 * share:.2g}%"


def duration(seconds: float) -> str:
    unit, length = next((pair for pair in UNITS if seconds >= 2 * pair[1]), UNITS[-1])
    count = max(round(seconds / length), 1)
    return f"{count:,} {unit}{'s' if count > 1 else ''}"
