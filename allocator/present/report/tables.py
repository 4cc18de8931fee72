"""Each metric's variants, for everyone and by segment."""

from collections.abc import Callable, Sequence
from statistics import median_low

from allocator.model.status import Effect, MetricResult, Observed, Status, VariantResult
from allocator.present import numbers
from allocator.present.charts.drawing import MOST_DRAWN, colour
from allocator.present.report.markup import Html, badge, card_head, h, named, term
from allocator.present.terms import TERMS

MOST_ROWS = 12
MOST_SEGMENT_ROWS = 1000
WIDEST = 3  # times the usual interval: a wider one runs off the end, rather than shrink all the others

Scale = Callable[[float], float]


def amount(metric: MetricResult, value: float | None) -> str:
    return (numbers.rate if metric.type == "conversion" else numbers.number)(value)


def gap(metric: MetricResult, *ends: float | None) -> str:
    """A difference, or an interval of one. Between rates it is in points, so as not to pass for a lift."""
    if not ends or None in ends:
        return numbers.UNDEFINED
    texts = ("+" * ((end or 0) > 0) + amount(metric, end).removesuffix("%") for end in ends)
    return " to ".join(texts) + " points" * (metric.type == "conversion")


def _scale(effects: Sequence[Effect]) -> Scale:
    """From a lift to its place, in percent of a bar."""
    ends = [one.sequential.lift_interval for one in effects if one.sequential.lift_interval]
    limit = WIDEST * median_low([max(-low, high) for low, high in ends] or [0])
    reach = [0, *(one.lift or 0 for one in effects), *(max(-limit, min(limit, x)) for e in ends for x in e)]
    low, high = min(reach), max(reach)
    return lambda lift: 4 + 92 * (lift - low) / (high - low) if high > low else 50


def _bar(effect: Effect | None, scale: Scale, at: int) -> Html:
    places, marks = {"zero": 0.0}, []
    if effect and effect.lift is not None and (ends := effect.sequential.lift_interval):
        places |= {"low": ends[0], "high": ends[1], "at": effect.lift}
        cut = ".open-high" if scale(ends[1]) > 100 else ".open-low" if scale(ends[0]) < 0 else ""
        marks = [h(f"i.span{cut}"), h("i.point")]
    style = "".join(f"--{name}:{max(0, min(100, scale(lift))):.1f}%;" for name, lift in places.items())
    return h(".range", marks, style=f"{style}--colour:var({colour(at)})", aria_hidden="true")


def _effect(metric: MetricResult, effect: Effect) -> list[object]:
    """Where there is no lift, as against a baseline of zero, the difference stands in."""
    test = effect.sequential
    size, ends = numbers.lift(effect.lift), numbers.lifts(test.lift_interval)
    if effect.lift is None:
        size, ends = gap(metric, effect.difference), gap(metric, *test.difference_interval or ())
    return [
        h("strong", size),
        test.significant and badge(*numbers.direction(metric, effect)),
        h("small", ends),
    ]


def _average(metric: MetricResult) -> str:
    return "Rate" if metric.type == "conversion" else "Mean"


def _row(metric: MetricResult, at: int, seen: Observed, effect: Effect | None, scale: Scale) -> list[Html]:
    total = f"{seen.total:,.0f}" if seen.total % 1 == 0 else numbers.number(seen.total)
    total += " converted" if metric.type == "conversion" else " in all"
    lift = _effect(metric, effect) if effect else h("span.muted", "baseline")
    return [
        h("th.lead", named(at, seen.key), scope="row"),
        h("td.number", f"{seen.subjects:,}", data_name="Subjects"),
        h("td.number", amount(metric, seen.mean), h("small", total), data_name=_average(metric)),
        h("td.number.effect" if effect else "td.number.baseline", lift, data_name="Lift"),
        h("td.bar", _bar(effect, scale, at)),
    ]


def _head(metric: MetricResult, level: str, *more: Html) -> Html:
    cells = [
        h("th", "Variant"),
        h("th.number", term("subjects", "Subjects")),
        h("th.number", term("mean", _average(metric))),
        h("th.number", term("lift", "Lift")),
        h("th.bar", term("interval", f"{level} interval")),
    ]
    return h("thead", h("tr", cells, more))


def _against_control(effects: Sequence[Effect], control: str) -> dict[str, Effect]:
    return {one.variant: one for one in effects if one.baseline == control}


def metric_table(metric: MetricResult, primary: bool, level: str) -> Html:
    effects = _against_control(metric.comparisons, metric.variants[0].key)
    scale = _scale(list(effects.values()))

    def row(at: int, seen: VariantResult) -> Html:
        best = h("td.number", numbers.probability(seen.probability_best), data_name="Chance best")
        return h("tr", _row(metric, at, seen, effects.get(seen.key), scale), best)

    title = [
        metric.key,
        primary and badge("accent", "primary"),
        metric.guardrail and badge("plain", "guardrail"),
    ]
    note = f"{metric.type.capitalize()} metric; {numbers.GOALS[metric.goal]}."
    head = _head(metric, level, h("th.number", term("probability_best", "Chance best")))

    def table(shown: list[int]) -> Html:
        return h("table.variants", head, h("tbody", [row(at, metric.variants[at]) for at in sorted(shown)]))

    order = [0, *likeliest(metric)]
    first, rest = order[:MOST_ROWS], order[MOST_ROWS:]
    more = rest and h("details", h("summary", f"The {len(rest)} less likely to be best"), table(rest))
    return h("section.card.flush.metric", card_head(title, note), table(first), more)


def likeliest(metric: MetricResult) -> list[int]:
    """The variants after the control, the likeliest best first."""
    variants = metric.variants
    return sorted(range(1, len(variants)), key=lambda at: -(variants[at].probability_best or 0))


def segments(status: Status, level: str) -> Html | None:
    filled = [segment for segment in status.segments if segment.subjects]
    if not filled:
        return None
    shown = [0, *sorted(likeliest(status.metrics[0])[: MOST_DRAWN - 1])]
    by_key = {metric.key: metric for metric in status.metrics}
    metrics = [by_key[one.key] for one in filled[0].metrics][
        : max(1, MOST_SEGMENT_ROWS // (len(filled) * len(shown)))
    ]
    tables = []
    for number, metric in enumerate(metrics):
        results = [segment.metrics[number] for segment in filled]
        effects = [_against_control(one.comparisons, metric.variants[0].key) for one in results]
        scale = _scale([effect for group in effects for effect in group.values()])
        bodies = []
        for segment, result, found in zip(filled, results, effects, strict=True):
            name = h("bdi", segment.attribute), ": ", h("bdi", segment.value or "(other)")
            uneven = segment.sample_ratio.alarm and badge("bad", "uneven split")
            seen = [(at, result.variants[at]) for at in shown]
            rows = [h("tr", _row(metric, at, one, found.get(one.key), scale)) for at, one in seen]
            bodies.append(h("tbody", h("tr.group", h("th.lead", name, uneven, colspan="5")), rows))
        table = h("table.variants", _head(metric, level), bodies)
        tables.append(h("details", h("summary", metric.key), table, open=None if number else ""))
    note = TERMS["segments"]
    if len(shown) < len(status.variants):
        note += f" Shown: the control and the {len(shown) - 1} likeliest best variants."
    if len(metrics) < len(status.metrics):
        note += f" Shown: {len(metrics)} of {len(status.metrics)} metrics."
    head = card_head(["Segments", badge("warn", "exploratory")], note)
    return h("section.card.flush", head, tables, id="segments")
