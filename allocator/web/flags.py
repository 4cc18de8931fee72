"""OpenFeature's remote evaluation protocol (OFREP): its messages, and how ours translate."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from allocator.model.errors import Invalid, NotFound
from allocator.model.fields import Name
from allocator.model.messages import Assignment, AssignRequest, AttributeValue, Id

# Any other reason is STATIC: the variant was not drawn.
REASONS = {"assigned": "SPLIT", "returning": "SPLIT", "preview": "SPLIT", "paused": "DISABLED"}


class InvalidContext(Invalid):
    pass


class TargetingKeyMissing(Invalid):
    pass


ERROR_CODES: dict[type[Exception], str] = {
    Invalid: "PARSE_ERROR",
    InvalidContext: "INVALID_CONTEXT",
    TargetingKeyMissing: "TARGETING_KEY_MISSING",
    NotFound: "FLAG_NOT_FOUND",
}


class FlagRequest(Struct):
    """Unknown fields pass: they would come from a later version of the protocol."""

    context: Any = None


class Flag(Struct):
    key: str
    value: Any
    variant: str
    reason: str
    metadata: dict[str, str | int]


class Flags(Struct):
    flags: list[Flag]


class FlagFailure(Struct, rename="camel", omit_defaults=True):
    error_code: str
    error_details: str
    key: str | None = None


def _field(name: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InvalidContext(f"{name}: {error}") from None


def request_of(context: Any, experiment: str = "") -> AssignRequest:
    fields = _field("`context`", context, dict[str, Any] | None) or {}
    subject = fields.pop("targetingKey", None)
    if subject in (None, ""):
        raise TargetingKeyMissing("the context needs a `targetingKey`: the id of the subject")
    # An application has one context for all its providers, so what targeting cannot use is no error.
    attributes = {
        _field(f"the name {name[:80]!r}", name, Name): _field(f"`{name}`", value, AttributeValue)
        for name, value in fields.items()
        if not isinstance(value, dict | list)
    }
    return AssignRequest(
        experiment,
        _field("`targetingKey`", subject, Id),
        _field("`context`", attributes, Annotated[dict[str, Any], Meta(max_length=100)]),
        user_agent=_field("`user_agent`", attributes.get("user_agent"), str | None),
    )


def flag_of(assignment: Assignment) -> Flag:
    if assignment.variant is None:
        raise NotFound(f"there is no experiment {assignment.experiment!r}")
    metadata: dict[str, str | int] = {"reason": assignment.reason}
    # Only a preview needs its epoch. On other flags it would change the ETag whenever a bandit moves.
    if assignment.reason == "preview" and assignment.epoch is not None:
        metadata["epoch"] = assignment.epoch
    value = assignment.variant if assignment.payload is None else assignment.payload
    return Flag(
        assignment.experiment, value, assignment.variant, REASONS.get(assignment.reason, "STATIC"), metadata
    )
