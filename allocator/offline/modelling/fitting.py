"""A study's findings, with the models that were asked for."""

import shlex
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from allocator.counts.tally import outcomes, tally
from allocator.model.errors import Invalid
from allocator.model.fitted import CovariateBalance, Models
from allocator.model.fixed_horizon import Method
from allocator.model.status import Decision
from allocator.offline.findings.conclude import Analyzed, conclude
from allocator.offline.findings.samples import Samples
from allocator.offline.modelling import assumptions
from allocator.offline.modelling.clusters import of_clusters
from allocator.offline.modelling.covariates import balances
from allocator.offline.modelling.graph import VARIANT
from allocator.offline.modelling.regression import design, prediction, regression
from allocator.offline.modelling.request import Request
from allocator.offline.modelling.subjects import Subjects
from allocator.offline.modelling.variables import Variable
from allocator.offline.study import OnProgress, Study
from allocator.stats.arrays import Floats
from allocator.stats.resampling import Resampler


def with_models(study: Study, request: Request, method: Method, progress: OnProgress) -> Analyzed:
    rows, variables = study.subjects, study.variables
    _require_one_population(study)
    assert rows
    assert variables
    experiment, models = study.experiment, Models(request.cluster)
    subjects = Subjects(
        experiment.variant_keys, rows.variant, variables.cluster, experiment.analysis.alpha, method
    )
    metrics = map(experiment.metric, request.metrics)
    each = {one.key: outcomes(one, rows.totals[one.key]) for one in metrics if one.kind.per_subject}
    is_file = experiment.key is None
    # One column of numbers is CUPED, which the study has already.
    cuped = variables.for_cuped if is_file else {}
    regressed = {key: names for key, names in request.covariates.items() if key not in cuped}
    if regressed or request.explains:
        _require_extra()
        if (sizes := np.bincount(rows.variant, minlength=len(subjects.keys))).min() < 2:
            raise Invalid(
                f"a model needs two subjects a variant, and {subjects.keys[sizes.argmin()]!r} has fewer"
            )

    progress("Fitting the models", 0.55)
    tested = of_clusters(study, subjects, request.cluster) if request.cluster else study
    models.covariates = balances(subjects, request, variables.by_name)
    predicted = _regress(study, subjects, regressed, each, models)
    if predicted and is_file and not request.cluster:  # an export keeps its server's verdict
        tested = _with_covariates(study, predicted)
    _explain(study, subjects, request, each, models)

    analyzed = conclude(tested, method, progress)
    for result in analyzed.metrics if request.cluster else ():
        result.is_rate = experiment.metric(result.key).kind.is_rate
    _say_which_were_used(request, regressed, analyzed, models)
    if request.assumptions or regressed or request.explains:
        _check_assumptions(tested, analyzed, models, asked=request.assumptions)
    if study.run_state.state != "stopped" or experiment.auto_stop:
        models.notes.append(
            "The experiment is still running, or could stop by itself. The models allow for no repeated "
            "looks, so only the verdict can decide."
        )
    if analyzed.health.sample_ratio.alarm and (regressed or request.explains):
        models.notes.append(
            "The variants' sizes do not fit the split, so randomisation may prove nothing here."
        )
    if not request.metrics:
        analyzed.metrics = []
        if analyzed.decision.action != "investigate":  # which an uneven split still calls for
            summary = "There is no verdict without a --metric."
            analyzed.decision = Decision("wait", None, summary, reason="no_metric", explanation=summary)
    analyzed.models = models
    return analyzed


def _require_one_population(study: Study) -> None:
    """The models pool all subjects, so each variant must have had the same share of them throughout."""
    if not study.had_one_split:
        raise Invalid(
            "the models need a split that never changed. Here the weights moved, or were free to, so the "
            "variants met different visitors, which a model would take for an effect. Analyse it without one"
        )
    if study.subjects is None:
        raise Invalid(
            "the models need every metric to cover every subject, but here a metric was added, "
            "or a variant restarted, along the way"
        )


def _require_extra() -> None:
    if missing := [name for name in ("statsmodels", "networkx") if not find_spec(name)]:
        # A bare pip may be another Python's.
        install = shlex.join([sys.executable, "-m", "pip", "install", "ab-allocator[models]"])
        raise Invalid(f"the models need {' and '.join(missing)}: {install}")


def _regress(
    study: Study,
    subjects: Subjects,
    regressed: dict[str, tuple[str, ...]],
    each: dict[str, Floats],
    models: Models,
) -> dict[str, Floats]:
    """Gives each metric's outcomes as its covariates predict them."""
    assert study.variables
    usable, predicted = {one.name for one in models.covariates if not one.left_out}, {}
    for names in dict.fromkeys(regressed.values()):
        plan = design(subjects, {name: study.variables.by_name[name] for name in names if name in usable})
        for key in (key for key in regressed if regressed[key] == names and plan.covariates):
            models.regressions.append(regression(subjects, plan, study.experiment.metric(key), each[key]))
            predicted[key] = prediction(plan, each[key])
    found = [one for fitted in models.regressions for one in fitted.comparisons]
    for one, p_value in zip(
        found, subjects.corrected([one.difference.p_value for one in found]), strict=True
    ):
        one.corrected_p_value = p_value
    return predicted


def _say_which_were_used(
    request: Request, regressed: dict[str, tuple[str, ...]], analyzed: Analyzed, models: Models
) -> None:
    for one in models.covariates:
        if any(one.name in names for names in regressed.values()):
            analyzed.health.warnings += [_moved(one)] * (one.left_out == "moved")
            if not any(one.name in fitted.covariates for fitted in models.regressions):
                one.left_out = one.left_out or "redundant"
        else:  # CUPED has decided for itself
            dropped = (request.covariates.get(found.metric) for found in analyzed.health.imbalances)
            unused = one.left_out if one.left_out == "redundant" else None
            one.left_out = "moved" if (one.name,) in dropped else unused


def _with_covariates(study: Study, covariates: dict[str, Floats]) -> Study:
    assert study.subjects
    rows, counts = replace(study.subjects, covariates=study.subjects.covariates | covariates), study.counts
    again = tally(study.experiment, counts.epochs, rows, counts.segments, segment_metric=study.segment_metric)
    return replace(study, subjects=rows, counts=replace(again, days=counts.days))


def _explain(
    study: Study, subjects: Subjects, request: Request, each: dict[str, Floats], models: Models
) -> None:
    """Each model is imported only when it is asked for, since statsmodels is slow to load."""
    variables = study.variables
    assert variables
    if request.joint:
        from allocator.offline.modelling.joint import joint

        models.joint = joint(subjects, each, [key for key in request.metrics if key not in each])
    if request.outcomes:
        from allocator.offline.modelling.categories import categories

        models.outcomes = [
            categories(subjects, *one) for one in zip(request.outcomes, variables.outcomes, strict=True)
        ]
    if graph := request.graph:
        from allocator.offline.modelling.paths import fitted_graph

        nodes: dict[str, Variable] = {}
        for node in (node for node in graph.observed if node != VARIANT):
            if (key := request.metric(node)) and key not in each:
                raise Invalid(
                    f"--graph cannot use {node!r}: a ratio, mean or quantile has no one value a subject"
                )
            nodes[node] = each[key] if key else variables.by_name[node]
        models.graph = fitted_graph(subjects, graph, nodes)
    unlisted = [one.column for one in request.outcomes]
    unlisted += [node for node in request.variables if graph and node in graph.nodes and graph.parents(node)]
    if unlisted and variables.has_later_rows:
        models.notes.append(
            f"Only the row that enrolled a subject is read for {', '.join(unlisted)}. "
            "To add up its rows for a graph, name the column as a --metric too."
        )


def _check_assumptions(study: Study, analyzed: Analyzed, models: Models, *, asked: bool) -> None:
    for result in analyzed.metrics:
        samples = Samples(
            study, study.experiment.metric(result.key), [*result.variants], Resampler(99, 0, False)
        )
        found, shapes = assumptions.check(samples, result)
        if found and (asked or any(one.matters for one in found)):
            models.assumptions += found
            models.shapes[result.key] = shapes
    if asked and not models.assumptions:
        models.notes.append(
            "Normality and equal variance are checked only for a fixed-horizon test of each subject's "
            "count or value, and there is none here."
        )


def _moved(one: CovariateBalance) -> str:
    return (
        f"The covariate {one.name} differs between the variants by more than chance explains, "
        "so no test uses it. Check that it is settled before a subject can see its variant."
    )
