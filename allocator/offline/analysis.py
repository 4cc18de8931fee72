"""`allocator.analyze`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from allocator.model.classical import Correction, Method
from allocator.model.experiment import Analysis
from allocator.offline.files.sources import opened
from allocator.offline.findings.conclude import Analyzed, conclude
from allocator.offline.shaping.reading import Reading, assignments, checked, wanted_metrics
from allocator.offline.shaping.shape import shape
from allocator.offline.study import Progress, silent

MetricSpec = str | Mapping[str, Any]


def analyze(
    data: Any,
    *,
    variant: str,
    metric: MetricSpec | Sequence[MetricSpec],
    control: str | int | None = None,
    subject: str | None = None,
    time: str | None = None,
    event: str | None = None,
    value: str | None = None,
    trials: str | None = None,
    window: str | None = None,
    weights: str | Mapping[str, float] | None = None,
    covariate: str | Sequence[str] = (),
    segment: str | Sequence[str] = (),
    pair: str | None = None,
    factor: str | None = None,
    goal: Literal["increase", "decrease"] | None = None,
    prior: str | Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    mde: float = 0.1,
    sides: Literal[1, 2] = 2,
    planned_subjects: int | None = None,
    correction: Correction = "holm",
    compare: Literal["control", "all"] = "control",
    resamples: int = 9999,
    seed: int = 0,
    replacement: bool = False,
    empty: Literal["zero", "drop"] | None = None,
    decimal: Literal[".", ","] | None = None,
    time_format: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    progress: Progress = silent,
) -> Analyzed:
    """Analyse a file or a data frame: a table of subjects, a log of events or a table of totals.

    The arguments are the options of `allocator analyze`, and the result has the fields of its JSON.
    What cannot be read, or could be read in two ways, raises a ValueError that names the cause.
    """
    choices = checked({"compare": compare, "empty": empty, "decimal": decimal}, Choices, "options")
    settings = {"correction": correction, "resamples": resamples, "seed": seed, "replacement": replacement}
    method = checked(settings | {"compare_all": choices.compare == "all"}, Method, "options")
    design = {"alpha": alpha, "mde": mde, "sides": sides, "planned_subjects": planned_subjects}
    primary = {"goal": goal, "prior": prior and assignments(prior, "--prior")}
    part_type = "value" if not event else None if value else "count"
    reading = Reading(
        variant=variant,
        metrics=wanted_metrics(_several(metric), primary, window, _several(covariate), part_type),
        analysis=checked(design, Analysis, "options"),
        control=None if control is None else str(control),
        weights=checked(assignments(weights, "--weights"), dict[str, float], "--weights")
        if weights
        else None,
        subject=subject,
        time=time,
        event=event,
        value=value,
        trials=trials,
        pair=pair,
        factor=factor,
        segments=_several(segment),
        empty=choices.empty,
        decimal=choices.decimal,
        time_format=time_format,
    )
    progress("Reading", 0)
    with opened(data, reading.columns, sheet=sheet, encoding=encoding) as table:
        study = shape(
            table, reading, Path(data).name if isinstance(data, str | PathLike) else "data", progress
        )
    analyzed = conclude(study, method, progress)
    analyzed.decision.decided_at = None  # a table does not say when it was first looked at
    return analyzed


class Choices(Struct):
    compare: Literal["control", "all"]
    empty: Literal["zero", "drop"] | None
    decimal: Literal[".", ","] | None


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Mapping) else list(given)
