"""Assignment latency while a large experiment is recounted without a pause, against none being recounted."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from statistics import median
from threading import Event
from time import perf_counter

import psutil

from loadtest.report import Failed, heading, options, positive, require_equal, table
from loadtest.runs import Result, alternate, fill, medians, run, warm_up
from loadtest.targets import Ours, definition
from loadtest.traffic import ASSIGN, Audience
from tests.support.waiting import wait_for

LARGE = "large"
MOST_SLOWER = 2  # times the p99 without a recount


def _recounter(ours: Ours) -> psutil.Process:
    """Of the server's children, it has the lowest priority and is the last to start."""
    children = psutil.Process(ours.server.process.pid).children()
    return max(children, key=lambda child: (child.nice(), child.create_time(), child.pid))


def _add_metric(ours: Ours, large: Audience, days: int) -> float:
    """The seconds until the status has it for everyone."""
    added = {"key": "added", "event": LARGE, "window": f"P{days}D"}
    document, started = definition(LARGE), perf_counter()
    ours.call("PUT", f"/v1/experiments/{LARGE}", json=document | {"metrics": [*document["metrics"], added]})

    def shown() -> list[dict[str, int]] | None:
        metric = ours.call("GET", f"/v1/experiments/{LARGE}/status")["metrics"][1]
        return metric["variants"] if "as_of" in metric else None

    conversions = sum(variant["conversions"] for variant in wait_for(shown, 600, 0.2))
    require_equal("conversions of the added metric", conversions, large.converted)
    return perf_counter() - started


def main(argv: list[str]) -> int:
    parser = options("recount_latency", __doc__, duration=10, rounds=3)
    parser.add_argument(
        "--subjects", type=positive, default=1_000_000, help="of the experiment that is recounted"
    )
    parser.add_argument("--rate", type=positive, default=2000, help="assignments a second")
    args = parser.parse_args(argv)

    with Ours() as ours:
        warm_up(ours, min(args.subjects, 30_000))
        fill(ours, large := ours.create(LARGE), args.subjects)
        recounter, windows, waits, shares = _recounter(ours), count(8), [], []

        def idle() -> Result:
            recounter.suspend()  # or it would go on with its routine recounts
            try:
                return run(ours, ASSIGN, args.duration, rate=args.rate)
            finally:
                recounter.resume()

        def keep_editing(done: Event) -> None:
            while not done.is_set():
                waits.append(_add_metric(ours, large, next(windows)))

        def recounting() -> Result:
            done, started, before = Event(), perf_counter(), sum(recounter.cpu_times()[:2])
            with ThreadPoolExecutor(1) as pool:
                editing = pool.submit(keep_editing, done)
                try:
                    result = run(ours, ASSIGN, args.duration, rate=args.rate)
                    shares.append((sum(recounter.cpu_times()[:2]) - before) / (perf_counter() - started))
                finally:
                    done.set()
                editing.result()
            return result

        cases = {"No recount": idle, "Recounting": recounting}
        results = {name: medians(runs) for name, runs in alternate(cases, args.rounds).items()}
        ours.check()

    heading("Assignments during a recount")
    print(
        f"Medians of {args.rounds} alternating runs of {args.duration:g} s at {args.rate:,} a second, "
        f"timed from when each was due. The recounted experiment has {args.subjects:,} subjects.\n"
    )
    table(
        ["", "p50 ms", "p99 ms"],
        [[name, f"{one.p50:.2f}", f"{one.p99:.2f}"] for name, one in results.items()],
    )
    slower = results["Recounting"].p99 / results["No recount"].p99
    print(
        f"The p99 is {slower:.2f} times the idle one, with the recounter using {median(shares):.0%} "
        f"of a core. A changed metric showed after {median(waits):.1f} s."
    )
    if slower > MOST_SLOWER:
        raise Failed(f"the p99 during a recount is over {MOST_SLOWER} times the idle one")
    return 0
