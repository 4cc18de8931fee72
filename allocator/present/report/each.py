"""The report of `--each`: a summary, and every comparison in one table."""

from allocator.model.each import EachFindings
from allocator.present import each, numbers
from allocator.present.report.markup import Html, badge, card_head, h
from allocator.present.report.page import document

MOST_ROWS = 100  # that are shown before the rest is asked for


def each_report(found: EachFindings) -> str:
    names, rows, failures = [", ".join(found.each), *each.HEADINGS], each.rows(found), each.failures(found)

    def row(one: each.Row) -> Html:
        cells = [*one[1:7], one.result.text and badge(*one.result), one.verdict]
        named = zip(cells, each.HEADINGS, strict=True)
        return h(
            "tr",
            h("th.lead", h("bdi", one.group), scope="row"),
            [h("td.number", cell, data_name=name) for cell, name in named],
        )

    def table(some: list[each.Row]) -> Html:
        head = h("thead", h("tr", h("th", names[0]), [h("th.number", name) for name in names[1:]]))
        return h("table.variants", head, h("tbody", map(row, some)))

    rest = rows[MOST_ROWS:]
    more = rest and h("details", h("summary", f"The other {len(rest):,}"), table(rest))
    groups = h("p.muted", numbers.plural(len(found.groups), "group"))
    body = [
        h("header.masthead", h("p.kicker", "Experiment report"), h(".title", h("h1", found.source)), groups),
        h("section.card", card_head("Summary"), [h("p", line) for line in each.summary(found)]),
        h(
            "section.card.flush",
            card_head("Comparisons", "The smallest p-value comes first."),
            table(rows[:MOST_ROWS]),
            more,
        ),
        failures and h("section.card", card_head("Not analysed"), [h("p", line) for line in failures]),
    ]
    return document(found.source, body)
