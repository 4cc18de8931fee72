"""Run by the python of gbstats's own environment: the first look at which its sequential test is significant.

Standard input has the subjects a variant at each look, and `sums` [run, look, variant]. Each is a list of
the conversions alone, or of the total and the sum of squares.
"""

import json
import sys
from importlib.metadata import version

from gbstats.frequentist import tests  # type: ignore[import-not-found]
from gbstats.models.statistics import ProportionStatistic, SampleMeanStatistic  # type: ignore[import-not-found]


def statistic(n: int, sums: list[float]) -> object:
    if len(sums) == 1:
        return ProportionStatistic(n=n, sum=sums[0])
    return SampleMeanStatistic(n=n, sum=sums[0], sum_squares=sums[1])


def first_significant(
    subjects: list[int], run: list[list[list[float]]], side: int, config: tests.SequentialConfig
) -> int | None:
    for n, sums in zip(subjects, run, strict=True):
        a, b = (statistic(n, one) for one in sums)
        result = tests.SequentialTwoSidedTTest(a, b, config).compute_result()
        if result.p_value < config.alpha and side * result.expected > 0:
            return 2 * n
    return None


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    config = tests.SequentialConfig(**asked["config"])
    found = [first_significant(asked["subjects"], run, asked["side"], config) for run in asked["sums"]]
    json.dump({"version": version("gbstats"), "subjects": found}, sys.stdout)
