"""The models' part of a report. Its pictures are inline SVG and CSS, so they need no script."""

from functools import singledispatch
from typing import Any

from allocator.model.fitted import Arrow, Categories, FittedGraph, Regression, Shape
from allocator.model.fixed_horizon import Findings
from allocator.present import numbers
from allocator.present.charts.drawing import MOST_DRAWN, colour
from allocator.present.fitted import Grid, Section, arrow_name, sections
from allocator.present.report.markup import Html, card_head, h, named

NODE_WIDTH, NODE_HEIGHT, COLUMN, ROW, LONGEST_NAME = 140, 36, 260, 96, 18  # in pixels, and characters


def model_cards(findings: Findings) -> list[Html]:
    keys = [one.key for one in findings.variants]
    cards = [_card(section, keys) for section in sections(findings)]
    notes = findings.models.notes if findings.models else []
    note = " ".join(["Their intervals and p-values hold if the sample size was fixed beforehand.", *notes])
    return [h("header", h("h2", "Models"), h("p.muted", note), id="models"), *cards] if cards or notes else []


def _card(section: Section, keys: list[str]) -> Html:
    return h(
        "section.card.model",
        card_head(section.title),
        [h("p.caution", text) for text in section.warnings],
        [h("p", text) for text in section.findings],
        _picture(section.of, keys),
        map(_table, section.grids),
        [h("p.muted", text) for text in section.notes],
    )


def _table(grid: Grid) -> Html:
    def row(tag: str, cells: list[str]) -> Html:
        return h(
            "tr", [h(tag + ".number" * (at not in grid.words), h("bdi", x)) for at, x in enumerate(cells)]
        )

    body = h("tbody", [row("td", cells) for cells in grid.rows])
    return h(".scrolls", h("table", h("thead", row("th", grid.headings)), body), tabindex="0")


def _svg(tag: str, *content: object, **attributes: float | str | None) -> Html:
    spelt = {name: f"{x:.1f}" if isinstance(x, float | int) else x for name, x in attributes.items()}
    return h(tag, *content, **spelt)


def _canvas(width: float, height: float, label: str, *content: object) -> Html:
    return _svg("svg", *content, viewBox=f"0 0 {width} {height}", width=width, role="img", aria_label=label)


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


@singledispatch
def _picture(result: Any, keys: list[str]) -> Html | None:
    return None


@_picture.register
def _intervals(result: Regression, keys: list[str]) -> Html | None:
    shown = [one for one in result.comparisons if one.difference.interval and one.unadjusted.interval][
        :MOST_DRAWN
    ]
    ends = [
        0,
        *(x for one in shown for x in (*(one.difference.interval or ()), *(one.unadjusted.interval or ()))),
    ]
    if not shown:
        return None

    def x(value: float) -> float:
        return 300 + 380 * (value - min(ends)) / (max(ends) - min(ends))

    height, marks = 44 * len(shown), []
    for at, one in enumerate(shown):
        name = f"{_short(one.variant)} against {_short(one.baseline)}"
        marks.append(_svg("text", name, x=0, y=44 * at + 26))
        own = f"var({colour(keys.index(one.variant))})"
        for y, found, ink in (
            (44 * at + 15, one.difference, own),
            (44 * at + 29, one.unadjusted, "var(--edge)"),
        ):
            low, high = map(x, found.interval or ())
            marks.append(_svg("line", x1=low, x2=high, y1=y, y2=y, style=f"stroke:{ink};stroke-width:4"))
            marks.append(_svg("circle", cx=x(found.value), cy=y, r=5, style=f"fill:{ink}"))
    zero = (
        _svg("line.guide", x1=x(0), x2=x(0), y1=0, y2=height),
        _svg("text.middle", "0", x=x(0), y=height + 14),
    )
    caption = "Each difference and its interval: adjusted above, and unadjusted in grey below."
    return h("figure", _canvas(700, height + 18, caption, zero, marks), h("figcaption.muted", caption))


@_picture.register
def _shares(result: Categories, keys: list[str]) -> Html:
    def ink(at: int) -> str:
        strength = 15 + 85 * at / (len(result.levels) - 1)
        ordered = f"color-mix(in srgb, var(--accent) {strength:.0f}%, var(--surface))"
        return f"background:{ordered if result.ordered else f'var({colour(at + 1)})'}"

    def bar(counts: list[int]) -> Html:
        parts = [
            h(
                "i",
                style=f"flex:{n / sum(counts):.5f};{ink(at)}",
                title=f"{level}: {numbers.share(n / sum(counts))}",
            )
            for at, (level, n) in enumerate(zip(result.levels, counts, strict=True))
            if n
        ]
        return h(".stack", parts)

    bars = [[h("bdi", key), bar(counts)] for key, counts in zip(keys, result.counts, strict=True)]
    legend = [
        h("span.named", h("i.swatch", style=ink(at)), h("bdi", x)) for at, x in enumerate(result.levels)
    ]
    return h("figure", h(".stacks", bars), h("figcaption.legend", legend))


@_picture.register(dict)
def _quantiles(shapes: dict[str, list[Shape]], keys: list[str]) -> Html:
    def plot(metric: str, own: list[Shape]) -> Html:
        reach = max([2.5, *(abs(y) for one in own for _, y in one.quantiles)])
        dots = [
            _svg("circle", cx=130 + 48 * x, cy=100 - 92 * y / reach, r=2.5, style=f"fill:var({colour(at)})")
            for at, one in enumerate(own)
            for x, y in one.quantiles
        ]
        line = _svg("line.guide", x1=10, x2=250, y1=100 + 230 / reach, y2=100 - 230 / reach)
        legend = h(".legend", [named(at, one.name) for at, one in enumerate(own)])
        return h("div", h("strong", metric), _canvas(260, 200, f"Quantiles of {metric}", line, dots), legend)

    plots = h(".quantiles", [plot(metric, own[:MOST_DRAWN]) for metric, own in shapes.items()])
    caption = "The values' quantiles (upward) against a normal distribution's. Normal values follow the line."
    return h("figure", plots, h("figcaption.muted", caption))


@_picture.register
def _diagram(result: FittedGraph, keys: list[str]) -> Html:
    edges: dict[tuple[str, str, str], list[Arrow]] = {}
    for arrow in result.arrows:
        edges.setdefault((arrow.source, arrow.target, arrow.kind), []).append(arrow)
    directed = [(a, b) for a, b, kind in edges if kind != "covariance"]
    depth: dict[str, int] = {}
    for node in result.nodes:
        depth[node] = max((depth[a] + 1 for a, b in directed if b == node), default=0)
    columns = [[node for node in result.nodes if depth[node] == at] for at in range(max(depth.values()) + 1)]
    # Every second column is raised by half a row, so that an arrow which skips it passes between its nodes.
    rows = max(map(len, columns))
    centre = {
        node: complex(
            COLUMN * at + NODE_WIDTH / 2 + 2, ROW * (row + (rows - len(own)) // 2 + 0.9 - at % 2 * 0.5)
        )
        for at, own in enumerate(columns)
        for row, node in enumerate(own)
    }
    lines, labels = [], []
    for (source, target, kind), arrows in edges.items():
        start, end = centre[source] + NODE_WIDTH / 2, centre[target] - NODE_WIDTH / 2
        if kind == "covariance":
            end += NODE_WIDTH
        else:  # arrows into one node arrive apart
            end += 1j * max(-12, min(12, (start.imag - end.imag) / 8))
        bend = (start + end) / 2 + (90 if kind == "covariance" else 45j * (depth[target] - depth[source] - 1))
        path = "M{} Q{} {}".format(*(f"{at.real:.0f},{at.imag:.0f}" for at in (start, bend, end)))
        title = h(
            "title", "\n".join(f"{arrow_name(one)}: {numbers.signed(one.estimate.value)}" for one in arrows)
        )
        head = f"url(#{arrows[0].basis})"
        tail = head if kind == "covariance" else None
        lines.append(_svg(f"path.{arrows[0].basis}", title, d=path, marker_end=head, marker_start=tail))
        middle = (start + 2 * bend + end) / 4
        for at, one in enumerate(arrows if len(arrows) <= 3 else ()):
            y = middle.imag + 4 + 14 * (at - (len(arrows) - 1) / 2)
            labels.append(_svg("text.middle.halo", numbers.signed(one.estimate.value), x=middle.real, y=y))
    heads = [
        _svg(
            "marker",
            _svg(f"polygon.{basis}", points="0,0 10,4 0,8"),
            id=basis,
            refX=10,
            refY=4,
            markerWidth=10,
            markerHeight=8,
            markerUnits="userSpaceOnUse",
            orient="auto-start-reverse",
        )
        for basis in ("randomised", "assumed")
    ]
    nodes = [
        _svg(
            "g",
            h("title", node),
            _svg(
                "rect",
                x=at.real - NODE_WIDTH / 2,
                y=at.imag - NODE_HEIGHT / 2,
                width=NODE_WIDTH,
                height=NODE_HEIGHT,
                rx=NODE_HEIGHT if node in result.latent else 5,
            ),
            _svg("text.middle", _short(node), x=at.real, y=at.imag + 4),
        )
        for node, at in centre.items()
    ]
    caption = "Solid arrows rest on randomisation, and dashed ones are assumed."
    caption += " Round nodes are latent." * bool(result.latent)
    caption += " An arrow has a figure for each variant or category, in the table's order." * any(
        1 < len(arrows) <= 3 for arrows in edges.values()
    )
    size = COLUMN * (len(columns) - 1) + NODE_WIDTH + 80, ROW * (rows + 0.6)
    return h(
        "figure",
        h(".scrolls", _canvas(*size, caption, heads, lines, nodes, labels)),
        h("figcaption.muted", caption),
    )
