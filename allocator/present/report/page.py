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
from allocator.present import numbers, view
from allocator.present.labels import HEADINGS, TERMS
from allocator.present.report import summary, tables
from allocator.present.report.markup import Html, card_head, h, joined
from allocator.present.report.pairs import explorer
from allocator.results.evidence import Evidence

STYLES = ["static/theme.css", "static/base.css", "static/results.css", "report/report.css"]
GLOSSARY = ("lift", "interval", "significant", "p_value", "probability_best", "stakes")


def _read(*paths: str) -> str:
    return "\n".join((files("allocator.present") / path).read_text("utf-8") for path in paths)


def _glossary() -> Html:
    entries = [h("div", h("dt", HEADINGS[name]), h("dd.muted", TERMS[name])) for name in GLOSSARY]
    return h("section.card", card_head("How to read this"), h("dl.glossary", entries))


def report(evidence: Evidence, status: Status, focus: Focus) -> str:
    experiment = evidence.experiment
    if focus.baseline is None and focus.variant is None:
        focus = Focus(focus.metric, variant=view.foremost_rival(status, experiment.variant_keys[0]))
    level = numbers.setting(1 - experiment.analysis.alpha)
    closer, charts = explorer(evidence, status, choose(experiment, focus), level)
    health = summary.health(status)
    worrying = status.health.warnings or status.decision.action == "investigate"
    body = [
        summary.heading(evidence, status),
        summary.verdict(evidence, status),
        worrying and health,
        [tables.metric_table(experiment, status, metric) for metric in status.metrics],
        closer,
        tables.segments(experiment, status),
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
