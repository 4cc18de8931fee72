"""Work for an analyst. Workers import this module to name a job, so it must not import numpy at its top."""

from typing import TYPE_CHECKING

from msgspec import json
from msgspec.structs import replace

from allocator.model.experiment import Policy
from allocator.model.standing import Weights

if TYPE_CHECKING:
    from allocator.service.reader import Reader


async def status_json(reader: "Reader", key: str, compare_all: bool) -> bytes:
    return json.encode((await reader.snapshot(key)).status(compare_all=compare_all))


async def weights_under(reader: "Reader", key: str, policy: Policy) -> Weights:
    from allocator.policies.weights import next_weights

    snapshot = await reader.snapshot(key)
    return next_weights(
        replace(snapshot.run.experiment, policy=policy), snapshot.counts, snapshot.standing.now
    )
