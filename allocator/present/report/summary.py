"""What a reader wants first: what was tested, the verdict, and whether to trust it."""

from datetime import UTC, datetime

from allocator.model.fixed_horizon import Findings
from allocator.model.status import BanditGain, MetricResult, Status
from allocator.present import numbers
from allocator.present.report.markup import Html, card_head, h, term
from allocator.results.evidence import Evidence

TONES = {"wait": "plain", "leading": "accent", "ship": "good", "keep_control": "warn", "investigate": "bad"}
SIGNS = {"plain": "…", "accent": "↗", "good": "✓", "warn": "!", "bad": "!"}
POLICIES = {
    "fixed": "Fixed split",
    "epsilon_greedy": "Epsilon-greedy bandit",
    "thompson": "Thompson sampling bandit",
    "top_two": "Top-two bandit",
}
ALARMS = {
    "sample_ratio": "Do not trust these results",
    "withdrawn": "Verdict withdrawn",
    "trade_off": "Weigh a trade-off",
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
        facts = [POLICIES[status.policy], *facts, f"As of {_day(evidence.run_state.now, ', %H:%M')} UTC"]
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
    if status.decision.reason in ALARMS:
        return ALARMS[status.decision.reason]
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
        f"{one.variant} is {numbers.direction(metric, one)[1]} than {one.baseline}"
        for one in tested
        if one.lead and one.lead.significant
    ]
    more = [f"and {len(found) - MOST_NAMED} more"] * (len(found) > MOST_NAMED)
    text = "; ".join(found[:MOST_NAMED] + more) or "no significant difference"
    return h("p.aside", f"If the sample size was fixed beforehand: {text}.") if tested else None


def _figure(label: object, value: object, note: str) -> Html:
    return h(".figure", h("dt", label), h("dd.value", value), h("dd.muted", note))


def _gain(bandit: BanditGain, primary: MetricResult) -> Html:
    """Where lower is better, a gain is fewer events."""
    sign = -1 if primary.goal == "decrease" else 1
    amount = f"{abs(bandit.gain):,.1f} {'fewer' if sign * bandit.gain < 0 else 'more'}"
    note = f"{bandit.metric}, {numbers.lift(bandit.relative_gain and sign * bandit.relative_gain)}"
    return _figure(term("bandit_gain", "Against an equal split"), amount, note)


def verdict(evidence: Evidence, status: Status) -> Html:
    decision, primary, epochs = status.decision, status.metrics[0], evidence.counts.epochs
    tone = TONES[decision.action]
    final = decision.action in ("ship", "keep_control") and from_server(evidence)
    basis = final and h(
        "small", "A verdict goes by ", term("matured", "closed windows"), ". The tables have everyone."
    )
    call = h(
        "div", h("h2", _headline(status)), h("p", decision.explanation), basis, _at_a_fixed_horizon(status)
    )

    shown = [
        _figure(term("subjects", "Subjects"), f"{status.subjects:,}", f"in {len(status.variants)} variants")
    ]
    best = max(primary.variants, key=lambda one: one.probability_best or 0)
    if primary.trusted and best.probability_best and any(one.conversions for one in primary.variants):
        chance = f"{numbers.probability(best.probability_best)} chance, on {primary.key}"
        if not evidence.experiment.variants[primary.variants.index(best)].weight:
            chance += "; retired"
        shown.append(_figure(term("probability_best", "Likeliest best"), h("bdi", best.key), chance))
    if status.bandit and status.subjects:
        shown.append(_gain(status.bandit, primary))
    if from_server(evidence) and status.subjects:
        first, last = _day(epochs.opened.min()), _day(epochs.last_enrolment.max())
        shown.append(_figure("Enrolled", first, "within the day" if first == last else f"to {last}"))
    if from_server(evidence) and status.state in ("stopped", "archived"):
        shown.append(
            _figure("Serving", h("bdi", status.winner or status.variants[0].key), "since it was stopped")
        )
    sign = h("span.sign", SIGNS[tone], aria_hidden="true")
    return h("section.card.flush", h(f".call.{tone}", sign, call), h("dl.figures", shown), id="verdict")


def _check(tone: str, title: object, note: str = "") -> Html:
    sign = h(f"span.sign.{tone}", SIGNS[tone], aria_hidden="true")
    return h("li", sign, h("div", h("strong", title), note and h("p.muted", note)))


def health(status: Status) -> Html:
    ratio, checks = status.health.sample_ratio, []
    if status.subjects:
        title = term("sample_ratio", "The split is uneven" if ratio.alarm else "The split is as intended")
        note = f"Sample ratio test, p-value {numbers.p_value(ratio.p_value)}"
        checks.append(_check("bad" if ratio.alarm else "good", title, note))
    checks += [_check("warn", warning) for warning in status.health.warnings]
    for metric in status.metrics:
        guarded = [(one.variant, one.guardrail) for one in metric.comparisons if one.guardrail]
        if harmful := [key for key, check in guarded if check.harmed]:
            checks.append(_check("bad", f"The guardrail {metric.key} is harmed", "By " + ", ".join(harmful)))
        elif guarded and not any(variant.conversions for variant in metric.variants):
            checks.append(_check("plain", f"No event yet for the guardrail {metric.key}"))
        elif any(check.margin_met is False for _, check in guarded):
            checks.append(_check("plain", f"Harm to the guardrail {metric.key} is not ruled out yet"))
        elif guarded and metric.trusted:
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
