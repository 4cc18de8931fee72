"""The analysis of a file as a terminal shows it: the test that fits first, then the rest."""

from collections.abc import Iterator

from msgspec.structs import asdict
from rich.console import Group, RenderableType
from rich.rule import Rule
from rich.text import Text

from allocator.cli.views.screen import TONE_STYLES, plain, table
from allocator.cli.views.status import status_view
from allocator.model.fixed_horizon import Findings, TestedComparison, TestedMetric, TestOutcome
from allocator.present import numbers, view
from allocator.present.labels import TESTS
from allocator.present.numbers import precise_p_value


def analysis_view(findings: Findings) -> RenderableType:
    parts: list[RenderableType] = [*_source(findings)]
    if tested := [metric for metric in findings.metrics if metric.omnibus is not None]:
        parts += ["", Rule("If the sample size was fixed beforehand", align="left", style="dim")]
        for metric in tested:
            parts += ["", *_metric(findings, metric)]
    if findings.correlations:
        rows = table("Correlation", "Pearson", "p", "Spearman", "p")
        for one in findings.correlations:
            cells = [
                cell
                for test in (one.pearson, one.spearman)
                for cell in (numbers.number(test.statistic), precise_p_value(test.p_value))
            ]
            rows.add_row(plain(" and ".join(one.metrics)), *cells)
        parts += ["", rows]
    if findings.models:
        from allocator.cli.views.fitted import models_view  # so that a plain analysis loads none of it

        parts += models_view(findings)
    if not findings.metrics:
        return Group(*parts, "", plain(findings.decision.summary))
    rule = Rule("However often the results were looked at", align="left", style="dim")
    return Group(*parts, "", rule, "", status_view(findings))


def _source(findings: Findings) -> Iterator[Text]:
    source, split = findings.source, findings.split_chi_square
    facts = f"  {source.rows:,} rows of {source.shape} · {findings.subjects:,} subjects"
    yield Text.assemble(plain(findings.experiment, "bold"), (facts, "dim"))
    shares = ", ".join(f"{one.key} {numbers.share(one.weight)}" for one in findings.variants)
    origin = "Assumed an equal split" if source.weights_assumed else "Intended split"
    if findings.policy == "fixed":
        yield plain(
            f"{origin}: {shares}" + (f" (chi-square p {precise_p_value(split.p_value)})." if split else ".")
        )
    if source.shape != "totals":
        yield plain(f"Subjects in two variants, each kept in its first: {source.in_two_variants:,}.")
    yield from map(plain, source.notes)
    if findings.health.sample_ratio.alarm or (split and (split.p_value or 0) < 0.001):
        advice = " If the split was meant to be unequal, give --weights." * source.weights_assumed
        yield Text(
            f"The variants' sizes do not fit this split, so the tests may mislead.{advice}", "bold red"
        )


def _metric(findings: Findings, metric: TestedMetric) -> Iterator[RenderableType]:
    level = numbers.setting(1 - findings.alpha)
    yield Text.assemble(plain(metric.key, "bold"), (f"  {metric.type}", "dim"))
    for comparison in metric.comparisons:
        yield from _lead(findings, metric, comparison)
    rows = table("Variant", "Subjects", view.mean_label(metric), f"{level} interval", "Bootstrap")
    for one in metric.variants:
        ends = numbers.means(metric.kind, one.interval), numbers.means(metric.kind, one.bootstrap_interval)
        rows.add_row(plain(one.key), f"{one.subjects:,}", numbers.mean(metric.kind, one.mean), *ends)
    yield from ("", rows)

    rows = table("Comparison", "Test", "Statistic", "df", "p, uncorrected", left=(0, 1))
    for name, tests in _tests(metric):
        for at, (test, found) in enumerate(tests.items()):
            title = test + (f" ({found.method.replace('_', ' ')})" if found.method else "")
            dfs = found.df if isinstance(found.df, tuple) else () if found.df is None else (found.df,)
            df = ", ".join(f"{one:,.1f}".removesuffix(".0") for one in dfs)
            rows.add_row(
                plain("" if at else name),
                plain(title),
                numbers.number(found.statistic),
                df,
                precise_p_value(found.p_value),
            )
    if rows.row_count:
        yield from ("", rows)


def _lead(findings: Findings, metric: TestedMetric, comparison: TestedComparison) -> Iterator[Text]:
    lead, name = comparison.lead, f"{comparison.variant} against {comparison.baseline}"
    if lead is None:
        yield plain(f"{name}: too few subjects to test.")
        return
    tone, word = view.direction(metric, comparison)
    style = f"bold {TONE_STYLES[tone]}"
    if not lead.significant:
        word = "no significant difference" if findings.sides == 2 else "not significantly better"
        style = "bold"
    correction = findings.method.correction
    p_value = f"p {precise_p_value(lead.p_value)}" + ", one-sided" * (
        findings.sides == 1 and not metric.guardrail
    )
    if lead.corrected[correction] != lead.p_value:
        corrected = precise_p_value(lead.corrected[correction])
        p_value += f"; {corrected} after {correction.replace('_', '-').title()}"
    yield Text.assemble(plain(f"{name}: "), (word, style), f" ({p_value})")
    yield plain(f"  {TESTS[lead.test]}, because {lead.why}.", "dim")

    difference = numbers.difference(metric.kind, comparison.difference)
    facts = [f"Difference {difference} ({numbers.differences(metric.kind, lead.difference_interval)})"]
    if comparison.bootstrap:
        facts.append(
            f"bootstrap {numbers.differences(metric.kind, comparison.bootstrap.difference_interval)}"
        )
    if comparison.lift is not None:
        facts.append(f"lift {numbers.lift(comparison.lift)} ({numbers.lifts(lead.lift_interval)})")
    if size := view.effect_size(comparison):
        facts.append(" ".join(size))
    if comparison.variance_removed is not None:
        facts.append(f"variance removed {numbers.share(comparison.variance_removed)}")
    yield Text("  " + " · ".join(facts))


def _tests(metric: TestedMetric) -> Iterator[tuple[str, dict[str, TestOutcome]]]:
    groups = [(f"{one.variant} against {one.baseline}", one.classical) for one in metric.comparisons]
    for name, group in [*groups, ("All variants", metric.omnibus)]:
        fields = asdict(group) if group else {}
        tests = {TESTS[test]: found for test, found in fields.items() if isinstance(found, TestOutcome)}
        if two_way := fields.get("two_way_anova"):
            tests["Two-way ANOVA: variant"] = two_way.variant
            tests[f"Two-way ANOVA: factor {two_way.factor_name}"] = two_way.factor
            tests["Two-way ANOVA: interaction"] = two_way.interaction
        yield name, tests
