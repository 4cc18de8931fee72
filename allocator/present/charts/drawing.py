"""What the charts have in common. Colours are the names of the page's CSS variables."""

from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

from msgspec import Struct

from allocator.model.history import Chosen, History
from allocator.model.status import VariantResult
from allocator.present.labels import TERMS
from allocator.present.numbers import percentile
from allocator.results.comparisons import metric_result
from allocator.results.evidence import Evidence
from allocator.results.history import history

Json = dict[str, Any]

COLOURS = 8  # after the control's
MOST_DRAWN = 8
DASHES, GAP = (0, 7, 2, 13, 4, 18, 1, 10), 3  # in pixels; 0 is a solid line
INK, MUTED, GRID, SURFACE = "--ink", "--muted", "--line", "--surface"
LIFT_AXIS = {"tickformat": "+,.4~%", "hoverformat": "+,.1%", "labelalias": {"+0%": "0%"}}


class Chart(Struct):
    """`figure` is None while there is nothing to draw, and `caption` then says why. Texts are plain."""

    title: str
    explanation: str
    caption: str = ""
    legend: list[tuple[str, str]] = []  # name, colour
    figure: Json | None = None


@dataclass(frozen=True)
class Plotter:
    """What the charts of one metric and one pair of variants share."""

    evidence: Evidence
    chosen: Chosen

    @cached_property
    def keys(self) -> list[str]:
        return self.evidence.experiment.variant_keys

    @cached_property
    def history(self) -> History:
        return history(self.evidence, self.chosen)

    @cached_property
    def results(self) -> list[VariantResult]:
        return metric_result(self.evidence, self.chosen.metric, None).variants

    def has_posterior(self, at: int) -> bool:
        return self.results[at].subjects > 0 and self.results[at].posterior.mean is not None

    def foremost(self, scores: list[float]) -> list[int]:
        """The variants to draw: the chosen pair, and those that score highest."""
        pair = self.chosen[1:]
        return sorted(sorted(range(len(scores)), key=lambda at: (at not in pair, -scores[at]))[:MOST_DRAWN])

    @cached_property
    def likeliest(self) -> list[int]:
        return self.foremost([result.probability_best or 0 for result in self.results])

    @cached_property
    def busiest(self) -> list[int]:
        return self.foremost([result.subjects for result in self.results])

    @property
    def selection(self) -> str:
        many = len(self.keys) > MOST_DRAWN
        return f"The chosen pair and the likeliest best: {MOST_DRAWN} of {len(self.keys)}." if many else ""

    @property
    def pair(self) -> str:
        return f"{self.keys[self.chosen.variant]} against {self.keys[self.chosen.baseline]}"

    @property
    def measure(self) -> str:
        metric = self.chosen.metric
        if metric.quantile:
            return f"{percentile(metric.quantile)} of {metric.key}"
        return f"{metric.key} rate" if metric.kind.is_rate else f"mean {metric.key}"

    @property
    def metric_axis(self) -> Json:
        rate = self.chosen.metric.kind.is_rate
        return {"tickformat": ".4~%", "hoverformat": ".2%"} if rate else {"hoverformat": ",.5~r"}

    def dash(self, at: int) -> int:
        """Drawn variants of one colour differ in their dashes, and each has the same in every chart."""
        drawn = self.likeliest + self.busiest
        alike = {other for other in drawn[: drawn.index(at)] if colour(other) == colour(at)}
        return DASHES[len(alike) % len(DASHES)]

    def legend(self, drawn: list[int]) -> list[tuple[str, str]]:
        return [
            (self.keys[at], f"{colour(at)}/1/{length}" if (length := self.dash(at)) else colour(at))
            for at in drawn
        ]

    def curve(self, at: int, x: list[Any], y: list[Any], **more: Any) -> Json:
        length = self.dash(at)
        style = {"color": colour(at), "width": 2, "dash": f"{length}px,{GAP}px" if length else "solid"}
        return trace(x, y, **{"name": as_text(self.keys[at]), "line": style, **more})

    def figure(self, data: list[Json], x: Json, y: Json, **more: Any) -> Json:
        axis = {"gridcolor": GRID, "linecolor": GRID, "zeroline": False, "automargin": True, "nticks": 6}
        spikes = {"spikecolor": MUTED, "spikethickness": -1, "spikedash": "dot"}
        layout = {
            # Zoom lasts through updates, until another metric or pair is chosen.
            "uirevision": f"{self.chosen.metric.key} {self.chosen.baseline} {self.chosen.variant}",
            "xaxis": axis | spikes | {"showgrid": False, "showline": True, "ticklabelstandoff": 6} | x,
            "yaxis": axis | {"ticklabelstandoff": 6} | y,
            "margin": {"l": 8, "r": 16, "t": 8, "b": 8},
            "font": {"color": MUTED, "size": 12},
            "paper_bgcolor": SURFACE,
            "plot_bgcolor": SURFACE,
            "showlegend": False,
            "hoverlabel": {"bgcolor": SURFACE, "bordercolor": GRID, "font": {"color": INK}, "namelength": 32},
        }
        return {"data": data, "layout": layout | more}


def chart(term: str, title: str, caption: str = "", **parts: Any) -> Chart:
    return Chart(title, TERMS[term], caption, **parts)


def colour(at: int, opacity: float = 1) -> str:
    name = f"--variant-{at and 1 + (at - 1) % COLOURS}"
    return name if opacity == 1 else f"{name}/{opacity}"


def as_text(text: str) -> str:
    """Plotly reads tags, entities, %{templates} and $formulas$ in any text."""
    return escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def trace(x: list[Any], y: list[Any], **more: Any) -> Json:
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, **more}


def area(x: list[Any], y: list[Any], fill: str, towards: str = "tozeroy") -> Json:
    return trace(x, y, fill=towards, fillcolor=fill, line={"width": 0}, hoverinfo="skip")


def zero_line(axis: str) -> Json:
    """Unlike an axis's own zero line, it keeps zero in view."""
    across = "y" if axis == "x" else "x"
    ends = {f"{axis}0": 0, f"{axis}1": 0, f"{across}0": 0, f"{across}1": 1, f"{across}ref": "paper"}
    return {"type": "line", "line": {"color": MUTED, "width": 1, "dash": "dot"}, **ends}
