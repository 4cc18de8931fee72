"""The answer of /healthz and /readyz."""

from msgspec import Struct


class Probe(Struct):
    status: str
    time: float | None  # Unix seconds on Redis's clock, by which events are dated; None until it has answered
