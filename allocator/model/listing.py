"""What an operator sees of experiments at a glance."""

from msgspec import Struct

from allocator.model.experiment import PolicyType, State
from allocator.model.run_state import Action


class ResultSummary(Struct, frozen=True):
    """The part of a summary that takes statistics. The monitor keeps it up to date."""

    leader: str | None = None
    decision: Action = "wait"
    alarms: tuple[str, ...] = ()


class Summary(Struct, omit_defaults=True):
    key: str
    description: str
    state: State
    policy: PolicyType
    subjects: int
    leader: str | None
    decision: Action
    alarms: tuple[str, ...]
    serving: str | None = None  # once it is stopped: the winner, else the control
    rollout: float = 1.0  # the share that gets it, while the others get the control


class Page(Struct):
    experiments: list[Summary]
    next: str | None


class Change(Struct):
    """An entry in an experiment's log. `at` is in Unix seconds."""

    at: float
    text: str
