"""Break servers and Redis under load, then check the counts and the journal against what was acknowledged."""

import argparse
import random
import tempfile
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from time import monotonic

from allocator.runtime.embedded_redis import find_program
from loadtest.faults.clusters import Replicated, Sharded
from loadtest.faults.rig import Rig
from loadtest.faults.single import Embedded, External
from loadtest.report import positive, program_version, progress, table

# With each one's share of the faults and of the operations.
RIGS: dict[type[Rig], float] = {Embedded: 0.44, External: 0.28, Sharded: 0.12, Replicated: 0.16}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "python -m loadtest faults",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--faults", type=positive, default=100, help="at least this many")
    parser.add_argument("--operations", type=positive, default=1_000_000, help="at least this many")
    parser.add_argument("--seed", type=int, default=0, help="for the order of the faults, and the load")
    options = parser.parse_args(argv)

    chance, rows, started = random.Random(options.seed), [], monotonic()
    injected: Counter[str] = Counter()
    for kind, share in RIGS.items():
        count = max(len(kind.FAULTS), round(options.faults * share + 0.49))
        faults = list(islice(cycle(kind.FAULTS), count))
        chance.shuffle(faults)
        with tempfile.TemporaryDirectory() as folder, kind(Path(folder), options.seed) as rig:
            for number, fault in enumerate(faults, 1):
                rig.suffer(fault, round(options.operations * share / count) + 1)
                progress(f"{kind.__name__} {number}/{count}: {fault}, {rig.ledger.operations:,} operations")
            rig.audit()
        injected.update(faults)
        ledger = rig.ledger
        figures = (count, ledger.operations, len(ledger.subjects), ledger.failures.total())
        rows.append([kind.TITLE, *(f"{figure:,}" for figure in figures)])

    redis = find_program()
    print(f"## Faults\n\n{Path(redis).name} {program_version(redis, '--version')}\n")
    table(["Setup", "Faults", "Operations", "Subjects", "Requests retried"], rows)
    table(["Fault", "Times"], [[fault, str(times)] for fault, times in sorted(injected.items())])
    print(f"Nothing was lost or doubled, and no variant changed, in {monotonic() - started:.0f} s.")
    return 0
