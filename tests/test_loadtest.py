"""The benchmark's counts. Nothing here asserts a speed."""

import subprocess
import sys
from dataclasses import replace
from uuid import UUID

import numpy as np
import pytest
from msgspec import json

from loadtest.browsers import VISITORS, visitors
from loadtest.report import Failed
from loadtest.runs import fill, run
from loadtest.targets import HERE, KEY, Ours, Peer
from loadtest.traffic import ASSIGN, ASSIGN_BATCH, EVENT, bodies

pytestmark = pytest.mark.extra


def test_subjects_and_visitors_all_differ():
    batches = bodies(ASSIGN_BATCH, KEY, np.arange(5000))
    subjects = {UUID(item["subject"]) for batch in batches for item in json.decode(batch.tobytes())}
    assert len(subjects) == 5000
    assert {subject.version for subject in subjects} == {4}
    assert len(set(visitors())) == VISITORS


def test_counts_are_exact_and_one_stray_subject_or_a_refusal_fails_the_run():
    with Ours(1) as ours:
        fill(ours, ours.audience, 20_100)
        assert (ours.audience.enrolled, ours.audience.converted) == (20_100, 1005)
        run(ours, ASSIGN, 0.2, rate=1000)
        assert ours.audience.enrolled == 20_200
        run(ours, ASSIGN, 0.2)
        run(ours, EVENT, 0.2)
        assert ours.audience.enrolled > 20_200
        assert ours.audience.converted > 1005
        ours.check()

        for rate in None, 100:
            with pytest.raises(Failed, match="good answers from /missing: found 0"):
                run(ours, replace(ASSIGN, path="/missing"), 0.05, rate=rate)
        ours.call("POST", "/v1/assign", json={"experiment": KEY, "subject": "stray"})
        with pytest.raises(Failed, match="subjects of checkout"):
            ours.check()


def test_the_peer_stores_and_counts_each_subject_once():
    with Peer(1) as peer:
        run(peer, ASSIGN, 10, only_new=200)
        run(peer, ASSIGN, 0.2, rate=500)
        assert peer.audience.enrolled == 250
        peer.check()


def test_an_unknown_part_lists_the_real_ones():
    command = [sys.executable, "-m", "loadtest", "traffic"]
    result = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True)
    assert result.returncode == 2
    assert {"throughput", "latency", "scale", "interfaces"} <= set(result.stderr.split())
