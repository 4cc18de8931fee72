"""Figures as they stand in a sentence."""

from allocator.model import figures
from allocator.results.evidence import Cohort

UNITS = (("year", 365 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def effect(cohort: Cohort, variant: int) -> str:
    """Such as "raises purchase by 12% against control". Without a lift, it gives the two means."""
    contrast, metric, at = cohort.contrast, cohort.metric, variant - 1
    verb, control = "raises" if contrast.difference[at] > 0 else "lowers", cohort.experiment.variant_keys[0]
    if contrast.lift[at] > -1:
        return f"{verb} {metric.key} by {percent(abs(contrast.lift[at]))} against {control}"
    show = percent if metric.type == "conversion" else figures.number
    return (
        f"{verb} {metric.key} from {show(contrast.baseline[at])} in {control} to {show(contrast.variant[at])}"
    )


def percent(share: float) -> str:
    return f"{100 * share:,.0f}%" if share >= 0.995 else f"{100 * share:.2g}%"


def duration(seconds: float) -> str:
    unit, length = next((pair for pair in UNITS if seconds >= 2 * pair[1]), UNITS[-1])
    count = max(round(seconds / length), 1)
    return f"{count:,} {unit}{'s' if count > 1 else ''}"
