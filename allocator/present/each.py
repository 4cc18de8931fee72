"""Many analyses in a few words and one table, for the terminal and the report."""

from collections import Counter
from typing import NamedTuple

from allocator.model.each import EachFindings
from allocator.model.fixed_horizon import Findings
from allocator.present import numbers, view


class Row(NamedTuple):
    group: str
    comparison: str
    subjects: str
    means: str
    lift: str
    p_value: str
    corrected: str
    result: view.Badge
    verdict: str


HEADINGS = ["Comparison", "Subjects", "Means", "Lift", "p", "Corrected", "At a fixed size", "Verdict"]


def summary(found: EachFindings) -> list[str]:
    analysed = [group.findings for group in found.groups if group.findings]
    correction = found.correction.replace("_", "-").title()
    after = (
        "with no correction"
        if found.correction == "none"
        else f"after {correction}'s correction for them all"
    )
    actions = Counter(one.decision.action for one in analysed)
    verdicts = ", ".join(f"{action} {count:,}" for action, count in actions.most_common())
    lines = [
        f"If the sample sizes were fixed beforehand: {found.significant:,} of "
        f"{numbers.plural(found.comparisons, 'comparison')} significant at {found.alpha:g}, {after}.",
        f"However often the results were looked at, with alpha {analysed[0].alpha:.2g} for each: {verdicts}.",
    ]
    if alarms := sum(one.health.sample_ratio.alarm for one in analysed):
        lines.append(
            f"Groups whose variants' sizes do not fit the split, so that their tests may mislead: {alarms:,}."
        )
    if failed := len(found.groups) - len(analysed):
        lines.append(f"Groups that could not be analysed: {failed:,}.")
    notes = Counter(note.rpartition(": ")[0] or note for one in analysed for note in one.source.notes)
    return [
        *lines,
        *found.notes,
        *(f"In {numbers.plural(n, 'group')}: {note.removesuffix('.')}." for note, n in notes.most_common(10)),
    ]


def rows(found: EachFindings) -> list[Row]:
    """Every comparison, the smallest p-value first."""
    every = [row for group in found.groups if group.findings for row in _rows(group.findings)]
    return [row for _, row in sorted(every, key=lambda one: one[0])]


def failures(found: EachFindings) -> list[str]:
    return [f"{', '.join(group.values.values())}: {group.error}" for group in found.groups if group.error]


def _rows(findings: Findings) -> list[tuple[float, Row]]:
    found, decision = [], findings.decision
    for metric in findings.metrics:
        seen = {one.key: one for one in metric.variants}
        for one in metric.comparisons:
            lead, pair = one.lead, (seen[one.variant], seen[one.baseline])
            p_value = lead.p_value if lead else None
            result = view.direction(metric, one) if lead and lead.significant else view.Badge("plain", "")
            row = Row(
                findings.experiment,
                f"{metric.key}: " * (len(findings.metrics) > 1) + f"{one.variant} against {one.baseline}",
                f"{pair[0].subjects + pair[1].subjects:,}",
                " against ".join(numbers.mean(metric.kind, side.mean) for side in pair),
                numbers.lift(one.lift),
                numbers.precise_p_value(p_value),
                numbers.precise_p_value(lead.corrected[findings.method.correction] if lead else None),
                result,
                f"{decision.action} {decision.variant or ''}".strip(),
            )
            found.append((2 if p_value is None else p_value, row))
    return found
