"""The fixed-horizon tests of one variant against another, and which of them to believe."""

import numpy as np
from scipy import special

from allocator.model.fixed_horizon import Classical, EffectSize, Intervals, Lead, TestedComparison
from allocator.model.status import Comparison
from allocator.offline.findings.samples import Samples
from allocator.results.json_numbers import extended, interval, number, outcome, percentiles
from allocator.stats import fixed, skew
from allocator.stats.arrays import Floats, quietly, rounding_error
from allocator.stats.resampling import Urn

# Conversions, and non-conversions, in each variant for the z-test: the stricter textbook rule, of 5 or 10.
LEAST_EXPECTED = 10


@quietly
def tested(samples: Samples, comparison: Comparison, a: int, b: int, error: float) -> TestedComparison:
    """`error` is the standard error of the comparison's difference."""
    both = [a, b]
    if not samples.sizes[both].all():
        return extended(comparison, TestedComparison)
    if samples.study.pairs is not None:
        return _paired(samples, comparison, *samples.paired(a, b))

    sizes, means, variances = samples.sizes[both], samples.means[both], samples.variances[both]
    d = fixed.cohens_d(means, samples.sds[both], sizes)
    effect_size: EffectSize | None = EffectSize(number(d), fixed.cohens_h(*means) if samples.rates else None)
    difference = np.nan if comparison.difference is None else comparison.difference
    if samples.metric.kind.per_event:  # these tests are of every row, wild outliers included
        difference = means[1] - means[0]
    if adjusted := comparison.variance_removed is not None:
        # The covariate is taken to remove the same share of each variant's variance.
        variances = variances * error**2 / variances.sum()
        means = np.average(means, weights=sizes) + difference * np.array([-sizes[1], sizes[0]]) / sizes.sum()
    if samples.metric.kind.takes_quantile:  # its error allows for ties, which the variants' own cannot
        variances = variances + max(error**2 - variances.sum(), 0) / 2
        effect_size = None  # Cohen's d is for means
    variance, df = _beyond_rounding(variances.sum(), means, sizes.sum()), fixed.welch_df(variances, sizes)
    tests = {"welch_t": fixed.t_test(difference, variance, df, samples.direction)}
    ends = fixed.t_interval(difference, variance, df, samples.tail)

    if samples.rates:
        rates = [samples.rates[a], samples.rates[b]]
        tests["z"] = fixed.z_test(rates[0], rates[1], samples.direction)
        tests["chi_square"] = fixed.chi_square(rates)
        tests["fisher"] = fixed.fisher(rates[0], rates[1], samples.direction)
        tests["permutation"] = samples.resampler.of_rates(rates, samples.direction)
        ends = ends if adjusted else fixed.newcombe(rates[0], rates[1], samples.tail)
    elif samples.values:
        values = [samples.values[a], samples.values[b]]
        tests["mann_whitney"] = fixed.mann_whitney(values[0], values[1], samples.direction)
        tests["permutation"] = samples.resampler.of_values(values, samples.direction)

    name, why = _choose(samples, a, b, adjusted, tests["welch_t"])
    lifts = fixed.lift_interval(means, variances, sizes, samples.tail)
    lead = Lead(interval(ends), interval(lifts), name, why, number(tests[name].p_value))
    bootstrap = _bootstrap(samples, a, b)
    if not samples.near_normal(both):
        pair = skew.Mean(means, np.sqrt(variances), samples.skewed.steepness[both])
        clear = tests[name].p_value < samples.study.experiment.analysis.alpha
        for intervals in filter(None, (lead, bootstrap)):
            _widen(intervals, pair, samples.tail, clear)
    return _result(comparison, lead, tests, bootstrap, effect_size)


def _widen(found: Intervals, pair: skew.Mean, tail: float, clear: bool) -> None:
    a, b, z = pair.at(0), pair.at(1), -special.ndtri(tail)
    if ends := found.difference_interval:
        found.difference_interval = interval(skew.difference_interval(np.array(ends), a, b, z, clear=clear))
    if ends := found.lift_interval:
        found.lift_interval = interval(skew.lift_interval(np.array(ends), a, b, z, clear=clear))


def _beyond_rounding(variance: float, means: Floats, n: float) -> float:
    """Constant values differ in their last digits, which must not pass for a spread."""
    return variance if variance * n > rounding_error(means, n).max() ** 2 * 4 else np.nan


def _choose(samples: Samples, a: int, b: int, adjusted: bool, welch: fixed.Result) -> tuple[str, str]:
    if adjusted:
        return "welch_t", "it is the test that uses the covariate (CUPED)"
    if samples.metric.kind.takes_quantile:
        return (
            "welch_t",
            "a quantile's error comes from the share of events below it, with subjects as the units",
        )
    if samples.metric.kind.has_denominator:
        return "welch_t", "a ratio of two totals is compared by the delta method, with subjects as the units"
    if samples.rates:
        if fixed.least_expected([samples.rates[a], samples.rates[b]]) < LEAST_EXPECTED:
            return "fisher", f"a variant expects under {LEAST_EXPECTED} of one outcome, too few for a z-test"
        return "z", f"these are rates, and each variant expects at least {LEAST_EXPECTED} of either outcome"
    if samples.values and np.isnan(welch.p_value):
        return "permutation", "there are too few different values to estimate a variance"
    if samples.values and not samples.near_normal([a, b]):
        skewness = samples.skewness([a, b])
        return "permutation", f"values this skewed ({skewness:.2g}) need more subjects for a t-test"
    return "welch_t", "these are means, and it does not assume that the variants vary alike"


def _bootstrap(samples: Samples, a: int, b: int) -> Intervals | None:
    first, second = samples.resampled[a], samples.resampled[b]
    if first is None or second is None:
        return None
    lifts = percentiles(second / first - 1, samples.tail) if (first > 0).all() else None
    return Intervals(percentiles(second - first, samples.tail), lifts)


def _paired(samples: Samples, comparison: Comparison, first: Floats, second: Floats) -> TestedComparison:
    differences, n = second - first, len(first)
    if n < 2:
        return extended(comparison, TestedComparison)
    mean, sd = float(differences.mean()), float(differences.std(ddof=1))
    variance = _beyond_rounding(sd**2 / n, np.array([first.mean(), second.mean()]), n)
    tests = {
        "paired_t": fixed.t_test(mean, variance, n - 1, samples.direction),
        "permutation": samples.resampler.of_pairs(differences, samples.direction),
    }
    name, why = "paired_t", f"the values come in {n:,} pairs"
    if samples.rates or np.isnan(variance):
        name, why = "permutation", f"{why}, and only those that differ tell the variants apart"
    if (
        alone := sum(
            one.subjects for one in samples.seen if one.key in (comparison.variant, comparison.baseline)
        )
        - 2 * n
    ):
        why += f"; subjects left out for lack of a partner: {alone:,}"
    ends = fixed.t_interval(mean, variance, n - 1, samples.tail)
    lifts = np.full(2, np.nan)
    if first.mean() > 0 and second.mean() > 0:
        relative = (second / second.mean() - first / first.mean()).var(ddof=1) / n
        lifts = np.expm1(
            fixed.t_interval(np.log(second.mean() / first.mean()), relative, n - 1, samples.tail)
        )
    lead = Lead(interval(ends), interval(lifts), name, why, number(tests[name].p_value))
    bootstrap = Intervals(
        percentiles(samples.resampler.bootstrap(Urn.of(differences), 0), samples.tail), None
    )
    result = _result(
        comparison, lead, tests, bootstrap, EffectSize(number(mean / np.sqrt(variance * n)), None)
    )
    # The estimate must be the one that was tested: that of the complete pairs.
    result.difference = mean
    result.lift = float(mean / first.mean()) if np.isfinite(lifts).all() else None
    return result


def _result(
    comparison: Comparison,
    lead: Lead,
    tests: dict[str, fixed.Result],
    bootstrap: Intervals | None,
    effect_size: EffectSize | None,
) -> TestedComparison:
    classical = Classical(**{name: outcome(result) for name, result in tests.items()})
    return extended(
        comparison,
        TestedComparison,
        lead=lead,
        classical=classical,
        bootstrap=bootstrap,
        effect_size=effect_size,
    )
