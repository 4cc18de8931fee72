"""An OpenFeature provider, whose `track` counts. It needs the package openfeature-sdk."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode
from openfeature.flag_evaluation import FlagResolutionDetails, Reason
from openfeature.provider import AbstractProvider, Metadata
from openfeature.track import TrackingEventDetails

from allocator.model.errors import AllocatorError, Conflict, Invalid
from allocator.model.flags import REASONS, FlagType, attributes_of
from allocator.model.subject_ids import is_missing
from allocator_client.clients import Client

log = logging.getLogger("allocator")

_FAILURES = {"unknown_experiment": ErrorCode.FLAG_NOT_FOUND, "unavailable": ErrorCode.GENERAL}
_REFUSALS = {Conflict: ErrorCode.TYPE_MISMATCH, Invalid: ErrorCode.INVALID_CONTEXT}
_EVENT_FIELDS = ("id", "experiment", "refund_of", "timestamp")  # of the details; the rest are properties


def _failure(default: Any, code: ErrorCode, message: str) -> FlagResolutionDetails[Any]:
    return FlagResolutionDetails(default, code, message, Reason.ERROR)


def _resolvers(flag: FlagType) -> tuple[Any, Any]:
    """The SDK's two methods for one type: the blocking one and the coroutine."""

    def resolve(
        self: "AllocatorProvider", flag_key: str, default_value: Any, evaluation_context: Any = None
    ) -> FlagResolutionDetails[Any]:
        return self._resolve(flag, flag_key, default_value, evaluation_context or EvaluationContext())

    async def resolve_async(*arguments: Any, **named: Any) -> FlagResolutionDetails[Any]:
        return await asyncio.to_thread(resolve, *arguments, **named)

    return resolve, resolve_async


class AllocatorProvider(AbstractProvider):
    """An experiment is a flag, and evaluating it enrols. The client stays the caller's to close."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        if not isinstance(client, Client):
            raise Invalid("`AllocatorProvider` takes a `Client`, also for the SDK's async methods")
        self._client = client

    def get_metadata(self) -> Metadata:
        return Metadata("Allocator")

    resolve_boolean_details, resolve_boolean_details_async = _resolvers("boolean")
    resolve_string_details, resolve_string_details_async = _resolvers("string")
    resolve_integer_details, resolve_integer_details_async = _resolvers("integer")
    resolve_float_details, resolve_float_details_async = _resolvers("number")
    resolve_object_details, resolve_object_details_async = _resolvers("object")

    def _resolve(
        self, flag: FlagType, key: str, default: Any, context: EvaluationContext
    ) -> FlagResolutionDetails[Any]:
        if context.targeting_key is None or is_missing(context.targeting_key):
            return _failure(default, ErrorCode.TARGETING_KEY_MISSING, "the context needs a `targeting_key`")
        attributes = attributes_of(context.attributes)
        same_as, user_agent = attributes.pop("same_as", None), attributes.get("user_agent")
        try:
            answer = self._client.assign(
                key,
                context.targeting_key,
                attributes=attributes,
                same_as=same_as,
                user_agent=user_agent,
                flag=flag,
            )
        except AllocatorError as error:
            return _failure(default, _REFUSALS.get(type(error), ErrorCode.GENERAL), str(error))
        if answer.reason in _FAILURES:
            return _failure(default, _FAILURES[answer.reason], f"{key!r}: {answer.reason}")
        value = default if answer.payload is None else answer.payload
        # JSON has one kind of number, and the SDK has two.
        if flag == "number" and type(value) is int:
            value = float(value)
        elif flag == "integer" and type(value) is float and value.is_integer():
            value = int(value)
        reason = Reason(REASONS.get(answer.reason, "STATIC"))
        return FlagResolutionDetails(
            value, reason=reason, variant=answer.variant, flag_metadata={"reason": answer.reason}
        )

    def track(
        self,
        tracking_event_name: str,
        evaluation_context: EvaluationContext | None = None,
        tracking_event_details: TrackingEventDetails | None = None,
    ) -> None:
        context = evaluation_context or EvaluationContext()
        details = tracking_event_details or TrackingEventDetails()
        flat = {name: one for name, one in details.attributes.items() if not isinstance(one, Mapping | list)}
        fields: dict[str, Any] = {name: flat.pop(name) for name in _EVENT_FIELDS if name in flat}
        fields |= {"same_as": context.attributes.get("same_as"), "properties": flat or None}
        try:
            self._client.track(context.targeting_key or "", tracking_event_name, details.value, **fields)
        except Invalid as error:  # The SDK's methods never raise.
            log.error("The event %r was not tracked: %s", tracking_event_name, error)

    def shutdown(self) -> None:
        self._client.flush()
