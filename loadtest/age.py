"""How many epochs a bandit opens in ten years of steady traffic, by the server's own schedule."""

from argparse import ArgumentParser

import msgspec
import numpy as np

from allocator.counts.counts import Counts, Epochs
from allocator.counts.moments import Moments
from allocator.model.experiment import MOST_SEGMENT_VALUES, Experiment
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.policies.epochs import epoch_due, longest_epoch
from loadtest.report import table
from loadtest.size import ORDINARY, WIDEST, Shape

DAY = 86_400
AGES = {"a month": 30 * DAY, "a year": 365 * DAY, "ten years": 3650 * DAY}
DAILY_SUBJECTS = 10_000
EVENT_RATE = 0.15
PRECISION = 1.05  # the schedule is asked at moments that are this factor apart


def _counts(shape: Shape, times: list[float]) -> Counts:
    """`times` are the start of each epoch, and then now."""
    values = MOST_SEGMENT_VALUES + 1
    groups = values if shape.attributes else 1
    number = np.arange(len(times) - 1).repeat(groups)
    opened, last = np.array(times)[number], np.array(times)[number + 1]
    weights = np.full((len(number), shape.variants), 1 / shape.variants)
    subjects = weights * ((last - opened) / DAY * DAILY_SUBJECTS / groups)[:, None]
    cells = Moments.of_rates(subjects, subjects * EVENT_RATE)
    return Counts(
        Epochs(number, np.arange(len(number)) % groups, weights, opened, last),
        subjects,
        {f"m{at}": cells for at in range(shape.metrics)},
        [
            EVERYONE,
            *(SegmentValue(f"a{a}", f"x{at}") for a in range(shape.attributes) for at in range(values)),
        ],
    )


def _row(shape: Shape, half_life: str | None) -> list[str]:
    definition = shape.definition()
    definition["policy"] = {
        "type": "thompson",
        "by": "a0" if shape.attributes else None,
        "half_life": half_life,
    }
    experiment = msgspec.convert(definition, Experiment)
    starts, length, found = [0.0], 60.0, []
    for age in AGES.values():
        while starts[-1] < age:
            length = max(length / PRECISION, min(length, longest_epoch(experiment) + 1e-3))
            while not epoch_due(
                experiment,
                _counts(shape, [*starts, now := starts[-1] + length]),
                len(starts) - 1,
                starts[-1],
                now,
            ):
                length *= PRECISION
            starts.append(now)
        found.append(f"{len(starts) - 1:,} ({round(length / DAY, 2 if length < DAY else 0):g})")
    return [str(shape), half_life or "None", *found]


def main(argv: list[str]) -> int:
    ArgumentParser("python -m loadtest age", description=__doc__).parse_args(argv)
    cases = [(Shape(4, 2, 0), "P1D"), (ORDINARY, None), (ORDINARY, "PT1H"), (WIDEST, None)]
    print(f"Epochs at {DAILY_SUBJECTS:,} subjects a day, and in brackets the last one's length in days.\n")
    columns = ["Variants × metrics × attributes", "Half-life", *(f"After {age}" for age in AGES)]
    table(columns, [_row(*case) for case in cases])
    return 0
