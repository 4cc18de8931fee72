"""An experiment as an OpenFeature flag, whose values must all have the type that the code reads it as.

An SDK replaces a value of another type by the code's default. That subject would be counted in a variant
that it never saw.
"""

from collections.abc import Mapping
from typing import Any, Literal

from allocator.model.experiment import Variant

FlagType = Literal["boolean", "string", "integer", "number", "object", "any"]

_LISTS = (list, tuple)
_NESTED = (Mapping, *_LISTS)

# Any other reason is STATIC: the variant was not drawn.
REASONS = {"assigned": "SPLIT", "returning": "SPLIT", "preview": "SPLIT", "paused": "DISABLED"}


def attributes_of(context: Mapping[str, Any]) -> dict[str, Any]:
    """An application has one context for all its providers, so what targeting cannot use is no error."""
    return {
        name: [one for one in value if not isinstance(one, _NESTED)] if isinstance(value, _LISTS) else value
        for name, value in context.items()
        if not isinstance(value, Mapping)
    }


def _types_of(value: Any) -> set[FlagType]:
    match value:
        case bool():
            return {"boolean"}
        case str():
            return {"string"}
        case int() | float():
            return {"number"} if value % 1 else {"number", "integer"}
    return {"object"}


class FlagValues:
    def __init__(self, variants: list[Variant]) -> None:
        payloads = [variant.payload for variant in variants if variant.payload is not None]
        self._keys_are_values = not payloads
        self._has_floats = any(isinstance(payload, float) for payload in payloads)
        self.types = set.intersection(*map(_types_of, payloads or [""]))

    def readable_as(self, wanted: FlagType) -> bool:
        return bool(self.types) if wanted == "any" else wanted in self.types

    def value_of(self, variant: str | None, payload: Any) -> Any:
        """None stands for the code's default. Beside 0.9, 1 is 1.0: typed SDKs tell the two apart."""
        if self._keys_are_values:
            return variant
        return (
            float(payload) if self._has_floats and type(payload) is int and abs(payload) < 2**53 else payload
        )
