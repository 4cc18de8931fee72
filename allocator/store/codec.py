"""The bytes of a subject's record and of a counter's name, and a run as the scripts need to know it.

A record is its place, then the time of enrolment (5 bytes, signed milliseconds since the run was created),
then, once there is any, its state: a MessagePack map from a metric's number to the net total, and from
minus that number to the covariate. Metrics are numbered from 1. Keys above 100 are the scripts' own: how
many events wrote an id (event_ids.lua), and refunds that wait for an order (refunds.lua).

A place is the cell (3 bytes: epoch × variants + variant) and, in a run with segments, the code of the
group whose weights were used and one code for each declared attribute.

A counter's name is cell, group, segment and part. Part 0 holds the subjects and the last enrolment, and
part m the sums of metric m, each as two doubles. Groups from DELAY_GROUP up mark tallies of events, which
cannot be worked out from the records. Their cell is the run's first epoch.
"""

from enum import IntEnum
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import Raw, msgpack

from allocator.model.fields import seconds
from allocator.model.metric import Metric
from allocator.model.run import Run
from allocator.store.keys import SHARDS, RunKeys

CELLS = 2**24
TIME_BYTES = 5
DELAY_GROUP = 247  # the first of the eight that mark reporting delays (see delays.py)
MISSED_GROUP = 255  # marks the tallies of events that did not count, which are in this order:
MISSED_REASONS = (
    *("not_enrolled", "before_enrolment", "window_closed", "after_stop", "needs_server_token"),
    *("nothing_to_refund", "too_many_events"),
)
ID_WRITES = (101, 102)  # in a record's state: with a token, and without


class Sum(IntEnum):
    """What a metric's counter holds, in order. moments.lua numbers them from 1."""

    CONVERSIONS = 0
    Y = 1
    YY = 2
    LOG_N = 3
    LOG = 4
    LOG_LOG = 5
    PAIR_N = 6
    X = 7
    XX = 8
    PAIR_Y = 9
    XY = 10


class Record(NamedTuple):
    id: bytes  # the first 9 bytes of the subject's handle
    epoch: int
    variant: int
    group: int
    segments: bytes
    enrolled: float
    state: dict[int, float]


def milliseconds(time: float) -> int:
    return round(time * 1000)


def stored_id(event: str, event_id: str | int) -> bytes:
    return sha256(f"{event}\n{event_id}".encode()).digest()[:8]


class RunCodec:
    def __init__(self, run: Run) -> None:
        experiment = run.experiment
        self.keys = RunKeys(run.id)
        self.buckets = run.buckets
        self.variants = len(experiment.variants)
        self.metric_numbers = {metric.key: number for number, metric in enumerate(experiment.metrics, 1)}
        self.ratios = sum(metric.type == "ratio" for metric in experiment.metrics)
        # The most counters that adding or removing one subject can move.
        self.counters = (1 + len(experiment.segments)) * (1 + len(experiment.metrics))
        self._place_bytes = 4 + len(experiment.segments) if experiment.segments else 3
        self.state_at = self._place_bytes + TIME_BYTES
        self._created = milliseconds(run.created_at)
        described = {
            "id": run.id,
            "created": self._created,
            "stopped": run.stopped_at is not None and milliseconds(run.stopped_at),
            "place": self._place_bytes,
            "variants": self.variants,
            "first_epoch": run.first_epoch,
            "metrics": [self._describe(run, metric) for metric in experiment.metrics],
        }
        self.described = Raw(msgpack.encode(described))

    def _describe(self, run: Run, metric: Metric) -> dict[str, Any]:
        numbers = self.metric_numbers
        fields = {
            "type": metric.type,
            "window": milliseconds(seconds(metric.window)),
            "cap": metric.cap,
            "logs": metric.model == "lognormal",
            "token": metric.needs_token,
            "numerator": metric.numerator and numbers[metric.numerator],
            "denominator": metric.denominator and numbers[metric.denominator],
            "moves": [
                numbers[other.key]
                for other in run.experiment.metrics
                if metric.key in (other.key, other.numerator, other.denominator)
            ],
        }
        since = run.since.get(metric.key, 0) * self.variants
        return {"since": since} | {name: value for name, value in fields.items() if value}

    def record_key(self, number: int) -> bytes:
        return self.keys.records[number % SHARDS] % (number % self.buckets)

    def event_id_key(self, number: int) -> bytes:
        return self.keys.event_ids[number % SHARDS] % (number % self.buckets)

    def places(self, epoch: int) -> list[bytes]:
        """The start of a place, for each variant."""
        return [(epoch * self.variants + variant).to_bytes(3) for variant in range(self.variants)]

    def covariates(self, values: dict[str, float | None]) -> bytes:
        state = {-self.metric_numbers[key]: value for key, value in values.items() if value is not None}
        return msgpack.encode(state) if state else b""

    def read(self, bucket: int, field: bytes, record: bytes) -> Record:
        state_at = self.state_at
        epoch, variant = divmod(int.from_bytes(record[:3]), self.variants)
        codes = record[3 : self._place_bytes]
        enrolled = self._created + int.from_bytes(record[self._place_bytes : state_at], signed=True)
        state = msgpack.decode(record[state_at:]) if len(record) > state_at else {}
        if isinstance(state, list):  # Lua packs the keys 1 to n as an array
            state = dict(enumerate(state, 1))
        group = codes[0] if codes else 0
        return Record(field + bytes([bucket % 256]), epoch, variant, group, codes[1:], enrolled / 1000, state)
