"""What this process has answered since /metrics last took it."""

from typing import TypeVar, get_args

from allocator.model.messages import Assignment, Reason
from allocator.store.subjects import COUNTED, DUPLICATE, UNMATCHED

T = TypeVar("T")

OUTCOMES = {COUNTED: "counted", DUPLICATE: "duplicate", UNMATCHED: "unmatched"}

reasons: dict[str, int] = dict.fromkeys(get_args(Reason), 0)
outcomes: dict[str, int] = dict.fromkeys(OUTCOMES.values(), 0)


def assignments(answers: list[T]) -> list[T]:
    for answer in answers:
        if isinstance(answer, Assignment):
            reasons[answer.reason] += 1
    return answers


def events(answers: list[T]) -> list[T]:
    for outcome, name in OUTCOMES.items():
        outcomes[name] += answers.count(outcome)  # type: ignore[arg-type]
    return answers
