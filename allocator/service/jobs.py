"""Work for an analyst. Workers import this module to name a job, so it must not import numpy at its top."""

from typing import TYPE_CHECKING

from msgspec import json
from msgspec.structs import replace

from allocator.model.experiment import Experiment
from allocator.model.standing import Weights

if TYPE_CHECKING:
    from allocator.service.reader import Reader


async def status_json(reader: "Reader", key: str, compare_all: bool, metric: str | None = None) -> bytes:
    snapshot = await reader.snapshot(key, by_segment=True, metric=metric)
    return json.encode(snapshot.status(compare_all=compare_all))


async def weights_under(reader: "Reader", key: str, revised: Experiment) -> Weights:
    from allocator.policies.weights import next_weights

    snapshot = await reader.snapshot(key)
    experiment = replace(snapshot.run.experiment, policy=revised.policy, variants=revised.variants)
    return next_weights(experiment, snapshot.counts, snapshot.standing.now)
