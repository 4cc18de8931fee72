import asyncio
import random
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pandas as pd
import pytest

from allocator import Client, analyze
from allocator.model.errors import Invalid
from allocator.model.subject_ids import handle_of
from allocator.service.experiments.cache import ExperimentCache
from allocator.store.store import Store
from tests.service.test_backup import FIXTURE, restore
from tests.store.test_to_counts import assert_equal_counts
from tests.support.stocked import SHOPPERS
from tests.support.trial import Trial, counted_and_recounted, ok, people, refused, stamp

REVENUE = {"key": "revenue", "type": "value", "window": "PT100S"}
OPEN = REVENUE | {"server_only": False, "cap": 1000}


class Shop(Trial):
    """One subject is enrolled. `at` is an event's time, in seconds from then."""

    def __init__(self, server, *metrics):
        super().__init__(server, metrics=list(metrics) or [REVENUE])
        [self.buyer] = people(1)
        self.assign(self.buyer)
        self.opened = time.time()

    def body(self, value, id, at=None, **fields):
        dated = {} if at is None else {"timestamp": stamp(self.opened + at)}
        return {"subject": self.buyer, "event": self.event, "value": value, "id": id, **dated, **fields}

    def post(self, *bodies):
        return ok(self.server.backend.post("/v1/events", json=bodies))

    def send(self, *arguments, **fields):
        receipt = self.post(self.body(*arguments, **fields))
        return next(outcome for outcome in ("counted", "duplicate", "unmatched") if receipt[outcome])

    def books(self, metric="revenue"):
        """The total, and how many refunds found nothing to take back."""
        found = self.metric(metric)
        return sum(one["total"] for one in found["variants"]), found["uncounted"].get("nothing_to_refund", 0)


@pytest.mark.parametrize("named", [{"refund_of": "order"}, {}])
def test_a_refund_counts_after_the_window_and_the_stop_until_the_archive(server, named):
    shop = Shop(server)
    shop.send(100, "order")
    assert shop.send(-10, "late", at=200, **named) == "counted"
    shop.do("stop")
    assert shop.send(-20, "later", at=250, **named) == "counted"
    shop.do("archive")
    assert shop.send(-30, "too late", **named) == "unmatched"
    assert shop.books() == (70, 0)


def test_refunds_never_take_more_than_their_order(server):
    shop = Shop(server)
    shop.post(shop.body(50, 1), shop.body(30, 2))
    outcomes = [shop.send(-20, name, refund_of="1") for name in "aabcd"]
    assert outcomes == ["counted", "duplicate", "counted", "counted", "unmatched"]
    assert shop.books() == (30, 1)


def test_a_refund_counts_only_in_the_metrics_that_counted_its_order(server):
    shop = Shop(server, REVENUE, REVENUE | {"key": "longer", "window": "P1D"})
    shop.post(shop.body(1, "early", at=-60), shop.body(10, "timely"), shop.body(100, "late", at=150))
    shop.post(*(shop.body(-500, f"undo {name}", refund_of=name) for name in ("early", "late", "unheard of")))
    assert (shop.books(), shop.books("longer")) == ((10, 3), (10, 2))


@pytest.mark.parametrize("same_batch", [True, False])
@pytest.mark.parametrize("named", [{"refund_of": "order"}, {}])
def test_a_refund_may_overtake_its_order(server, same_batch, named):
    shop = Shop(server)
    refund, order = shop.body(-20, "refund", at=9, **named), shop.body(50, "order", at=1)
    if same_batch:
        shop.post(refund, refund, order)
    else:
        shop.post(refund, refund)
        assert shop.books() == (0, 1)
        shop.post(order)
    assert shop.books() == (30, 0)
    assert shop.post(refund, order)["duplicate"] == 2


def test_a_refund_that_names_no_order_never_takes_from_a_later_one(server):
    shop = Shop(server)
    exchange = shop.body(-40, "of an order from before the experiment"), shop.body(25, "new")
    shop.post(*exchange)
    shop.post(*exchange, shop.body(-5, "dated before the enrolment", at=-60))
    assert shop.books() == (25, 2)


@pytest.mark.parametrize("same_batch", [True, False])
def test_a_refund_finds_its_order_under_any_linked_id(server, same_batch):
    shop, (account, phone) = Shop(server, REVENUE, {"key": "orders", "type": "count"}), people(2)
    shop.assign(phone)
    for other in (shop.buyer, phone):
        ok(server.backend.post("/v1/links", json={"subject": account, "same_as": other}))
    ok(server.anyone.post("/v1/events", json=shop.body(None, "order")))  # a decoy, which only a count takes
    events = [
        shop.body(100, "order", subject=phone),
        shop.body(30, "other order", subject=account),
        shop.body(-1, "a", refund_of="order"),
        shop.body(-2, "b", refund_of="order", subject=account),
        shop.body(-30, "c"),
    ]
    for batch in [events] if same_batch else [[event] for event in events]:
        shop.post(*batch)
    assert shop.post(*events)["duplicate"] == 5
    assert shop.books() == (97, 0)


@pytest.mark.parametrize("same_batch", [True, False])
def test_a_refund_that_names_no_order_goes_once_to_a_linked_id_that_has_bought(server, same_batch):
    shop, [phone] = Shop(server, REVENUE, OPEN | {"key": "open"}), people(1)
    shop.assign(phone)
    ok(server.backend.post("/v1/links", json={"subject": phone, "same_as": shop.buyer}))
    ok(server.anyone.post("/v1/events", json=shop.body(7, "b", subject=phone)))  # a decoy
    events = [shop.body(100, "order"), shop.body(-30, "a", subject=phone), shop.body(-70, "b", subject=phone)]
    for batch in [events] if same_batch else [[event] for event in events]:
        shop.post(*batch)
    assert shop.books() == (0, 0)
    shop.send(50, "later", subject=phone)
    assert shop.post(*events)["duplicate"] == 3
    assert shop.books() == (50, 0)


@pytest.mark.parametrize("ordered_on", ["laptop", "phone"])
def test_a_refund_waits_for_its_order_under_every_enrolled_id(server, ordered_on):
    shop, (account, phone) = Shop(server), people(2)
    shop.assign(phone)
    for other in (shop.buyer, phone):
        ok(server.backend.post("/v1/links", json={"subject": account, "same_as": other}))
    early = shop.body(-30, "early", refund_of="order", subject=account)
    for _ in range(2):
        shop.post(early)
    assert shop.books() == (0, 1)
    shop.send(100, "order", subject=account, same_as=phone if ordered_on == "phone" else shop.buyer)
    assert shop.books() == (70, 0)
    shop.post(early, shop.body(-5, "late", refund_of="order", subject=account))
    assert shop.books() == (65, 0)


BROWSER, BACKEND = "anyone", "backend"


@pytest.mark.parametrize(
    ("events", "total"),
    [
        ([(BROWSER, 100, "o"), (BACKEND, -100, "r"), (BACKEND, 90, "o")], 0),
        ([(BACKEND, 100, "p"), (BROWSER, 80, "o"), (BACKEND, -150, "r"), (BACKEND, 81, "o")], 31),
        ([(BROWSER, 1, "o"), (BACKEND, -100, "r", 9), (BACKEND, 100, "o", 1)], 0),
        ([(BROWSER, 1, "o"), (BACKEND, -100, "r", 9), (BACKEND, 100, "o", 20)], 99),
        ([(BACKEND, -40, "r", -1), (BROWSER, 25, "o"), (BACKEND, 30, "o")], 30),
        ([(BROWSER, 100, "o"), (BACKEND, -100, "r"), (BACKEND, 10, "o"), (BACKEND, 100, "p", -1)], 10),
        ([(BROWSER, 900, "o"), (BACKEND, 0, "o")], 0),
        ([(BROWSER, 900, "o"), (BACKEND, None, "o")], 900),
    ],
)
def test_the_backends_value_replaces_a_browsers_and_refunds_stay(server, events, total):
    shop = Shop(server, OPEN)
    for _ in ("first try", "retry"):
        for sender, *event in events:
            ok(getattr(server, sender).post("/v1/events", json=shop.body(*event)))
        assert shop.books()[0] == total


@pytest.mark.parametrize(("at", "reason"), [(-30 * 86400, "before_enrolment"), (200, "window_closed")])
@pytest.mark.parametrize("claimed", [1, 700])
def test_a_browsers_copy_cannot_make_an_order_count_that_the_backend_dates_outside(
    server, at, reason, claimed
):
    shop = Shop(server, OPEN)
    shop.send(50, "other")
    ok(server.anyone.post("/v1/events", json=shop.body(claimed, "order")))
    assert [shop.send(700, "order", at=at) for _ in range(2)] == ["unmatched"] * 2
    shop.send(-700, "refund", refund_of="order")
    assert shop.books() == (50, 1)
    assert shop.metric("revenue")["uncounted"][reason] == 2


def test_a_correction_without_a_timestamp_has_the_time_of_the_browsers_copy(server):
    shop = Shop(server, OPEN)
    ok(server.anyone.post("/v1/events", json=shop.body(10, "order")))
    time.sleep(0.01)
    shop.send(-30, "refund")
    shop.do("stop")
    assert shop.send(100, "order") == "counted"
    assert shop.books() == (70, 0)


def test_erasure_takes_orders_and_waiting_refunds_with_it(server):
    shop = Shop(server)
    shop.post(shop.body(50, 1), shop.body(-9, "a", refund_of=2), shop.body(-70, "b", at=60))
    ok(server.admin.request("DELETE", "/v1/subjects", json={"subject": shop.buyer}))
    shop.assign(shop.buyer)
    shop.post(shop.body(40, 2), shop.body(-5, "c", refund_of=1))
    assert shop.books()[0] == 40


def test_a_stranger_can_neither_refund_nor_block_an_order_or_a_refund(server):
    shop = Shop(server, REVENUE, OPEN | {"key": "open"})
    shop.send(100, "first")
    forged = [shop.body(-100, "theft"), shop.body(0, "second"), shop.body(0, "refund")]
    ok(server.anyone.post("/v1/events", json=forged))
    assert shop.books("open") == (100, 0)
    assert shop.metric("open")["uncounted"]["needs_server_token"] == 1
    refused(server.anyone.post("/v1/events", json=shop.body(-9, "x", refund_of="second")), 403, "refund_of")
    real = shop.body(50, "second"), shop.body(-20, "refund", refund_of="second")
    assert shop.post(*real, *real) == {"accepted": 4, "counted": 2, "duplicate": 2, "unmatched": 0}
    assert shop.books() == shop.books("open") == (130, 0)


@pytest.mark.parametrize(("value", "order"), [(None, "order"), (5, "order"), (-5, 7)])
def test_what_cannot_be_a_refund_of_that_order_is_refused(server, value, order):
    body = {"subject": "one", "event": "paid", "id": "7", "value": value, "refund_of": order}
    refused(server.backend.post("/v1/events", json=body), 400, "refund_of")


def test_the_python_client_names_an_order_as_it_sent_it(server):
    shop, order = Shop(server), uuid.uuid4()
    with Client(server.url, server.server_token) as client:
        client.track(shop.buyer, shop.event, 30)
        client.track(shop.buyer, shop.event, 50, id=order)
        client.track(shop.buyer, shop.event, -60, refund_of=order)
    assert shop.books() == (30, 0)
    with Client(server.url) as stranger, pytest.raises(Invalid, match="refund_of"):
        stranger.track(shop.buyer, shop.event, -1, refund_of=order)


def test_an_order_stored_in_format_1_can_be_refunded(start_redis, start_server):
    redis = start_redis()
    restore(redis.url, FIXTURE)
    server = start_server("--redis-url", redis.url)

    def refund(subject, name, value, **named):
        body = {"subject": SHOPPERS[subject], "event": "order", "id": name, "value": value, **named}
        return ok(server.backend.post("/v1/events", json=body))["counted"]

    # Shopper 60 has order 60, of 61. Shopper 40's refund was stored with the orders.
    counted = [
        refund(60, "a", -11, refund_of=60),
        refund(60, "b", -5, refund_of=61),
        refund(40, "refund", -25),
    ]
    assert counted == [1, 0, 0]
    assert refund(60, "c", -500, refund_of=60)
    revenue = ok(server.admin.get("/v1/experiments/checkout/status"))["metrics"][2]
    assert sum(variant["total"] for variant in revenue["variants"]) == 11_300 - 61


def enrolment_times(redis_url, key, subjects):
    """To the millisecond, as the records have them."""

    async def read():
        store = Store(redis_url)
        cache = ExperimentCache(store)
        await cache.refresh()
        parts = store.subjects.scan(cache.runs[key].codec)
        times = {record.id: record.enrolled async for part in parts for record in part}
        await store.redis.close()
        return {one: times[handle_of(cache.installation.salt, one)[:9]] for one in subjects}

    with ThreadPoolExecutor(1) as pool:  # a browser test may have an event loop running in this thread
        return pool.submit(asyncio.run, read()).result()


class Logged(NamedTuple):
    time: float  # since the subject's enrolment
    subject: str
    value: float
    id: str
    refund_of: str | None = None
    event: str = "paid"


def live_and_from_a_log(server, redis_url, metrics, enrolled, events):
    """The trial that was sent the events in this order, and the results of `analyze` for a log of them."""
    prefix = uuid.uuid4().hex[:12]
    metrics = [one | {"event": prefix + one["event"]} if "event" in one else one for one in metrics]
    events = [one._replace(event=prefix + one.event) for one in events]
    trial = Trial(server, metrics=metrics)
    variants = trial.variants(enrolled)
    began = defaultdict(time.time, enrolment_times(redis_url, trial.key, enrolled))
    bodies = [one._asdict() | {"timestamp": stamp(began[one.subject] + one.time)} for one in events]
    for body in bodies:
        del body["time"]
    for start in range(0, len(bodies), 100):
        ok(server.backend.post("/v1/events", json=bodies[start : start + 100]))

    log = [{"time": 0, "subject": one, "variant": got} for one, got in zip(enrolled, variants, strict=True)]
    frame = pd.DataFrame(log + [one._asdict() for one in events])
    frame["time"] += 1_700_000_000
    roles = {role: role for role in frame.columns}
    return trial, analyze(frame, metric=metrics, resamples=99, **roles).to_dict()["metrics"]


def uncounted(metric):
    return {why: count for why, count in metric["uncounted"].items() if count}


# Events as seconds since enrolment, value, id and order. Then the total, and why any did not count.
EDGES = {
    "skew": ([(-5.001, 1, "a"), (-5, 2, "b"), (-4.999, 4, "c")], 6, {"before_enrolment": 1}),
    "window": ([(99.999, 1, "a"), (100, 2, "b"), (100.001, 4, "c")], 3, {"window_closed": 1}),
    "duplicates": ([(-9, 1, "a"), (1, 2, "a"), (2, 4, "a"), (101, 8, "a")], 2, {"before_enrolment": 1}),
    "cap-after-refund": ([(1, 80, "a"), (2, 70, "b"), (3, -40, "c")], 90, {}),
    "late-refund": ([(1, 80, "a"), (200, -30, "b", "a"), (201, -30, "b", "a")], 50, {}),
    "early-refund": ([(-6, -30, "a"), (1, 80, "b")], 80, {"nothing_to_refund": 1}),
    "rounding": ([(1, 0.1, "a"), (2, 0.2, "b"), (3, -0.3, "c"), (4, -1, "d")], 0, {"nothing_to_refund": 1}),
    # The tolerance of these refunds is just under 1, and sixteenths are exact.
    "within-tolerance": ([(1, 1e12, "a"), (2, 0.9375 - 1e12, "b")], 0, {}),
    "beyond-tolerance": ([(1, 1e12, "a"), (2, 1.0625 - 1e12, "b")], 1.0625, {}),
    "overtaken-within": ([(1, 0.9375 - 1e12, "b", "a"), (2, 1e12, "a")], 0, {}),
    "overtaken-beyond": ([(1, 1.0625 - 1e12, "b", "a"), (2, 1e12, "a")], 1.0625, {}),
}


def test_the_server_and_a_log_draw_each_line_in_the_same_place(server, redis_url):
    subjects = people(40)
    metrics = [REVENUE | {"key": name, "event": name, "cap": 90} for name in EDGES]
    events = [
        Logged(at, subjects[0], *rest, event=name)
        for name, (sent, _, _) in EDGES.items()
        for at, *rest in sent
    ]
    trial, from_log = live_and_from_a_log(server, redis_url, metrics, subjects, events)
    for results in trial.status()["metrics"], from_log:
        found = {
            one["key"]: (sum(each["total"] for each in one["variants"]), uncounted(one)) for one in results
        }
        assert found == {name: (pytest.approx(total), why) for name, (_, total, why) in EDGES.items()}


def random_events(chance, subjects, all_named):
    """Many are on the edges of the window, or a millisecond outside. Ids repeat, and some amounts cancel."""
    for at in [*range(-80, 250, 2), *[-5.001, -5, 100, 100.001] * 25] * 3:
        subject, order = chance.choice(subjects), chance.randrange(8)
        if chance.random() < 0.6:
            value = random.Random(f"{subjects.index(subject)} {order}").choice([0, 0.1, 0.2, 19.99, 80])
            yield Logged(at, subject, value, str(order))
        else:
            name = chance.randrange(12)
            same = random.Random(f"{subjects.index(subject)} refund {name}")  # so that a repeat is a retry
            named = str(same.randrange(8)) if all_named or same.random() < 0.6 else None
            yield Logged(at, subject, same.choice([-0.1, -0.3, -10, -19.99, -200]), f"refund {name}", named)


@pytest.mark.parametrize(("seed", "shuffled"), [(0, False), (1, False), (2, True)])
def test_a_log_of_the_same_events_gives_the_same_results(server, redis_url, seed, shuffled):
    """Refunds that name their orders may arrive in any order."""
    paid = {"event": "paid", "window": "PT100S"}
    metrics = [
        REVENUE | paid | {"cap": 90, "model": "lognormal"},
        REVENUE | paid | {"key": "longer", "window": "P1D"},
        paid | {"key": "orders", "type": "count", "cap": 5},
        {"key": "basket", "type": "ratio", "numerator": "revenue", "denominator": "orders"},
    ]
    subjects, chance = people(35), random.Random(seed)
    events = sorted(random_events(chance, subjects, shuffled), key=lambda event: event.time)
    if shuffled:
        chance.shuffle(events)
    trial, from_log = live_and_from_a_log(server, redis_url, metrics, subjects[1:], events)
    live = trial.status()["metrics"]
    for ours, theirs in zip(live, from_log, strict=True):
        for one, other in zip(ours["variants"], theirs["variants"], strict=True):
            figures = ("subjects", "conversions", "total", "mean", "sd")
            assert [one[name] for name in figures] == pytest.approx([other[name] for name in figures])
        if not shuffled:
            assert uncounted(ours) == theirs["uncounted"]
    assert min(trial.sum("total", "revenue"), uncounted(live[0])["nothing_to_refund"]) > 20
    assert {"not_enrolled", "before_enrolment", "window_closed"} < uncounted(live[0]).keys()
    assert_equal_counts(*counted_and_recounted(redis_url, trial.key))
