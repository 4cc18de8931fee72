"""The models' results as a terminal shows them."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.rule import Rule

from allocator.cli.views.screen import plain, table
from allocator.model.fixed_horizon import Findings
from allocator.present.fitted import sections


def models_view(findings: Findings) -> Iterator[RenderableType]:
    notes, shown = findings.models.notes if findings.models else [], list(sections(findings))
    if notes or shown:
        yield from ("", Rule("Models, if the sample size was fixed beforehand", align="left", style="dim"))
    yield from map(plain, notes)
    for section in shown:
        yield from ("", plain(section.title, "bold"))
        yield from (plain(text, "bold yellow") for text in section.warnings)
        yield from map(plain, section.findings)
        for grid in section.grids:
            rows = table(*map(plain, grid.headings), left=grid.words)
            for row in grid.rows:
                rows.add_row(*map(plain, row))
            yield from ("", rows)
        yield from (plain(text, "dim") for text in section.notes)
