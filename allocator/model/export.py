"""An export: its columns, how it keeps text as text, and the sidecar that comes with it."""

import re
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct, field

from allocator.model.errors import Invalid
from allocator.model.exclusions import Moment
from allocator.model.experiment import Experiment
from allocator.model.fields import Document, Key, Name
from allocator.model.run_state import RecountState, Trials, Verdict
from allocator.model.segments import SegmentValue

Format = Literal["csv", "parquet"]
JournalTable = Literal["enrolments", "events", "links"]

ID_PREFIX = "s_"  # without it a spreadsheet reads some hashes as numbers, and rounds them
LEADING = ("subject", "variant", "enrolled_at", "epoch", "probability")
EXPORTED_AT = "exported_at"

# What a spreadsheet takes for a formula, a number, a date or a truth value.
NOT_TEXT = re.compile(
    r"[\W\d]|(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d", re.IGNORECASE
)


def escaped(text: str) -> str:
    """No two texts give the same result, since one that starts with an apostrophe gets another."""
    return f"'{text}" if NOT_TEXT.match(text) else text


class MetricColumns(NamedTuple):
    outcome: str
    converted: str | None  # only a value can be zero after an event
    uncapped: str | None
    covariate: str
    values: str | None  # of a mean's or a quantile's events, with spaces between. The outcome is their number


class Columns:
    """A name that is taken, in any letter case, gains underscores. Appending a metric renames nothing."""

    def __init__(self, experiment: Experiment) -> None:
        taken = {*LEADING, EXPORTED_AT}

        def claim(name: str) -> str:
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
            return name

        self.segments = [
            claim("segment_" + re.sub(r"\W", "_", segment.key)) for segment in experiment.declared_segments
        ]
        self.metrics = {
            metric.key: MetricColumns(
                claim(metric.key if escaped(metric.key) == metric.key else f"metric_{metric.key}"),
                claim(f"converted_{metric.key}") if metric.kind.adds_values else None,
                claim(f"uncapped_{metric.key}") if metric.cap and not metric.kind.per_event else None,
                claim(f"covariate_{metric.key}"),
                claim(f"values_{metric.key}") if metric.kind.per_event else None,
            )
            for metric in experiment.metrics
            if not metric.kind.has_parts
        }
        measured = [name for names in self.metrics.values() for name in names if name]
        self.names = [*LEADING, *self.segments, *measured, EXPORTED_AT]


class GroupWeights(Struct):
    value: str | None  # None is "other"
    weights: list[float]


class ExportedEpoch(Struct, omit_defaults=True):
    number: int
    opened: float
    weights: list[float]
    by: str | None = None
    groups: list[GroupWeights] = []  # a value of `by` that is not here was served `weights`


class Sidecar(Struct):
    """All that a status rests on besides the rows. Times other than `exported_at` are Unix seconds."""

    format: int
    exported_at: datetime
    experiment: Experiment
    subjects: int
    last_enrolment: float
    stopped_at: float | None
    announced: list[Verdict]
    since: dict[str, int]  # the first epoch of each metric that does not cover everyone
    segments: list[SegmentValue]
    uncounted: dict[str, dict[str, int]]
    split_links: int
    epochs: list[ExportedEpoch]
    enrolment_ended_at: float | None = None
    delays: dict[str, float] = {}  # by metric: the seconds within which nearly all events were reported
    trials: Trials = {}
    phase: int = 1
    superseded: bool = False  # by a later phase
    rollout: float = 1.0  # the share that gets the winner
    recount: RecountState | None = None
    changed_rules: list[str] = []


class JournalQuery(Document):
    """Which of the journal's rows to export. The period includes `from` and not `to`."""

    format: Format = "csv"
    experiment: Key | None = None  # for enrolments
    event: Name | None = None  # for events
    start: Moment | None = field(default=None, name="from")
    end: Moment | None = field(default=None, name="to")

    def check(self, table: JournalTable) -> None:
        for name, own in (("experiment", "enrolments"), ("event", "events")):
            if getattr(self, name) is not None and table != own:
                raise Invalid(f"`{name}` applies only to {own}")
        if self.start and self.end and self.end <= self.start:
            raise Invalid("`to` must be after `from`")


class Salt(Struct):
    salt: str
