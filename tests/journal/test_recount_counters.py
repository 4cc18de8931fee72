"""The same traffic, as the scripts counted it and as the journal recounts it. See counts/rules.py."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest

from allocator.journal.reader import open_journal
from allocator.journal.recount import recount
from allocator.service.experiments.cache import ExperimentCache
from allocator.store.counters import Counters
from allocator.store.store import Store
from allocator.store.tallies import uncounted
from allocator.store.to_counts import from_counters
from tests.store.test_to_counts import assert_equal_counts
from tests.support.redis_servers import RedisServer
from tests.support.server import Server
from tests.support.trial import Trial, ok, people, stamp
from tests.support.waiting import wait_for

SHORT = {"window": "PT100S"}
OPEN = {"key": "open", "type": "value", "server_only": False, "cap": 500} | SHORT
METRICS = [
    {"key": "buy"} | SHORT,
    {"key": "orders", "type": "count", "cap": 4} | SHORT,
    {"key": "revenue", "type": "value", "model": "lognormal", "cap": 150} | SHORT,
    {"key": "longer", "type": "value"},
    {"key": "basket", "type": "ratio", "numerator": "revenue", "denominator": "orders"},
]


@pytest.fixture(scope="module")
def journalled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("journalled")
    redis = RedisServer(tmp_path_factory.mktemp("redis"))
    server = Server(folder, "--redis-url", redis.url, "--journal", folder / "journal")
    server.redis_url = redis.url
    yield server
    server.stop()
    redis.stop()


def both(trial):
    """The counters' counts and tallies, and the recount, once the journal has all that was sent."""

    async def read():
        store = Store(trial.server.redis_url)
        cache = ExperimentCache(store)
        sent = time.time() * 1000
        async with asyncio.timeout(30):
            while not (progress := await store.journal.progress()) or progress.until <= sent + 1:
                await asyncio.sleep(0.05)
        await cache.refresh()
        run = cache.runs[trial.key].run
        counters = Counters(store.redis, run.id, range(len(run.counted_metrics) + 1))
        await counters.pull()
        epochs = await store.experiments.epochs(run.id, 0, run.epoch.number)
        await store.redis.close()
        by_segment = [one.key for one in run.counted_metrics if run.counted_segments]
        with open_journal(cache.installation.journal, progress.until, {"threads": 1}) as journal:
            recounted = recount(journal, run, epochs)
        tallies = uncounted(run, *counters.tallies())
        tallies = {key: {why: n for why, n in one.items() if n} for key, one in tallies.items()}
        return from_counters(run, epochs, counters, by_segment), tallies, recounted

    with ThreadPoolExecutor(1) as pool:  # a browser test may have an event loop running in this thread
        return pool.submit(asyncio.run, read()).result()


class Traffic:
    """Random calls. `history` lets in erasures and late links, after which the tallies differ."""

    def __init__(self, server, seed, history):
        self.server, self.chance, self.history = server, random.Random(seed), history
        self.checkout = f"checkout {people(1)[0]}"
        metrics = [*METRICS, OPEN | {"event": self.checkout}]
        fields = {"segments": ["device", {"key": "plan", "values": ["a"]}], "analysis": {"lookback": "PT0S"}}
        self.trial = Trial(server, metrics=metrics, policy={"type": "thompson", "by": "device"}, **fields)
        self.persons, self.unlinked, self.sent, self.numbers = [], [], [], count()

    def post(self, *events, sender="backend"):
        ok(getattr(self.server, sender).post("/v1/events", json=events))

    def link(self, login, cookie):
        ok(self.server.backend.post("/v1/links", json={"subject": login, "same_as": cookie}))
        time.sleep(0.002)  # so that no event shares its millisecond

    def assign(self, subject):
        chance = self.chance
        attributes = {"device": chance.choice(["phone", "desk", None]), "plan": chance.choice("ab")}
        covariates = {"revenue": chance.choice([None, 0, chance.gauss(50, 9)])}
        self.trial.assign(subject, attributes=attributes, covariates=covariates)

    def enrol(self):
        chance, (cookie, phone, login) = self.chance, people(3)
        if chance.random() < 0.3:  # it arrives just before the enrolment, and so does not count
            self.post({"subject": cookie, "event": self.trial.event, "value": 1000, **self.dated([2])})
        self.assign(cookie)
        ids = chance.choice([[cookie], [cookie, login], [cookie, login], [cookie, login, phone]])
        if phone in ids:
            self.assign(phone)
            self.link(login, phone)
        if self.history and ids == [cookie, login] and chance.random() < 0.5:
            self.unlinked.append((login, cookie))
        elif login in ids:
            self.link(login, cookie)
        self.persons.append(ids)

    def dated(self, leads=(-60, -4, -1, 1, 30, 150, 250)):
        return (
            {"timestamp": stamp(time.time() + self.chance.choice(leads))}
            if self.chance.random() < 0.6
            else {}
        )

    def buy_or_return(self):
        chance, ids = self.chance, self.chance.choice(self.persons)
        event = {"subject": chance.choice(ids), "event": self.trial.event, **self.dated()}
        # With several records, the scripts choose one for all metrics, by what has arrived so far.
        alone = len(ids) < 3
        if chance.random() < 0.65:
            name = chance.choice([None, chance.randrange(6)]) if alone else f"order {next(self.numbers)}"
            event |= {"id": name, "value": chance.choice([None, 0, 0.1, 0.2, 19.99, 80])}
        else:
            orders = [one["id"] for one in self.sent if one["subject"] in ids and "refund_of" not in one]
            if not (alone or orders):
                return
            named = chance.choice([None, chance.randrange(6)] if alone else orders)
            value = chance.choice([-0.1, -0.3, -10, -19.99, -200])
            event |= {"id": f"refund {next(self.numbers)}", "value": value, "refund_of": named}
        self.sent.append(event)
        self.post(event)

    def retry(self):
        if self.sent:
            self.post(self.chance.choice(self.sent))

    def browse(self):
        subject = self.chance.choice([*self.chance.choice(self.persons), "stranger"])
        event = {"subject": subject, "event": self.trial.event, "value": self.chance.choice([None, 7])}
        elsewhere = self.chance.choice([None, self.trial.key, "another"])
        self.post(event | {"experiment": elsewhere}, sender="anyone")

    def check_out(self):
        """A browser and the backend report one order, in either order, and part of it may come back."""
        chance, name = self.chance, next(self.numbers)
        order = {"subject": self.chance.choice(self.persons)[0], "event": self.checkout, "id": name}
        copies = [("anyone", {"value": chance.choice([0, 30, 900])}), ("backend", self.dated([-60, 1, 150]))]
        copies[1][1]["value"] = chance.choice([None, 0, 30, 45.5])
        self.post(order | {"id": None, "value": 1})  # so that the subject has an order that stays
        for sender, fields in chance.sample(copies, chance.choice([1, 2, 2])):
            self.post(order | fields, sender=sender)
        if chance.random() < 0.3:
            self.post(order | {"id": f"refund {name}", "value": -20, "refund_of": name})

    def link_late(self):
        if self.unlinked:
            time.sleep(0.002)
            self.link(*self.unlinked.pop(0))

    def erase(self):
        ids = self.persons.pop(self.chance.randrange(len(self.persons)))
        ok(self.server.admin.request("DELETE", "/v1/subjects", json={"subject": ids[0]}))
        self.unlinked = [pair for pair in self.unlinked if pair[1] != ids[0]]
        self.sent = [event for event in self.sent if event["subject"] not in ids]
        self.assign(ids[0])  # it comes back, as someone new
        self.persons.append(ids[:1])

    def run(self, steps):
        calls = {self.enrol: 3, self.buy_or_return: 50, self.retry: 12, self.browse: 8, self.check_out: 12}
        calls |= {self.link_late: 1, self.erase: 1} if self.history else {}
        for _ in range(15):
            self.enrol()
        for step in range(steps):
            if step == steps // 3:
                ok(self.trial.put(policy={"type": "fixed"}))
            if step == steps * 4 // 5:
                self.trial.do("stop")
            self.chance.choices(list(calls), list(calls.values()))[0]()


@pytest.mark.parametrize(
    ("seed", "history"),
    [(0, False), (1, True), *(pytest.param(seed, seed % 2, marks=pytest.mark.extra) for seed in range(2, 4))],
)
def test_the_recount_equals_the_counters(journalled, seed, history):
    traffic = Traffic(journalled, seed, history)
    traffic.run(350)
    counted, tallies, found = both(traffic.trial)
    recounted = replace(found.counts, days={})
    if late := found.on_arrival:
        assert history
        by_segment = replace(
            recounted.by_segment, metrics=recounted.by_segment.metrics | late.by_segment.metrics
        )
        recounted = replace(recounted, metrics=recounted.metrics | late.metrics, by_segment=by_segment)
    assert_equal_counts(counted, recounted)
    assert counted.segments == recounted.segments
    assert min(cells.conversions.sum() for cells in counted.metrics.values()) > 10
    assert len(tallies["revenue"]) == 6
    if not history:
        for key in ("orders", "revenue", "longer", "open"):
            assert found.uncounted[key] == tallies[key], key


class Shop(Trial):
    """One subject is enrolled. `at` is an event's time, in seconds from then."""

    def __init__(self, server, metric, **fields):
        super().__init__(server, metrics=[metric | {"key": "it"}], **fields)
        self.buyer, self.login = people(2)
        self.assign(self.buyer)

    def send(self, value, id=None, at=None, sender="backend", **fields):
        event = {"subject": self.buyer, "event": self.event, "value": value, "id": id, **fields}
        dated = {} if at is None else {"timestamp": stamp(time.time() + at)}
        ok(getattr(self.server, sender).post("/v1/events", json=event | dated))

    def totals(self):
        counted, _, found = both(self)
        return [one.metrics["it"].outcome.total.sum() for one in (counted, found.counts)]


def test_they_differ_on_an_event_that_came_before_its_link(journalled):
    shop = Shop(journalled, OPEN)
    shop.send(30, subject=shop.login)
    time.sleep(0.002)
    shop.send(5, subject=shop.login, same_as=shop.buyer)
    assert shop.totals() == [5, 35]
    assert both(shop)[2].on_arrival.metrics["it"].outcome.total.sum() == 5


@pytest.mark.parametrize(("kind", "worth"), [("value", 30), ("count", 1), ("conversion", 1)])
def test_an_order_counts_once_for_a_person_with_two_records(journalled, kind, worth):
    shop, [phone] = Shop(journalled, {"type": kind}), people(1)
    shop.assign(phone)
    ok(journalled.backend.post("/v1/links", json={"subject": shop.login, "same_as": shop.buyer}))
    shop.send(30, "order", subject=shop.login, same_as=phone)
    shop.send(30, "order", subject=shop.login)
    assert shop.totals() == [2 * worth, worth]
    wait_for(lambda: (shop.sum("total", "it"), shop.sum("conversions", "it")) == (worth, 1), 60)


def test_they_differ_on_a_correction_that_comes_after_a_refund(journalled):
    shop = Shop(journalled, OPEN)
    shop.send(1, "order", sender="anyone")
    shop.send(-100, "refund", at=9)
    shop.send(100, "order", at=20)
    assert shop.totals() == [99, 0]


def test_they_differ_on_a_browsers_retry_of_an_order_that_the_backend_dated_outside(journalled):
    shop = Shop(journalled, OPEN)
    shop.send(400, "order", sender="anyone")
    shop.send(400, "order", at=-60)
    counted, _, found = both(shop)
    assert [one.metrics["it"].conversions.sum() for one in (counted, found.counts)] == [1, 0]
    shop.send(400, "order", sender="anyone")
    assert shop.totals() == [400, 0]


def test_they_differ_past_the_limits_of_a_record(journalled):
    shop = Shop(journalled, {"type": "count"})
    for first in range(0, 1100, 100):
        events = [{"subject": shop.buyer, "event": shop.event, "id": first + at} for at in range(100)]
        ok(journalled.anyone.post("/v1/events", json=events))
    assert shop.totals() == [1000, 1100]
    shop = Shop(journalled, OPEN)
    for name in range(12):
        shop.send(-1, name, at=50)
    shop.send(100, at=1)
    assert shop.totals() == [90, 88]


def test_they_differ_in_the_tallies_of_converted_and_erased_subjects(journalled):
    shop = Shop(journalled, SHORT)
    shop.assign(shop.login)
    shop.send(None)
    shop.send(None, at=200)
    shop.send(None, at=-60, subject=shop.login)
    ok(journalled.admin.request("DELETE", "/v1/subjects", json={"subject": shop.login}))
    _, tallies, found = both(shop)
    assert (tallies["it"], found.uncounted["it"]) == ({"before_enrolment": 1}, {"window_closed": 1})


def test_they_differ_on_a_segment_value_that_got_its_row_late(journalled):
    trial = Trial(journalled, segments=["city"])
    for city in [*"abcdefgh", *"z" * 7]:
        body = {"experiment": trial.key, "subject": people(1)[0], "attributes": {"city": city}}
        ok(journalled.anyone.post("/v1/assign", json=body))
    counted, _, found = both(trial)
    place = counted.segments.index(("city", "z"))
    sizes = [
        one.by_segment.subjects[one.by_segment.segment == place].sum() for one in (counted, found.counts)
    ]
    assert sizes == [3, 7]
