"""`allocator.analyze`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from allocator.model.each import EachFindings
from allocator.model.errors import Invalid
from allocator.model.experiment import Analysis
from allocator.model.fixed_horizon import Correction, Method
from allocator.model.history import Focus
from allocator.offline.each import analyze_each
from allocator.offline.exports import read_sidecar, study_of_export
from allocator.offline.files.loading import SOURCE
from allocator.offline.files.sources import opened, paths_of
from allocator.offline.files.table import Table
from allocator.offline.findings.conclude import Analyzed, conclude
from allocator.offline.shaping.selection import Filter
from allocator.offline.shaping.shape import shape
from allocator.offline.shaping.table_spec import (
    TableSpec,
    assignments,
    checked,
    covariates_by_metric,
    wanted_metrics,
)
from allocator.offline.study import OnProgress, Study, silent
from allocator.results.evidence import Evidence

if TYPE_CHECKING:
    from allocator.offline.modelling.request import Request

MetricSpec = str | Mapping[str, Any]


def analyze(
    data: Any,
    *,
    variant: str | None = None,
    variant_columns: str | Sequence[str] = (),
    metric: MetricSpec | Sequence[MetricSpec] = (),
    experiment: str | PathLike[str] | Mapping[str, Any] | None = None,
    control: str | int | None = None,
    subject: str | None = None,
    time: str | None = None,
    event: str | None = None,
    value: str | None = None,
    id: str | None = None,
    refund_of: str | None = None,
    trials: str | None = None,
    cumulative: bool | None = None,
    keep_subtotals: bool = False,
    spellings: Literal["keep", "merge"] | None = None,
    where: str | Sequence[str] = (),
    each: str | Sequence[str] = (),
    window: str | None = None,
    lookback: str | None = None,
    weights: str | Mapping[str, float] | None = None,
    covariate: str | Sequence[str] = (),
    cluster: str | None = None,
    joint: bool = False,
    outcome: str | Sequence[str] = (),
    graph: str | None = None,
    assumptions: bool = False,
    segment: str | Sequence[str] = (),
    segment_metric: str | None = None,
    pair: str | None = None,
    factor: str | None = None,
    goal: Literal["increase", "decrease"] | None = None,
    prior: str | Mapping[str, Any] | None = None,
    alpha: float | None = None,
    mde: float | None = None,
    sides: Literal[1, 2] | None = None,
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
    sheet: str | Sequence[str] | None = None,
    html: str | PathLike[str] | None = None,
    progress: OnProgress = silent,
) -> Analyzed | EachFindings:
    """Analyse files or a data frame: a table of subjects, a log of events, a table of totals or an export.

    The arguments are the options of `allocator analyze`, and the result has the fields of its JSON.
    What cannot be read, or could be read in two ways, raises a ValueError that names the cause.
    """
    reading = {"empty": empty, "cumulative": cumulative, "spellings": spellings}
    choices = checked(reading | {"compare": compare, "decimal": decimal}, Choices, "options")
    settings = {"correction": correction, "resamples": resamples, "seed": seed, "replacement": replacement}
    method = checked(settings | {"compare_all": choices.compare == "all"}, Method, "options")
    design: dict[str, object] = {"alpha": alpha, "mde": mde, "sides": sides}
    design |= {"planned_subjects": planned_subjects, "lookback": lookback}
    design = {name: given for name, given in design.items() if given is not None}
    roles = {"subject": subject, "time": time, "event": event, "value": value, "trials": trials}
    roles |= {"id": id, "refund_of": refund_of, "pair": pair, "factor": factor}
    if html is not None and Path(html).suffix.lower() not in (".html", ".htm"):
        raise Invalid(f"--html takes a name that ends in .html, not {str(html)!r}")
    asked = {"cluster": cluster, "joint": joint, "outcome": _several(outcome), "graph": graph}
    asked |= {"assumptions": assumptions}
    if blank := [name for name, given in (roles | asked).items() if given == ""]:  # as from an unset variable
        raise Invalid(f"--{blank[0].replace('_', '-')} is empty")
    progress("Reading", 0)

    if experiment is not None:
        settled = {"variant": variant, "metric": metric, "control": control, "window": window, "goal": goal}
        settled |= {"weights": weights, "cluster": cluster, "segment": segment, "prior": prior}
        settled |= {"variant_columns": variant_columns, "where": where, "each": each}
        for name, given in (settled | roles | design | reading).items():
            if given not in (None, (), []):
                raise Invalid(
                    f"--{name.replace('_', '-')} does not go with --experiment: the sidecar settles it"
                )
        sidecar = read_sidecar(experiment)
        models = _models(
            covariates_by_metric(sidecar.experiment.metrics, _several(covariate)), "variant", asked
        )
        study = study_of_export(
            data,
            sidecar,
            models=models,
            segment_metric=segment_metric,
            decimal=decimal,
            time_format=time_format,
            encoding=encoding,
            sheet=sheet,
        )
    elif not (metric or outcome or graph):
        raise Invalid("give --variant and --metric, or for an export, its sidecar as --experiment")
    else:
        primary = {"goal": goal, "prior": prior and assignments(prior, "--prior")}
        part_type = "value" if not event else None if value else "count"
        split = checked(assignments(weights, "--weights"), dict[str, float], "--weights") if weights else None
        filters = [Filter.parse(text) for text in _several(where)]
        wide = variant_columns.split(",") if isinstance(variant_columns, str) else variant_columns
        metrics = wanted_metrics(_several(metric), primary, window, _several(covariate), part_type)
        models = _models({one.metric.key: one.covariates for one in metrics}, variant or "variant", asked)
        spec = TableSpec(
            variant=SOURCE if variant is None else variant,
            variant_columns=[name.strip() for name in wide],
            filters=[column for one in filters for column in one.columns],
            each=_several(each),
            cumulative=choices.cumulative,
            keep_subtotals=keep_subtotals,
            spellings=choices.spellings,
            metrics=metrics,
            models=models,
            analysis=checked(design, Analysis, "options"),
            control=None if control is None else str(control),
            weights=split,
            segments=_several(segment),
            segment_metric=segment_metric,
            empty=choices.empty,
            decimal=choices.decimal,
            time_format=time_format,
            **roles,
        )
        name = ", ".join(path.name for path in paths_of(data)) or "data"
        with opened(data, spec.wanted, sheet=sheet, encoding=encoding) as table:
            for one in filters:
                table = one.apply(table, spec)
            if spec.each:
                return _each(table, spec, name, method, html, progress)
            study = shape(table, spec, name, progress)

    analyzed = _concluded(study, models, method, progress)
    study = analyzed.study  # a model may have counted it anew
    if experiment is None:
        analyzed.decision.decided_at = None  # a table does not say when it was first looked at
    if html is not None:
        from allocator.present.report.page import report  # slow to import

        progress("Drawing the report", 0.97)
        page = report(Evidence(study.experiment, study.counts, study.run_state), analyzed, Focus())
        Path(html).expanduser().write_text(page, "utf-8")
    return analyzed


def _models(covariates: dict[str, tuple[str, ...]], variant: str, asked: dict[str, Any]) -> "Request | None":
    if not any(covariates.values()) and not any(asked.values()):
        return None
    from allocator.offline.modelling.request import Request  # so that a plain analysis loads none of it

    return Request.of(covariates, variant, **asked)


def _concluded(study: Study, models: "Request | None", method: Method, progress: OnProgress) -> Analyzed:
    if not models:
        return conclude(study, method, progress)
    from allocator.offline.modelling.fitting import with_models

    return with_models(study, models, method, progress)


def _each(
    table: Table,
    spec: TableSpec,
    name: str,
    method: Method,
    html: str | PathLike[str] | None,
    progress: OnProgress,
) -> EachFindings:
    def analyse(part: Table, spec: TableSpec, title: str) -> Analyzed:
        analyzed = _concluded(shape(part, spec, title, silent), spec.models, method, silent)
        analyzed.decision.decided_at = None
        return analyzed

    found = analyze_each(table, spec, name, method, analyse, progress)
    if html is not None:
        from allocator.present.report.each import each_report  # slow to import

        Path(html).expanduser().write_text(each_report(found), "utf-8")
    return found


class Choices(Struct):
    cumulative: bool | None
    spellings: Literal["keep", "merge"] | None
    compare: Literal["control", "all"]
    empty: Literal["zero", "drop"] | None
    decimal: Literal[".", ","] | None


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Mapping) else list(given)
