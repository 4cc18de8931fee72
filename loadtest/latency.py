"""Assignment latency at a fixed arrival rate: the peer's top rate, and half of it."""

from contextlib import ExitStack
from functools import partial

from loadtest.report import heading, options, positive, table
from loadtest.runs import alternate, medians, run, warm_up
from loadtest.targets import Ours, Peer, Target
from loadtest.traffic import ASSIGN


def main(argv: list[str]) -> int:
    parser = options("latency", __doc__, duration=3, rounds=3)
    parser.add_argument("--subjects", type=positive, default=30_000, help="enrolled before the first round")
    parser.add_argument("--peers", type=positive, nargs="+", help="the peer's process counts, if not several")
    parser.add_argument("--rates", type=positive, nargs="+", help="requests a second, if not the peer's")
    args = parser.parse_args(argv)

    ours, peers = Ours(), [*map(Peer, args.peers or [])] or Peer.candidates()
    targets: list[Target] = [*peers, ours]
    with ExitStack() as stack:
        for target in targets:
            warm_up(stack.enter_context(target), args.subjects)
        tops = alternate({peer: partial(run, peer, ASSIGN, args.duration) for peer in peers}, args.rounds)
        peer = max(peers, key=lambda peer: medians(tops[peer]).rate)
        top = medians(tops[peer]).rate
        cases = {
            (rate, target): partial(run, target, ASSIGN, args.duration, rate=rate)
            for rate in args.rates or [top, top / 2]
            for target in (peer, ours)
        }
        results = {case: medians(runs) for case, runs in alternate(cases, args.rounds).items()}
        for target in targets:
            target.check()

    heading("Latency at a fixed arrival rate", *Peer.versions())
    print(
        f"Medians of {args.rounds} alternating runs of {args.duration:g} s, timed from when each request "
        f"was due. The peer's top rate is {top:,.0f} a second, as {peer}.\n"
    )
    table(
        ["Server × processes", "Offered/s", "Answered/s", "p50 ms", "p99 ms", "p99 against the peer's"],
        [
            [
                str(target),
                f"{rate:,.0f}",
                f"{result.rate:,.0f}",
                f"{result.p50:.2f}",
                f"{result.p99:.2f}",
                f"{result.p99 / results[rate, peer].p99:.2f}x",
            ]
            for (rate, target), result in results.items()
        ],
    )
    print("The counts equal what was acknowledged.")
    return 0
