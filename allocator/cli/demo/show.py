"""The demo's main loop, and its table."""

import time
from collections.abc import Callable
from contextlib import suppress

from rich.console import Group, RenderableType
from rich.text import Text

from allocator import Client
from allocator.cli.demo.samples import EXPERIMENTS, RATES, SHOP
from allocator.cli.demo.visitors import Visitors
from allocator.cli.views.screen import console, display, plain, share_bar, table
from allocator.cli.views.status import action, mean
from allocator.client.clients import sign_in_link
from allocator.model.errors import NotFound, Unavailable
from allocator.model.status import Status
from allocator.present import numbers

TICK = 0.25  # seconds
# Visitors a tick: a trickle, which swells slowly enough to see the weights move, and is back after a minute.
RUSH, TRICKLE, RUSH_TICKS = 125, 10, 240
TICKS_A_TABLE, TICKS_A_LINE = 4, 8


def run_demo(client: Client, url: str, revive: Callable[[], None]) -> None:
    for key, experiment in (EXPERIMENTS | SHOP).items():
        client.put_experiment(key, experiment)
    out = console()
    out.print(plain(f"Be a visitor yourself, in the example shop: {url}/shop/"), soft_wrap=True)
    out.print("Simulated visitors are arriving. For the details: allocator status checkout\n")
    view, period = (_table, TICKS_A_TABLE) if out.is_terminal else (_lines, TICKS_A_LINE)
    # A short terminal scrolls the ready message, and its link, out of sight. A log must not get one,
    # and `out.is_terminal` holds for a log too under FORCE_COLOR.
    footer = [plain(f"Dashboard: {sign_in_link(client)}")] if out.file.isatty() else []
    visitors = Visitors(client)
    tick = 0
    with display(out) as show:
        while True:
            began = time.monotonic()
            revive()
            visitors.arrive(min(TRICKLE + 3 * tick, RUSH) if tick < RUSH_TICKS else TRICKLE)
            visitors.act()
            if tick % period == 0:
                show(Group(view(_statuses(client)), *footer))
            tick += 1
            time.sleep(max(0, began + TICK - time.monotonic()))


def _statuses(client: Client) -> list[Status]:
    statuses = []
    for key in EXPERIMENTS:
        with suppress(NotFound, Unavailable):
            statuses.append(client.status(key))
    return statuses


def _table(statuses: list[Status]) -> RenderableType:
    rows = table("", "Subjects", "Truth", "Seen", "P(best)", "Weight now", left=(0, 5))
    for status in statuses:
        decision, primary = status.decision, status.metrics[0]
        verdict = action(decision.action) + plain(f" {decision.variant or ''}")
        title = Text.assemble((status.experiment, "bold"), (f" {status.policy}", "dim"))
        rows.add_row(title, "", "", "", "", verdict)
        for variant, result in zip(status.variants, primary.variants, strict=True):
            rows.add_row(
                plain(f"  {variant.key}"),
                f"{variant.subjects:,}",
                numbers.rate(RATES[status.experiment].get(variant.key)),
                mean(primary, result),
                numbers.probability(result.probability_best),
                share_bar(variant.weight),
            )
        rows.add_row()
    note = "A bandit spends few visitors on losers, so its proof comes later than a split's."
    return Group(rows, Text(note, "dim"))


def _lines(statuses: list[Status]) -> RenderableType:
    lines = []
    for status in statuses:
        weights = ", ".join(f"{variant.key} {variant.weight:.0%}" for variant in status.variants)
        verdict = f"{status.decision.action} {status.decision.variant or ''}".strip()
        lines.append(
            f"{status.experiment} ({status.policy}): {status.subjects:,} subjects; {weights}; {verdict}"
        )
    return Group(*map(plain, lines))
