"""The demo's experiments, and the truth that they are to find."""

from importlib.resources import files

from msgspec import json

from allocator.model.experiment import Analysis, Experiment, Policy, Segment, Variant
from allocator.model.metric import Metric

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
        policy=Policy("epsilon_greedy", epsilon=0.2),
        analysis=BOLD,
        metrics=[Metric("subscribe", window=WINDOW)],
    ),
}

# The example shop's own experiments. Only real visitors enter them.
SHOP = json.decode(
    (files("allocator") / "web/static/shop/experiments.json").read_bytes(), type=dict[str, Experiment]
)
