"""Start to ready, each command's wall time, and calls a second through the Python clients."""

import asyncio
import json
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median
from time import perf_counter
from uuid import uuid4

from allocator import AsyncClient, Client
from allocator.cli.main import build_group
from loadtest.report import Failed, heading, options, positive, progress, require_equal, table
from loadtest.runs import CONNECTIONS, fill
from loadtest.targets import KEY, Ours, definition
from loadtest.traffic import ASSIGN_BATCH
from tests.support.server import ALLOCATOR

# In an order in which each can succeed.
COMMANDS = [
    "--help",
    "tokens",
    "status",
    f"status {KEY}",
    f"status {KEY} --json",
    f"export {KEY}",
    f"report {KEY}",
    "plan --baseline 0.13 --mde 0.05",
    "simulate --rates 4%,5% --runs 20",
    "holdout",
    "erase nobody",
    "apply brief.json",
    "pause brief",
    "resume brief",
    "stop brief",
    "archive brief",
    "delete brief --yes",
]


def _command_seconds(ours: Ours, line: str) -> float:
    start = perf_counter()
    command = subprocess.run(
        [*ALLOCATOR, *line.split()], env=ours.server.env, cwd=ours.folder, capture_output=True, timeout=300
    )
    if command.returncode:
        raise Failed(f"`allocator {line}` ended with: {command.stderr.decode()}")
    return perf_counter() - start


def _client_rates(ours: Ours, seconds: float) -> dict[str, float]:
    """Every subject is new, and each is then tracked once."""
    subjects: list[str] = []
    url, token = ours.server.url, ours.token

    def arrivals(step: int = 1) -> Iterator[list[str]]:
        deadline = perf_counter() + seconds
        while perf_counter() < deadline:
            subjects.extend(str(uuid4()) for _ in range(step))
            yield subjects[-step:]

    def assign_rate(work: Callable[[], object]) -> float:
        before, start = len(subjects), perf_counter()
        work()
        return (len(subjects) - before) / (perf_counter() - start)

    async def concurrently(tasks: int) -> None:
        async def visit(coming: Iterator[list[str]]) -> None:
            for (subject,) in coming:
                await client.assign(KEY, subject)

        async with AsyncClient(url, token, timeout=30) as client:
            await asyncio.gather(*map(visit, [arrivals()] * tasks))

    def singly() -> None:
        for (subject,) in arrivals():
            client.assign(KEY, subject)

    def in_batches() -> None:
        for batch in arrivals(ASSIGN_BATCH.batch):
            client.assign_batch([{"experiment": KEY, "subject": subject} for subject in batch])

    with Client(url, token, timeout=30, buffer=10**8) as client:
        rates = {
            "`Client.assign`, one thread": assign_rate(singly),
            "`Client.assign_batch`, items": assign_rate(in_batches),
            "`AsyncClient.assign`, one task": assign_rate(lambda: asyncio.run(concurrently(1))),
            f"`AsyncClient.assign`, {CONNECTIONS} tasks": assign_rate(
                lambda: asyncio.run(concurrently(CONNECTIONS))
            ),
        }
        start = perf_counter()
        for subject in subjects:
            client.track(subject, KEY)
        require_equal("`flush`", client.flush(), True)
        rates["`track`, until flushed"] = len(subjects) / (perf_counter() - start)
    ours.audience.enrolled += len(subjects)
    ours.audience.converted += len(subjects)
    return rates


def main(argv: list[str]) -> int:
    parser = options("interfaces", __doc__, duration=1, rounds=3)
    parser.add_argument("--subjects", type=positive, default=10_000, help="in the experiment commands read")
    parser.add_argument("--skip", nargs="+", default=[], metavar="COMMAND", help="commands to leave out")
    args = parser.parse_args(argv)

    lines = [line for line in COMMANDS if line.split()[0] not in args.skip]
    seconds: dict[str, list[float]] = defaultdict(list)
    rates: dict[str, list[float]] = defaultdict(list)
    for number in range(args.rounds):
        progress(f"Round {number + 1} of {args.rounds}")
        with Ours() as ours:
            seconds["`allocator serve`, start to ready"].append(ours.seconds_to_ready)
            fill(ours, ours.audience, args.subjects)
            (ours.folder / "brief.json").write_text(json.dumps(definition("brief")))
            for line in lines:
                seconds[f"`allocator {line}`"].append(_command_seconds(ours, line))
            for name, rate in _client_rates(ours, args.duration).items():
                rates[name].append(rate)
            ours.check()

    heading("Interfaces")
    print(f"Medians of {args.rounds} rounds. `{KEY}` has {args.subjects:,} subjects.\n")
    table(["Command", "Seconds"], [[name, f"{median(times):.2f}"] for name, times in seconds.items()])
    timed = {"serve", *(line.split()[0] for line in lines)}
    print(f"Not timed here: {', '.join(sorted(set(build_group().commands) - timed))}.\n")
    table(["Call", "A second"], [[name, f"{median(values):,.0f}"] for name, values in rates.items()])
    print("The counts equal what was acknowledged.")
    return 0
