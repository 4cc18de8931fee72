"""Memory a subject, and what millions of subjects and hundreds of bandits do to status and assignment."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter

from loadtest.crowd import amid_crowd, one_each
from loadtest.report import heading, options, positive, progress, require_equal, table
from loadtest.runs import Result, fill, medians, run
from loadtest.targets import Ours
from loadtest.traffic import ASSIGN, ASSIGN_BATCH, EVENT, EVENT_BATCH, Audience

SMALL = 10_000
SUBJECTS_A_BANDIT = 200
CALLS_A_ROUND = 10


def _milliseconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return (perf_counter() - start) * 1000


def _status_time(ours: Ours, audience: Audience) -> float:
    """After a write, so that no stored answer will do."""
    ours.call("POST", ASSIGN_BATCH.path, content=one_each(ASSIGN, [audience]))
    return _milliseconds(partial(ours.call, "GET", f"/v1/experiments/{audience.key}/status"))


def _list_all(ours: Ours, expected: int) -> None:
    pages = [ours.call("GET", "/v1/experiments")]
    while after := pages[-1]["next"]:
        pages.append(ours.call("GET", "/v1/experiments", params={"after": after}))
    require_equal("experiments listed", sum(len(page["experiments"]) for page in pages), expected)


def _subjects(args: Namespace) -> None:
    rows = []
    with Ours() as ours:
        for size in sorted(args.sizes):
            progress(f"Enrolling {size:,} subjects")
            fill(ours, ours.audience, size)
            used = ours.used_bytes() - ours.empty_bytes
            rows.append([f"{size:,}", f"{used / 1e6:,.1f}", f"{used / size:.1f}"])
        small = ours.create("small")
        fill(ours, small, SMALL)
        times = [
            (_status_time(ours, small), _status_time(ours, ours.audience))
            for _ in range(args.rounds * CALLS_A_ROUND)
        ]
        ours.check()
    table(["Subjects", "Redis MB", "Bytes a subject"], rows)
    few, many = map(median, zip(*times, strict=True))
    table(
        ["Subjects", "Status ms", "Ratio"],
        [[f"{SMALL:,}", f"{few:.1f}", ""], [f"{max(args.sizes):,}", f"{many:.1f}", f"{many / few:.2f}x"]],
    )


def _bandits(args: Namespace) -> None:
    idle: list[Result] = []

    def measure(name: str, experiments: int) -> list[str]:
        progress(name)
        rounds, calls = range(args.rounds), range(args.rounds * CALLS_A_ROUND)
        paced = medians(run(ours, ASSIGN, args.duration, rate=args.rate) for _ in rounds)
        flat_out = medians(run(ours, ASSIGN, args.duration / 3) for _ in rounds)
        if not idle:
            idle.append(paced)
        return [
            name,
            f"{median(_status_time(ours, ours.audience) for _ in calls):.1f}",
            f"{median(_milliseconds(partial(_list_all, ours, experiments)) for _ in calls):.1f}",
            f"{flat_out.rate:,.0f}",
            f"{flat_out.worker_cpu:.1f}",
            f"{flat_out.redis_cpu:.1f}",
            f"{paced.p50:.2f}",
            f"{paced.p99:.2f}",
            f"{paced.p99 / idle[0].p99:.2f}x",
        ]

    with Ours(policy="thompson") as ours:
        fill(ours, ours.audience, args.subjects)
        run(ours, ASSIGN, min(1, args.duration))  # A cold start would make the idle figures easy to match.
        rows = [measure("One bandit, idle", 1)]
        others = [ours.create(f"bandit-{number}") for number in range(1, args.bandits)]
        for _ in range(SUBJECTS_A_BANDIT):
            ours.call("POST", ASSIGN_BATCH.path, content=one_each(ASSIGN, others))
        for _ in range(SUBJECTS_A_BANDIT // 20):
            ours.call("POST", EVENT_BATCH.path, content=one_each(EVENT, others))
        rows.append(measure(f"{args.bandits} bandits", args.bandits))
        name = f"{args.bandits} bandits with traffic, {args.viewers} dashboards and an export"
        rows.append(amid_crowd(ours, others, args.viewers, partial(measure, name, args.bandits)))
        ours.check()
    print(f"On a bandit that starts with {args.subjects:,} subjects. Latency is at {args.rate:,} a second.\n")
    columns = ["Status ms", "List ms", "Top assign/s", "Worker µs", "Redis µs", "p50 ms", "p99 ms"]
    table(["Installation", *columns, "p99 against idle"], rows)


def main(argv: list[str]) -> int:
    stages = {"subjects": _subjects, "bandits": _bandits}
    parser = options("scale", __doc__, duration=4, rounds=3)
    parser.add_argument("--only", choices=stages, help="run one half")
    parser.add_argument(
        "--sizes", type=positive, nargs="+", default=[1_000_000, 10_000_000], help="where memory is read"
    )
    parser.add_argument("--bandits", type=positive, default=200, help="how many are live")
    parser.add_argument("--subjects", type=positive, default=1_000_000, help="of the largest bandit")
    parser.add_argument("--viewers", type=positive, default=20, help="open dashboards")
    parser.add_argument("--rate", type=positive, default=3000, help="assignments a second, for the latency")
    args = parser.parse_args(argv)

    heading("Scale")
    for name in [args.only] if args.only else stages:
        stages[name](args)
    print("The counts equal what was acknowledged.")
    return 0
