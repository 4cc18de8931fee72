"""What a reader wants first: what was tested, the verdict, and whether to trust it."""

from datetime import UTC, datetime

from allocator.model import figures
from allocator.model.classical import Findings
from allocator.model.status import Status
from allocator.offline.report.markup import Html, card_head, h, term
from allocator.offline.report.tables import direction
from allocator.results.evidence import Evidence

TONES = {"wait": "plain", "leading": "accent", "ship": "good", "keep_control": "warn", "investigate": "bad"}
SIGNS = {"plain": "…", "accent": "↗", "good": "✓", "warn": "!", "bad": "!"}
POLICIES = {
    "fixed": "Fixed split",
    "epsilon_greedy": "Epsilon-greedy bandit",
    "thompson": "Thompson sampling bandit",
    "top_two": "Top-two bandit",
}
MOST_NAMED = 5


def _day(seconds: float, clock: str = "") -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%d %b %Y{clock}}".removeprefix("0")


def from_server(evidence: Evidence) -> bool:
    """Another file has no state, and its times may be no dates."""
    return evidence.experiment.key is not None


def heading(evidence: Evidence, status: Status) -> Html:
    facts = [f"{len(status.variants)} variants"]
    state = None
    if from_server(evidence):
        state = h(f"span.state.{status.state}", status.state.capitalize())
        facts = [POLICIES[status.policy], *facts, f"As of {_day(evidence.standing.now, ', %H:%M')} UTC"]
    if isinstance(status, Findings):
        facts.append(f"{status.source.rows:,} rows of {status.source.shape}")
    return h(
        "header.masthead",
        h("p.kicker", "Experiment report"),
        h(".title", h("h1", status.experiment), state),
        evidence.experiment.description and h("p.description", evidence.experiment.description),
        h("p.muted", " · ".join(facts)),
    )


def _headline(status: Status) -> object:
    over, name = status.state in ("stopped", "archived"), h("bdi", status.decision.variant)
    if status.decision.doubted:
        return "Check this verdict"
    return {
        "ship": [name, " won"] if over else ["Ship ", name],
        "leading": [name, " was leading" if over else " is leading"],
        "keep_control": "Keep the control",
        "investigate": "Investigate first",
        "wait": "No clear winner" if over else "Too early to call",
    }[status.decision.action]


def _at_a_fixed_horizon(status: Status) -> Html | None:
    """A file's test may have had its size fixed, and then a milder test holds."""
    if not isinstance(status, Findings) or status.health.sample_ratio.alarm:
        return None
    metric = status.metrics[0]
    tested = [one for one in metric.comparisons if one.lead]
    found = [
        f"{one.variant} is {direction(metric, one)[1]} than {one.baseline}"
        for one in tested
        if one.lead and one.lead.significant
    ]
    more = [f"and {len(found) - MOST_NAMED} more"] * (len(found) > MOST_NAMED)
    text = "; ".join(found[:MOST_NAMED] + more) or "no significant difference"
    return h("p.aside", f"If the sample size was fixed beforehand: {text}.") if tested else None


def _figure(label: object, value: object, note: str) -> Html:
    return h(".figure", h("dt", label), h("dd.value", value), h("dd.muted", note))


def verdict(evidence: Evidence, status: Status) -> Html:
    decision, primary, epochs = status.decision, status.metrics[0], evidence.counts.epochs
    tone, text = "warn" if decision.doubted else TONES[decision.action], decision.summary
    for opening in (f"Ship {decision.variant}: ", "Too early to call: "):
        if text.startswith(opening):  # the headline has said it
            text = text[len(opening)].upper() + text[len(opening) + 1 :]
    final = decision.action in ("ship", "keep_control") and from_server(evidence)
    basis = final and h(
        "small", "A verdict goes by ", term("matured", "closed windows"), ". The tables have everyone."
    )
    call = h("div", h("h2", _headline(status)), h("p", text), basis, _at_a_fixed_horizon(status))

    shown = [
        _figure(term("subjects", "Subjects"), f"{status.subjects:,}", f"in {len(status.variants)} variants")
    ]
    best = max(primary.variants, key=lambda one: one.probability_best or 0)
    if best.probability_best and any(one.conversions for one in primary.variants):
        chance = f"{figures.probability(best.probability_best)} chance, on {primary.key}"
        shown.append(_figure(term("probability_best", "Likeliest best"), h("bdi", best.key), chance))
    if status.bandit and status.subjects:
        note = f"{status.bandit.metric}, {figures.lift(status.bandit.relative_gain)}"
        shown.append(
            _figure(term("bandit_gain", "Gain over an equal split"), f"{status.bandit.gain:+,.1f}", note)
        )
    if from_server(evidence) and status.subjects:
        first, last = _day(epochs.opened.min()), _day(epochs.last_enrolment.max())
        shown.append(_figure("Enrolled", first, "within the day" if first == last else f"to {last}"))
    if status.winner:
        shown.append(_figure("Serving", h("bdi", status.winner), "since it was stopped"))
    sign = h("span.sign", SIGNS[tone], aria_hidden="true")
    return h("section.card.flush", h(f".call.{tone}", sign, call), h("dl.figures", shown), id="verdict")


def _check(tone: str, title: object, note: str = "") -> Html:
    sign = h(f"span.sign.{tone}", SIGNS[tone], aria_hidden="true")
    return h("li", sign, h("div", h("strong", title), note and h("p.muted", note)))


def health(status: Status) -> Html:
    ratio, checks = status.health.sample_ratio, []
    if status.subjects:
        title = term("sample_ratio", "The split is uneven" if ratio.alarm else "The split is as intended")
        note = f"Sample ratio test, p-value {figures.p_value(ratio.p_value)}"
        checks.append(_check("bad" if ratio.alarm else "good", title, note))
    checks += [_check("warn", warning) for warning in status.health.warnings]
    for metric in status.metrics:
        guarded = [(one.variant, one.guardrail) for one in metric.comparisons if one.guardrail]
        if harmful := [key for key, check in guarded if check.harmed]:
            checks.append(_check("bad", f"The guardrail {metric.key} is harmed", "By " + ", ".join(harmful)))
        elif any(check.margin_met is False for _, check in guarded):
            checks.append(_check("plain", f"Harm to the guardrail {metric.key} is not ruled out yet"))
        elif guarded and status.subjects:
            checks.append(_check("good", f"No clear harm to the guardrail {metric.key}"))
        if missed := [
            f"{count:,} {why.replace('_', ' ')}" for why, count in metric.uncounted.items() if count
        ]:
            title = term("uncounted", f"Events that did not count toward {metric.key}")
            checks.append(_check("plain", title, ", ".join(missed)))
    if isinstance(status, Findings):
        source = status.source
        if source.weights_assumed:
            checks.append(_check("plain", "An equal split was assumed"))
        if source.in_two_variants:
            title = h("span", f"Subjects in two variants: {source.in_two_variants:,}")
            checks.append(_check("warn", title, "Each belongs to its first."))
        checks += [_check("plain", note) for note in source.notes]
    head = card_head("Health", "Whether these data can be taken at face value.")
    return h(
        "section.card", head, h("ul.checks", checks or _check("plain", "Nothing to check yet")), id="health"
    )
