"""What is measured for each subject."""

from typing import Annotated, Literal

from msgspec import Meta, field

from allocator.model.errors import Invalid
from allocator.model.fields import Document, Duration, Key, Name, Number, Positive, require_printable, seconds

MetricType = Literal["conversion", "count", "value", "ratio"]
Goal = Literal["increase", "decrease", "none"]  # none: for information, so no direction is harm


class Prior(Document):
    """One of: `alpha` and `beta`; `mean` and `variance`; or the control's data, weakened by `factor`."""

    alpha: Positive | None = None
    beta: Positive | None = None
    mean: Number | None = None
    variance: Positive | None = None
    source: Literal["control"] | None = field(default=None, name="from")
    factor: Annotated[float, Meta(ge=1, le=1e9)] | None = None

    def __post_init__(self) -> None:
        given = {name for name in self.__struct_fields__ if getattr(self, name) is not None}
        if given not in ({"alpha", "beta"}, {"mean", "variance"}, {"source"}, {"source", "factor"}):
            raise Invalid('`prior` takes `alpha` and `beta`, or `mean` and `variance`, or "from": "control"')


class Metric(Document, omit_defaults=False):
    key: Key
    type: MetricType = "conversion"
    event: Name | None = None
    window: Duration = "P7D"
    prior: Prior | None = None
    model: Literal["normal", "lognormal"] = "normal"
    cap: Positive | None = None
    goal: Goal | None = None
    guardrail: bool = False
    margin: Annotated[float, Meta(gt=0, le=10)] | None = None
    server_only: bool | None = None
    numerator: Key | None = None
    denominator: Key | None = None

    @property
    def event_name(self) -> str:
        return self.event or self.key

    @property
    def needs_token(self) -> bool:
        return self.type == "value" if self.server_only is None else self.server_only

    @property
    def sign(self) -> int:
        """+1 where more is better."""
        return -1 if self.goal == "decrease" else 1

    def __post_init__(self) -> None:
        seconds(self.window, "window")
        require_printable("event", self.event_name)
        if self.guardrail and self.goal in (None, "none"):
            raise Invalid("a guardrail must state its `goal`: increase or decrease")
        if self.margin is not None and not self.guardrail:
            raise Invalid("`margin` applies only to a guardrail")
        if self.model != "normal" and self.type != "value":
            raise Invalid("`model` applies only to a value metric")
        if self.cap is not None and self.type not in ("count", "value"):
            raise Invalid("`cap` applies only to a count or value metric")
        if self.type == "value" and not self.needs_token and self.cap is None:
            raise Invalid("a value metric that is open to browsers needs a `cap`")
        self._check_ratio()
        if self.prior:
            self._check_prior(self.prior)

    def _check_ratio(self) -> None:
        if self.type != "ratio":
            if self.numerator or self.denominator:
                raise Invalid("`numerator` and `denominator` apply only to a ratio metric")
        elif not (self.numerator and self.denominator):
            raise Invalid("a ratio metric needs a `numerator` and a `denominator`, each another metric's key")
        elif self.event or self.server_only is not None or self.window != "P7D":
            raise Invalid("a ratio metric takes its `event`, `window` and `server_only` from its two metrics")

    def _check_prior(self, prior: Prior) -> None:
        if prior.alpha is not None and self.type in ("value", "ratio"):
            raise Invalid(f"the `prior` of a {self.type} metric takes `mean` and `variance`")
        if prior.mean is None or prior.variance is None:
            return
        if self.type == "conversion" and not prior.variance < prior.mean * (1 - prior.mean):
            raise Invalid(
                "the `prior` of a rate needs a `mean` in (0, 1) and a `variance` below mean·(1 − mean)"
            )
        if (self.type == "count" or self.model == "lognormal") and prior.mean <= 0:
            raise Invalid("the `prior` of a count or a log-normal value needs a `mean` above zero")
