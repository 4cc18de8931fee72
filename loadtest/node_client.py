"""The Node client's CPU a call, against plain `fetch` and GrowthBook's JavaScript SDK."""

import json
import os
import shutil
import subprocess
from statistics import median

from loadtest.report import Failed, heading, options, program_version, table
from loadtest.targets import HERE, KEY, Ours, definition
from tests.support.node import project_with_package

PEER = "@growthbook/growthbook"


def main(argv: list[str]) -> int:
    args = options("node_client", __doc__, duration=1, rounds=5).parse_args(argv)
    version = json.loads((HERE / "peer/package.json").read_text())["dependencies"][PEER]
    with Ours(1) as ours:
        ours.call("PUT", "/v1/experiments/shipped", json=definition("shipped"))
        ours.call("POST", "/v1/experiments/shipped/stop", json={"winner": "green"})
        project = ours.folder / "project"
        project.mkdir()
        program = shutil.copy(HERE / "node_client.mjs", project_with_package(project, f"{PEER}@{version}"))
        env = {"SERVER": ours.server.url, "TOKEN": ours.token, "RUNNING": KEY, "SHIPPED": "shipped"}
        env |= {"SECONDS": str(args.duration), "ROUNDS": str(args.rounds), "NODE_ENV": "production"}
        node = subprocess.run(
            ["node", program], env=os.environ | env, capture_output=True, text=True, timeout=3600
        )
        if node.returncode:
            raise Failed(node.stderr)
        result = json.loads(node.stdout)
        ours.audience.enrolled += result["subjects"]
        ours.check()

    heading("The Node client", f"Node {program_version('node', '--version')}", f"{PEER} {version}")
    print(f"Medians of {args.rounds} interleaved rounds, one call at a time.\n")
    rows = [[name, f"{median(costs):,.2f}"] for name, costs in result["costs"].items()]
    table(["Call", "µs of the caller's CPU"], rows)
    return 0
