"""An analyst's job: the report. Workers import this module, so numpy stays inside the function."""

from typing import TYPE_CHECKING

from allocator.model.history import Focus

if TYPE_CHECKING:
    from allocator.service.reader import Reader


async def report_html(reader: "Reader", key: str, focus: Focus) -> bytes:
    from allocator.offline.report.page import report
    from allocator.results.evidence import Evidence

    snapshot = await reader.snapshot(key, by_segment=True, metric=focus.metric)
    evidence = Evidence(snapshot.run.document(), snapshot.counts, snapshot.standing)
    return report(evidence, snapshot.status(), focus).encode()
