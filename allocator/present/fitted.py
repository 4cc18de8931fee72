"""The models' results in words and tables, for the terminal and the report alike."""

from collections.abc import Iterator
from typing import NamedTuple

from allocator.model.fitted import (
    Arrow,
    Categories,
    CovariateBalance,
    Estimate,
    FittedGraph,
    Joint,
    Models,
    ModelTest,
    PathEffect,
    Regression,
)
from allocator.model.fixed_horizon import Findings
from allocator.model.status import Interval
from allocator.present import numbers
from allocator.present.numbers import UNDEFINED, precise_p_value

LEFT_OUT = {
    None: "yes",
    "moved": "no: it differs by variant",
    "outcome": "no: it is a metric",
    "redundant": "no: it adds nothing",
}
ASSUMPTIONS = {"normality": "Normality (Shapiro-Wilk)", "equal_variance": "Equal variance (Brown-Forsythe)"}


class Grid(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    words: tuple[int, ...] = (0,)  # the columns that are not figures


class Section(NamedTuple):
    title: str
    findings: list[str]
    warnings: list[str]
    grids: list[Grid]
    notes: list[str]
    of: object = None  # the result, for a picture of it


def sections(findings: Findings) -> Iterator[Section]:
    if not (models := findings.models):
        return
    words = _Words(findings)
    if models.covariates:
        yield words.balance(models.covariates)
    yield from map(words.regression, models.regressions)
    if models.joint:
        yield words.joint(models.joint)
    yield from map(words.categories, models.outcomes)
    if models.graph:
        yield words.graph(models.graph)
    if models.assumptions:
        yield _assumptions(models)


def _ends(ends: Interval | None, scale: float = 1) -> str:
    return UNDEFINED if ends is None else " to ".join(numbers.signed(scale * end) for end in ends)


def _sized(one: Estimate | None, scale: float = 1) -> str:
    if one is None:
        return UNDEFINED
    return numbers.signed(scale * one.value) + (f" ({_ends(one.interval, scale)})" if one.interval else "")


def _test_cells(test: ModelTest) -> list[str]:
    df = ", ".join(f"{one:,.1f}".removesuffix(".0") for one in test.df)
    return [test.test, numbers.number(test.statistic), df, precise_p_value(test.p_value)]


def arrow_name(arrow: Arrow) -> str:
    source = arrow.source + (f" ({arrow.level})" if arrow.level else "")
    return f"{source} {'<->' if arrow.kind == 'covariance' else '->'} {arrow.target}"


class _Words:
    def __init__(self, findings: Findings) -> None:
        self.alpha, self.keys = findings.alpha, [one.key for one in findings.variants]
        self.level = f"{numbers.setting(1 - findings.alpha)} interval"
        correction = findings.method.correction
        self.corrected = (
            "p, uncorrected" if correction == "none" else f"p, {correction.replace('_', '-').title()}"
        )

    def clear(self, p_value: float | None) -> bool:
        return p_value is not None and p_value < self.alpha

    def differ(self, test: ModelTest, what: str) -> str:
        if test.p_value is None:
            return f"There are too few different values to test {what}."
        finding = "The variants differ" if self.clear(test.p_value) else "No significant difference"
        return f"{finding} in {what} (p {precise_p_value(test.p_value)})."

    def balance(self, covariates: list[CovariateBalance]) -> Section:
        rows = [
            [
                one.name + (f": {one.level}" if one.level else ""),
                *(numbers.rate(mean) if one.level else numbers.number(mean) for mean in one.means),
                numbers.signed(one.standardised_gap),
                f"{sum(one.empty):,}",
                precise_p_value(one.p_value),
                LEFT_OUT[one.left_out],
            ]
            for one in covariates
        ]
        warnings = [
            f"{one.name} differs between the variants by more than chance explains. The variant may have "
            "moved it, so it adjusts nothing. To ask how much of an effect comes through it, use --graph."
            for one in covariates
            if one.left_out == "moved"
        ]
        headings = ["Covariate", *self.keys, "Gap, in SDs", "Empty", "p", "Used"]
        note = "The p-values are sequential and corrected, so 1 is usual."
        note += " Of categories, the least balanced is shown." * any(one.level for one in covariates)
        return Section(
            "Balance of the covariates", [], warnings, [Grid(headings, rows, (0, len(headings) - 1))], [note]
        )

    def regression(self, fitted: Regression) -> Section:
        scale, unit = (100, ", in points") if fitted.is_rate else (1, "")
        rows = [
            [
                f"{one.variant} against {one.baseline}",
                _sized(one.difference, scale),
                numbers.lift(one.lift),
                precise_p_value(one.difference.p_value),
                precise_p_value(one.corrected_p_value),
                _sized(one.unadjusted, scale),
            ]
            for one in fitted.comparisons
        ]
        headings = [
            "Comparison",
            f"Difference{unit} ({self.level})",
            "Lift",
            "p",
            self.corrected,
            "Unadjusted",
        ]
        errors = "clustered" if fitted.errors == "clustered" else "robust (HC2)"
        note = f"Adjusted for {', '.join(fitted.covariates)}: centred, and interacted with the variant. "
        note += f"Errors are {errors}."
        grids = [Grid(headings, rows)]
        return Section(
            f"Regression of {fitted.metric}", [], fitted.warnings, grids, [note, *fitted.notes], fitted
        )

    def joint(self, fitted: Joint) -> Section:
        rows = [["All variants", *_test_cells(test), ""] for test in (fitted.lead, *fitted.manova)]
        rows += [
            [
                f"{one.variant} against {one.baseline}",
                *_test_cells(one.test),
                precise_p_value(one.corrected_p_value),
            ]
            for one in fitted.comparisons
            if len(self.keys) > 2
        ]
        grid = Grid(
            ["Comparison", "Test", "Statistic", "df", "p", self.corrected * (len(self.keys) > 2)],
            rows,
            (0, 1),
        )
        note = "Johansen's test leads, because MANOVA's (Pillai, Wilks) take all variants to vary alike."
        finding = self.differ(fitted.lead, f"{', '.join(fitted.metrics)}, taken together")
        notes = [note] * bool(fitted.manova) + fitted.notes
        return Section("Joint test of the metrics", [finding], fitted.warnings, [grid], notes)

    def categories(self, fitted: Categories) -> Section:
        pairs = [f"{one.variant} against {one.baseline}" for one in fitted.comparisons]
        shares = [
            [
                level,
                *(numbers.share(own[at] / sum(own)) for own in fitted.counts),
                *(_sized(one.differences[at], 100) for one in fitted.comparisons),
            ]
            for at, level in enumerate(fitted.levels)
        ]
        tests = [["All variants", *_test_cells(fitted.test), ""]] + [
            [name, *_test_cells(one.test), precise_p_value(one.corrected_p_value)]
            for name, one in zip(pairs, fitted.comparisons, strict=True)
        ]
        findings = [self.differ(fitted.test, f"the shares of {fitted.name}")]
        for name, one in zip(pairs, fitted.comparisons, strict=True):
            if not (chance := one.superiority):
                continue
            word = "higher" if chance.value > 0.5 else "lower"
            word = word if self.clear(one.corrected_p_value) else "not significantly higher or lower"
            text = f"{name}: {word}. "
            text += f"One of its subjects beats one of the other's {numbers.share(chance.value)} of the time"
            text += f" ({' to '.join(map(numbers.share, chance.interval))})" if chance.interval else ""
            text += ", with ties as half."
            if (odds := one.odds_ratio) and odds.interval:
                ends = " to ".join(map(numbers.number, odds.interval))
                text += (
                    f" Odds ratio {numbers.number(odds.value)} ({ends}), if it is the same at every level."
                )
            findings.append(text)
        grids = [
            Grid([fitted.name, *self.keys, *(f"{name}, in points" for name in pairs)], shares),
            Grid(["Comparison", "Test", "Statistic", "df", "p", self.corrected], tests, (0, 1)),
        ]
        note = f"Each level's {self.level} is uncorrected."
        return Section(
            f"Outcome {fitted.name}", findings, fitted.warnings, grids, [note, *fitted.notes], fitted
        )

    def graph(self, fitted: FittedGraph) -> Section:
        effects = [
            [one.outcome, one.variant, *map(_sized, (one.total, one.direct, one.indirect, one.measured))]
            for one in fitted.effects
        ]
        arrows = [
            [arrow_name(one), _sized(one.estimate), precise_p_value(one.estimate.p_value), one.basis]
            for one in fitted.arrows
        ]
        claims = [
            [
                _claim(one.between, one.given),
                precise_p_value(one.test.p_value),
                precise_p_value(one.corrected_p_value),
                "contradicted" if one.contradicted else "not contradicted",
            ]
            for one in fitted.independences
        ]
        grids = [
            Grid(["Effect on", "Of", "Total", "Direct", "Indirect", "Plain difference"], effects, (0, 1)),
            Grid(["Arrow", f"Coefficient ({self.level})", "p", "Basis"], arrows, (0, 3)),
            Grid(["The graph implies", "p", self.corrected, "By the data"], claims, (0, 3)),
        ]
        warnings = fitted.warnings + [
            f"The data contradict the graph, by which {_claim(one.between, one.given)}. "
            "An arrow may be missing."
            for one in fitted.independences
            if one.contradicted
        ]
        notes = ["The graph rules nothing out, so these data cannot contradict it."]
        if fit := fitted.fit:
            _, statistic, df, p_value = _test_cells(fit.scaled)
            notes = [f"Fit: scaled chi-square {statistic} on {df} df, p {p_value}; RMSEA {fit.rmsea:.3f}."]
            if self.clear(fit.scaled.p_value) and not any(one.contradicted for one in fitted.independences):
                warnings.append(
                    f"The graph as a whole does not fit the data (p {p_value}). An arrow may be missing."
                )
        notes.append(
            f"Fitted to {fitted.subjects:,} subjects, with straight lines that are the same in every variant."
        )
        findings = [text for one in fitted.effects for text in self._mediation(one)] + _bases(fitted)
        return Section(
            "Causal graph",
            findings,
            warnings,
            [one for one in grids if one.rows],
            notes + fitted.notes,
            fitted,
        )

    def _mediation(self, effect: PathEffect) -> Iterator[str]:
        whole = effect.total if effect.direct else effect.measured or effect.total
        for one in effect.through:
            text = (
                f"{effect.variant} changes {effect.outcome} by {_sized(whole)}. If the graph is right, "
                f"{_sized(one.effect)} comes through {one.mediator}"
            )
            if one.share is not None and one.share_interval:
                low, high = one.share_interval
                text += f", which is {one.share:.0%} of it ({low:.0%} to {high:.0%})"
            elif not self.clear(whole.p_value):
                text += "; the whole may be zero, so no share of it can be given"
            yield text + "."


def _claim(between: tuple[str, str], given: list[str]) -> str:
    return f"{' and '.join(between)} are unrelated" + (f", given {', '.join(given)}" if given else "")


def _bases(fitted: FittedGraph) -> list[str]:
    def named(basis: str) -> str:
        own = (one for one in fitted.arrows if one.basis == basis and one.kind != "covariance")
        return "; ".join(dict.fromkeys(f"{one.source} -> {one.target}" for one in own))

    proven, assumed = named("randomised"), named("assumed")
    found = [f"Randomisation proves that these measure cause and effect, as plain differences do: {proven}."]
    return found * bool(proven) + [
        f"These are assumed: {assumed}. Their sizes, and the split into direct and indirect, are wrong if "
        "something outside the graph causes both ends of an arrow, and no test can rule that out."
    ] * bool(assumed)


def _assumptions(models: Models) -> Section:
    names = [f"{one.metric}: {one.variant} against {one.baseline}" for one in models.assumptions]
    rows = [
        [
            name,
            ASSUMPTIONS[one.of],
            precise_p_value(one.p_value),
            f"{'Yes' if one.matters else 'No'}: {one.why}",
        ]
        for name, one in zip(names, models.assumptions, strict=True)
    ]
    warnings = [
        f"{name}: {one.why}." for name, one in zip(names, models.assumptions, strict=True) if one.matters
    ]
    findings = [] if warnings else ["Nothing here casts doubt on a leading test."]
    grid = Grid(["Comparison", "Check", "p", "A problem?"], rows, (0, 1, 3))
    return Section("Assumptions of the leading tests", findings, warnings, [grid], [], models.shapes)
