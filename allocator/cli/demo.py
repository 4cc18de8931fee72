"""What `allocator demo` shows: sample experiments, simulated visitors, and a table of what they find."""

import heapq
import itertools
import random
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import NamedTuple

from msgspec import json
from rich.console import Group, RenderableType
from rich.text import Text

from allocator import Client
from allocator.cli.views.screen import console, display, plain, share_bar, table
from allocator.cli.views.status import action
from allocator.model.errors import NotFound, Unavailable
from allocator.model.experiment import Analysis, Experiment, Policy, Segment, Variant
from allocator.model.metric import Metric
from allocator.model.status import Status
from allocator.present import numbers
from allocator_client.backend import AssignArguments
from allocator_client.clients import sign_in_link

TICK = 0.25  # seconds
# Visitors a tick: a trickle, which swells slowly enough to see the weights move, and is back after a minute.
RUSH, TRICKLE, RUSH_TICKS = 125, 10, 240
TICKS_A_TABLE, TICKS_A_LINE = 4, 8

WINDOW = "PT4S"  # short, so that cohorts mature and verdicts show while you watch
LONGEST_DELAY = 2.0  # seconds from a visit to its events

# Each device's share of visitors, and how keen they are beside the average.
DEVICES = {"phone": (0.6, 0.85), "desktop": (0.3, 1.3), "tablet": (0.1, 1.0)}

# The true rate of each experiment's primary metric.
RATES = {
    "checkout": {"control": 0.10, "one-page": 0.135},
    "headline": {"control": 0.04, "question": 0.05, "how-to": 0.09, "numbers": 0.055},
    "signup": {"control": 0.06, "free-trial": 0.11, "discount": 0.07},
}
SUPPORT_RATE = 0.02  # the same in both checkouts, so the guardrail holds
BOLD = Analysis(mde=0.5)  # a test is quickest when it is tuned to the size of lift that is at stake

EXPERIMENTS = {
    "checkout": Experiment(
        description="Does a one-page checkout sell more?",
        variants=[Variant("control", payload={"steps": 3}), Variant("one-page", payload={"steps": 1})],
        metrics=[
            Metric("purchase", window=WINDOW),
            Metric("revenue", type="value", event="purchase", cap=500, window=WINDOW),
            Metric("support", guardrail=True, goal="decrease", window=WINDOW),
        ],
        segments=[Segment("device", list(DEVICES))],
    ),
    "headline": Experiment(
        description="Which headline gets read?",
        variants=[
            Variant("control", payload={"text": "Our guide to coffee at home"}),
            Variant("question", payload={"text": "Is your coffee as good as it could be?"}),
            Variant("how-to", payload={"text": "How to brew café coffee in four minutes"}),
            Variant("numbers", payload={"text": "Seven ways to better coffee"}),
        ],
        policy=Policy("thompson", floor=0.05),  # enough for the control to prove the winner
        analysis=BOLD,
        metrics=[Metric("click", window=WINDOW)],
    ),
    "signup": Experiment(
        description="Which offer brings subscribers?",
        variants=[
            Variant("control", payload={"text": "Subscribe"}),
            Variant("free-trial", payload={"text": "Try a month for free"}),
            Variant("discount", payload={"text": "Subscribe and save 10%"}),
        ],
        policy=Policy("adaptive"),
        analysis=BOLD,
        metrics=[Metric("subscribe", window=WINDOW)],
    ),
}

# The example shop's own experiments. Only real visitors enter them.
SHOP = json.decode(
    (files("allocator") / "web/static/shop/experiments.json").read_bytes(), type=dict[str, Experiment]
)


class VisitorAction(NamedTuple):
    due: float
    subject: str
    event: str
    value: float | None = None


class Visitors:
    """They know the server only through the Python client."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._random = random.Random()
        self._numbers = itertools.count(1)
        self._actions: list[VisitorAction] = []

    def arrive(self, count: int) -> None:
        """Each visitor sees every experiment, and may decide to act a little later."""
        devices = self._random.choices(list(DEVICES), [share for share, _ in DEVICES.values()], k=count)
        visitors = {f"visitor-{next(self._numbers)}": device for device in devices}
        requests = [
            AssignArguments(experiment=key, subject=subject, attributes={"device": device})
            for subject, device in visitors.items()
            for key in EXPERIMENTS
        ]
        for request, answer in zip(requests, self._client.assign_batch(requests), strict=True):
            # Whoever tries the demo may delete an experiment, or make another under its key.
            if answer.variant in RATES[answer.experiment]:
                subject = str(request["subject"])
                self._decide(subject, answer.experiment, answer.variant, DEVICES[visitors[subject]][1])

    def _decide(self, subject: str, key: str, variant: str, keenness: float) -> None:
        due = time.monotonic() + self._random.triangular(0, LONGEST_DELAY, 0)
        if self._random.random() < RATES[key][variant] * keenness:
            event = EXPERIMENTS[key].metrics[0].key
            basket = round(self._random.lognormvariate(3.7, 0.5), 2) if event == "purchase" else None
            heapq.heappush(self._actions, VisitorAction(due, subject, event, basket))
        if key == "checkout" and self._random.random() < SUPPORT_RATE:
            heapq.heappush(self._actions, VisitorAction(due, subject, "support"))

    def act(self) -> None:
        while self._actions and self._actions[0].due <= time.monotonic():
            _, subject, event, value = heapq.heappop(self._actions)
            self._client.track(subject, event, value)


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
    rows = table("", "Subjects", "Truth", "Seen", "Chance best", "Weight now", left=(0, 5))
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
                numbers.mean(primary.kind, result.mean),
                numbers.probability(result.probability_best),
                share_bar(variant.weight),
            )
        rows.add_row()
    note = "Adaptive keeps visitors on the control only until the proof is in hand."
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
