"""Rules on a subject's attributes that decide who may enter an experiment."""

import operator
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated

from msgspec import Meta, field

from allocator.model.errors import Invalid
from allocator.model.fields import Document, Name, Scalar

DEEPEST_RULE = 8
MOST_RULES = 200
COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}

Attributes = Mapping[str, Scalar | None]


def as_text(value: Scalar) -> str:
    """One spelling for a value, so that 17, 17.0 and "17" agree, as they do for subjects."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


class Rule(Document, dict=True):
    """Tests on one `attribute`, which must all hold, or one of `all`, `any` and `not` around other rules."""

    attribute: Name | None = None
    equals: Scalar | None = None
    among: Annotated[list[Scalar], Meta(max_length=1000)] | None = field(default=None, name="in")
    prefix: str | None = None
    lt: float | None = None
    lte: float | None = None
    gt: float | None = None
    gte: float | None = None
    all_of: "Annotated[list[Rule], Meta(min_length=1, max_length=100)] | None" = field(
        default=None, name="all"
    )
    any_of: "Annotated[list[Rule], Meta(min_length=1, max_length=100)] | None" = field(
        default=None, name="any"
    )
    negated: "Rule | None" = field(default=None, name="not")

    def __post_init__(self) -> None:
        forms = sum(part is not None for part in (self.attribute, self.all_of, self.any_of, self.negated))
        tested = any(getattr(self, test) is not None for test in ("equals", "among", "prefix", *COMPARISONS))
        if forms != 1 or tested != (self.attribute is not None):
            raise Invalid(
                "a `targeting` rule is an `attribute` with a test (equals, in, prefix, lt, lte, gt, gte), "
                "or one of `all`, `any` and `not`"
            )
        if self._depth() > DEEPEST_RULE:
            raise Invalid(f"`targeting` may nest at most {DEEPEST_RULE} deep")
        if self._size() > MOST_RULES:
            raise Invalid(f"`targeting` may have at most {MOST_RULES} rules in all")

    @property
    def attributes(self) -> list[str]:
        """The names that it tests."""
        inner = (name for rule in self._inner() for name in rule.attributes)
        return [self.attribute] if self.attribute else list(dict.fromkeys(inner))

    def _inner(self) -> "list[Rule]":
        return self.all_of or self.any_of or ([self.negated] if self.negated else [])

    def _depth(self) -> int:
        return 1 + max((rule._depth() for rule in self._inner()), default=0)

    def _size(self) -> int:
        return 1 + sum(rule._size() for rule in self._inner())

    @cached_property
    def _texts(self) -> frozenset[str]:
        return frozenset(map(as_text, self.among or ()))

    @cached_property
    def _bounds(self) -> list[tuple[Callable[[float, float], bool], float]]:
        given = ((compare, getattr(self, name)) for name, compare in COMPARISONS.items())
        return [(compare, bound) for compare, bound in given if bound is not None]

    def admits(self, attributes: Attributes) -> bool:
        """A missing attribute fails every test."""
        if self.all_of:
            return all(rule.admits(attributes) for rule in self.all_of)
        if self.any_of:
            return any(rule.admits(attributes) for rule in self.any_of)
        if self.negated:
            return not self.negated.admits(attributes)
        value = attributes.get(self.attribute or "")
        return value is not None and self._passes(as_text(value))

    def _passes(self, text: str) -> bool:
        if self.equals is not None and text != as_text(self.equals):
            return False
        if self.among is not None and text not in self._texts:
            return False
        if self.prefix is not None and not text.startswith(self.prefix):
            return False
        try:
            return all(compare(float(text), bound) for compare, bound in self._bounds)
        except ValueError:
            return False
