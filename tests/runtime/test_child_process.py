"""Nothing that a server started outlives it."""

import subprocess
import sys

import psutil

from tests.support.server import has_ended
from tests.support.waiting import wait_for

# The worker starts a helper that, like a busy analyst, heeds neither SIGTERM nor a closed pipe.
PARENT = """
import os, signal, subprocess, sys, time
from allocator.runtime import supervisor

def work():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    helper = subprocess.Popen(["sleep", "100"])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    print(os.getpid(), flush=True)
    signal.sigwait([signal.SIGTERM])
    time.sleep(float(sys.argv[2]))
    print("drained" if helper.poll() is None else "lost its helper", flush=True)

supervisor.DRAIN_SECONDS = int(sys.argv[1])
parent = supervisor.Supervisor([])
parent.fork("Worker", work)
time.sleep(100)
"""


def after_kill_9(*, patience, drain, worker_too=False):
    """What the worker said last, once every descendant has ended."""
    command = [sys.executable, "-c", PARENT, str(patience), str(drain)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert worker.children()
        parent.kill()
        if worker_too:
            worker.kill()
        parent.wait()
        wait_for(lambda: all(map(has_ended, descendants)), 20)
        return parent.stdout.read()


def test_an_orphaned_worker_drains_with_its_helpers_and_then_they_end():
    assert after_kill_9(patience=60, drain=0.2) == "drained\n"


def test_an_orphaned_worker_that_does_not_stop_is_killed():
    assert after_kill_9(patience=1, drain=100) == ""


def test_the_helpers_end_when_both_worker_and_supervisor_are_killed():
    assert after_kill_9(patience=60, drain=100, worker_too=True) == ""
