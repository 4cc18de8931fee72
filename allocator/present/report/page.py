"""The whole page. Its policy forbids every request, and every script but its own."""

from base64 import b64encode
from hashlib import sha256
from importlib.metadata import distribution, version
from importlib.resources import files
from pathlib import Path
from string import Template

from msgspec import json

from allocator.model.history import Focus, choose
from allocator.model.status import Status
from allocator.present.report import summary, tables
from allocator.present.report.markup import Html, card_head, h, joined
from allocator.present.report.pairs import explorer
from allocator.present.terms import TERMS
from allocator.results.evidence import Evidence

STYLES = ["static/theme.css", "static/base.css", "static/results.css", "report/report.css"]
GLOSSARY = {
    "lift": "Lift",
    "interval": "Interval",
    "significant": "Significant",
    "p_value": "p-value",
    "probability_best": "Chance best",
    "stakes": "Gain and risk",
}


def _read(*paths: str) -> str:
    return "\n".join((files("allocator.present") / path).read_text("utf-8") for path in paths)


def _glossary() -> Html:
    entries = [h("div", h("dt", label), h("dd.muted", TERMS[name])) for name, label in GLOSSARY.items()]
    return h("section.card", card_head("How to read this"), h("dl.glossary", entries))


def report(evidence: Evidence, status: Status, focus: Focus) -> str:
    level = f"{100 * (1 - evidence.experiment.analysis.alpha):.6g}%"
    if focus.baseline is None and focus.variant is None:
        keys, named = evidence.experiment.variant_keys, status.decision.variant
        foremost = named if named in keys[1:] else keys[tables.likeliest(status.metrics[0])[0]]
        focus = Focus(focus.metric, variant=foremost)
    closer, charts = explorer(evidence, status, choose(evidence.experiment, focus), level)
    health, worrying = (
        summary.health(status),
        status.health.warnings or status.decision.action == "investigate",
    )
    body = [
        summary.heading(evidence, status),
        summary.verdict(evidence, status),
        worrying and health,
        [tables.metric_table(metric, not at, level) for at, metric in enumerate(status.metrics)],
        closer,
        tables.segments(status, level),
        not worrying and health,
        _glossary(),
        h("footer.muted", f"Made by Allocator {version('ab-allocator')}"),
    ]
    library = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    plotly = Path(str(library)).read_text("utf-8")
    script = _read("static/plot.js", "report/report.js")
    hashes = (f"'sha256-{b64encode(sha256(one.encode()).digest()).decode()}'" for one in (plotly, script))
    return Template(_read("report/report.html")).substitute(
        title=joined(status.experiment),
        hashes=" ".join(hashes),
        style=_read(*STYLES),
        body=joined(body),
        charts=json.encode(charts).decode().replace("<", r"\u003c"),
        plotly=plotly,
        script=script,
    )
