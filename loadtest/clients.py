"""CPU time of one call through the Python client, beside plain urllib3 and GrowthBook's SDK."""

import asyncio
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from statistics import median
from time import process_time
from uuid import uuid4

import urllib3

from allocator import AsyncClient, Client
from loadtest.report import heading, options, positive, progress, require_equal, table
from loadtest.targets import HERE, KEY, Ours, definition

GROWTHBOOK = "growthbook==4.1.3"
SHIPPED = "shipped"
PAGE = [f"page-{number}" for number in range(10)]
REPEATS = 20  # of the subjects, for the calls that need no request

URLLIB3, NEW = "urllib3, a new subject", "`Client.assign`, a new subject"
PEER = "GrowthBook's SDK, from memory"
RETURNING, WINNER = "With the cache, a returning subject", "With the cache, a shipped winner"

Call = Callable[[str], object]


def _growthbook() -> Call:
    """Its quickest way: one instance for all subjects, with no sticky bucket and no tracking callback."""
    folder = HERE.parent / ".loadtest_cache" / GROWTHBOOK
    if not folder.exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", folder, GROWTHBOOK], check=True
        )
    sys.path.append(str(folder))
    rule = {"key": KEY, "variations": ["control", "green"], "hashVersion": 2}
    sdk = import_module("growthbook").GrowthBook(features={KEY: {"defaultValue": "none", "rules": [rule]}})

    def evaluate(subject: str) -> object:
        sdk.set_attributes({"id": subject})
        return sdk.get_feature_value(KEY, "none")

    require_equal("GrowthBook's variants", set(map(evaluate, _new(100))), {"control", "green"})
    return evaluate


def _urllib3(ours: Ours) -> Call:
    """Its quickest way too: a pool for the one host, without retries."""
    pool = urllib3.connection_from_url(ours.server.url, timeout=30, retries=False)
    headers = {"Authorization": f"Bearer {ours.token}", "Content-Type": "application/json"}

    def assign(subject: str) -> object:
        body = json.dumps({"experiment": KEY, "subject": subject}).encode()
        return json.loads(pool.urlopen("POST", "/v1/assign", body, headers).data)["variant"]

    return assign


def _new(count: int) -> list[str]:
    return [str(uuid4()) for _ in range(count)]


def _microseconds(call: Call, subjects: Sequence[str]) -> float:
    """Of all this process's threads, so the cache's polling is included and waiting is not."""
    start = process_time()
    for subject in subjects:
        call(subject)
    return (process_time() - start) / len(subjects) * 1e6


async def _microseconds_awaited(ours: Ours, subjects: Sequence[str]) -> float:
    async with AsyncClient(ours.server.url, ours.token, timeout=30) as client:
        start = process_time()
        for subject in subjects:
            await client.assign(KEY, subject)
        return (process_time() - start) / len(subjects) * 1e6


def _round(ours: Ours, plain: Client, cached: Client, peer: Call, calls: int) -> dict[str, float]:
    known, pages = _new(calls), _new(calls // 10 + 1)
    times = {
        URLLIB3: _microseconds(_urllib3(ours), _new(calls)),
        NEW: _microseconds(lambda subject: plain.assign(KEY, subject), _new(calls)),
        "`AsyncClient.assign`, a new subject": asyncio.run(_microseconds_awaited(ours, _new(calls))),
        "`assign_batch`, ten experiments": _microseconds(
            lambda subject: plain.assign_batch([{"experiment": key, "subject": subject} for key in PAGE]),
            pages,
        ),
        "With the cache, a new subject": _microseconds(lambda subject: cached.assign(KEY, subject), known),
        PEER: _microseconds(peer, known * REPEATS),
        RETURNING: _microseconds(lambda subject: cached.assign(KEY, subject), known * REPEATS),
        WINNER: _microseconds(lambda subject: cached.assign(SHIPPED, subject), _new(calls * REPEATS)),
    }
    answers = [cached.assign(key, known[0]).reason for key in (KEY, SHIPPED)]
    require_equal("The cache's reasons", answers, ["returning", "stopped"])
    ours.audience.enrolled += 4 * calls
    return times


def main(argv: list[str]) -> int:
    parser = options("clients", __doc__, duration=1, rounds=7)
    parser.add_argument("--calls", type=positive, default=1000, help="requests of each kind in a round")
    args = parser.parse_args(argv)

    peer, times = _growthbook(), defaultdict[str, list[float]](list)
    with Ours(1) as ours:
        for key in (SHIPPED, *PAGE):
            ours.call("PUT", f"/v1/experiments/{key}", json=definition(key))
        ours.call(
            "POST", f"/v1/experiments/{SHIPPED}/stop", json={"winner": definition(KEY)["variants"][1]["key"]}
        )
        url, token = ours.server.url, ours.token
        with Client(url, token, timeout=30) as plain, Client(url, token, timeout=30, cache=True) as cached:
            for number in range(args.rounds):
                progress(f"Round {number + 1} of {args.rounds}")
                for name, time in _round(ours, plain, cached, peer, args.calls).items():
                    times[name].append(time)
        ours.check()

    heading("Python clients", f"urllib3 {urllib3.__version__}", GROWTHBOOK.replace("==", " "))
    print(f"Medians of {args.rounds} rounds.\n")
    medians = {name: median(values) for name, values in times.items()}
    table(["Call", "CPU, µs"], [[name, f"{value:.1f}"] for name, value in medians.items()])
    for own, other in ((NEW, URLLIB3), (RETURNING, PEER), (WINNER, PEER)):
        print(f"{own}: {medians[own] / medians[other]:.2f} of {other}.")
    print("The counts equal what was acknowledged.")
    return 0
