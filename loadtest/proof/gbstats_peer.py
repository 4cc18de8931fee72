"""Run by the python of gbstats's own environment: the first look at which its sequential test is significant.

Standard input has the subjects a variant at each look, and conversions [run, look, variant].
"""

import json
import sys
from importlib.metadata import version

from gbstats.frequentist import tests  # type: ignore[import-not-found]
from gbstats.models.statistics import ProportionStatistic  # type: ignore[import-not-found]


def first_significant(
    subjects: list[int], run: list[list[int]], config: tests.SequentialConfig
) -> int | None:
    for n, conversions in zip(subjects, run, strict=True):
        a, b = (ProportionStatistic(n=n, sum=x) for x in conversions)
        result = tests.SequentialTwoSidedTTest(a, b, config).compute_result()
        if result.p_value < config.alpha and result.expected > 0:
            return 2 * n
    return None


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    config = tests.SequentialConfig(**asked["config"])
    found = [first_significant(asked["subjects"], run, config) for run in asked["conversions"]]
    json.dump({"version": version("gbstats"), "subjects": found}, sys.stdout)
