"""The latest events, and the names that have been sent, in the terminal."""

from rich.console import Group, RenderableType
from rich.text import Text

from allocator.cli.views.screen import plain, table
from allocator.model.arrivals import Arrival, SeenEvent
from allocator.present import numbers

NONE_YET = "No such event has come yet."


def _result(arrival: Arrival) -> Text:
    lines = [
        plain(f"{one.metric}: {one.why or 'Counted'}", "yellow" if one.why else "green")
        for one in arrival.outcomes
    ]
    return Text("\n").join(lines) if lines else Text("No metric listens to it", "dim")


def arrivals_view(arrivals: list[Arrival]) -> RenderableType:
    rows = table("Received (UTC)", "Event", "Subject", "Value", "Properties", "Result", left=(0, 1, 2, 4, 5))
    for one in arrivals:
        rows.add_row(
            f"{one.received:%Y-%m-%d %H:%M:%S}",
            plain(one.event),
            one.subject[:8],
            "" if one.value is None else numbers.total(one.value),
            plain(", ".join(f"{name}={value}" for name, value in (one.properties or {}).items())),
            _result(one),
        )
    return rows if arrivals else NONE_YET


def seen_view(seen: list[SeenEvent]) -> RenderableType:
    names = table("Event", "Sent", "With a token", "Has values", "Last received (UTC)")
    properties = table("Property", "Commonest values", left=(0, 1))
    for one in seen:
        figures = f"{one.count:,}", f"{one.with_token:,}", "yes" if one.has_values else "no"
        names.add_row(plain(one.event), *figures, f"{one.last_received:%Y-%m-%d %H:%M:%S}")
        for found in one.properties or ():
            properties.add_row(plain(found.name), plain(", ".join(found.examples)))
    if not seen:
        return NONE_YET
    return Group(names, "", properties) if properties.row_count else names
