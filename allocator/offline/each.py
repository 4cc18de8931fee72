"""`--each`: one analysis for each group of rows, corrected for their number."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from allocator.model.each import EachFindings, Group
from allocator.model.errors import Invalid
from allocator.model.fixed_horizon import Findings, Method
from allocator.offline.files.table import Question, Table
from allocator.offline.findings.conclude import correct
from allocator.offline.shaping.selection import each
from allocator.offline.shaping.table_spec import TableSpec
from allocator.offline.study import OnProgress

Analyse = Callable[[Table, TableSpec, str], Findings]


def analyze_each(
    table: Table, spec: TableSpec, name: str, method: Method, analyse: Analyse, progress: OnProgress
) -> EachFindings:
    """Verdicts and intervals divide alpha among the groups. The leading tests of them all are one family."""
    parts, alpha = list(each(table, spec.each)), spec.analysis.alpha
    if method.correction != "none":
        spec = replace(spec, analysis=msgspec.structs.replace(spec.analysis, alpha=alpha / len(parts)))
    groups = []
    for at, (values, part) in enumerate(parts):
        title = ", ".join(values.values())
        progress(f"Analysing {title}", at / len(parts))
        try:
            groups.append(Group(values, analyse(part, spec, title)))
        except Invalid as error:
            # How the file is to be read is not one group's trouble.
            if isinstance(error, Question) and "control" not in error.likeliest:
                raise Question(f"{title}: {error}", **error.likeliest) from None
            groups.append(Group(values, error=str(error)))
    if all(group.error for group in groups):
        raise Invalid(
            f"no group could be analysed; {', '.join(groups[0].values.values())}: {groups[0].error}"
        )

    metrics = [metric for group in groups if group.findings for metric in group.findings.metrics]
    leads = correct(metrics, method.correction, alpha)
    significant = sum(lead.significant for lead in leads)
    return EachFindings(
        name, spec.each, alpha, method.correction, len(leads), significant, table.notes, groups
    )
