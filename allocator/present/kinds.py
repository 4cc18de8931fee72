"""What the dashboard's form learns of each kind of metric, as kinds.js."""

from typing import Any

from allocator.model.metric import KINDS, Metric, MetricType

DEFAULT_TYPE = Metric("any").type


def _described(metric_type: MetricType) -> dict[str, Any]:
    kind = KINDS[metric_type, "normal"]
    models = [model for of_type, model in KINDS if of_type == metric_type]
    taken = {
        ("event", "window", "server_only", "where", "after", "window_start", "scope"): not kind.has_parts,
        ("numerator", "denominator"): kind.has_parts,
        ("cap",): kind.takes_cap,
        ("quantile",): kind.takes_quantile,
        ("prior",): kind.takes_prior,
        ("model",): len(models) > 1,
    }
    traits = ("title", "is_rate", "has_parts", "per_event", "per_subject", "takes_shapes")
    return {
        "fields": [field for fields, is_taken in taken.items() if is_taken for field in fields],
        "models": models,
        **{trait: getattr(kind, trait) for trait in traits},
    }


def for_the_form() -> dict[str, Any]:
    return {"DEFAULT_TYPE": DEFAULT_TYPE, "KINDS": {name: _described(name) for name, _ in KINDS}}
