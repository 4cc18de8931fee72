"""The `allocator` command, forked from a process that has loaded its libraries already.

Loading them is two thirds of what a server's start costs, and the tests start some two hundred servers.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partialmethod
from importlib import import_module
from math import inf
from pathlib import Path

from allocator.cli.main import main
from allocator.runtime.child_process import STOP_SECONDS, ChildProcess, ProcessGroup

MODULES = (
    "allocator.service.journal.drain",
    "allocator.service.monitor.loop",
    "allocator.service.recounts.job",
    "allocator.web.worker",
    "scipy.sparse.csgraph",
)


def answer_requests():
    """The parent's whole life. A request is a pid, for its exit status, or a command, for its pid."""
    gc.disable()
    for name in MODULES:
        import_module(name)
    import_module("litestar").Litestar(logging_config=None)  # A first app loads the plugins.
    gc.freeze()
    gc.enable()
    for request in map(json.loads, sys.stdin):
        if isinstance(request, int):
            ended, status = os.waitpid(request, os.WNOHANG)
            print(json.dumps(os.waitstatus_to_exitcode(status) if ended else None), flush=True)
        elif pid := os.fork():
            os.setpgid(pid, request["group"])
            print(pid, flush=True)
        else:
            _become(**request)


def _become(arguments, log, cwd, env, group):
    os.setpgid(0, group)
    with open(os.devnull) as nothing, open(log, "ab") as output:
        for stream, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    main(arguments)


class Preloaded:
    """The parent. It starts with the first request, and ends when its input is closed."""

    def __init__(self):
        self._parent, self._turn = None, threading.Lock()

    def ask(self, request):
        with self._turn:
            self._parent = self._parent or subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as own; own.answer_requests()"],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                process_group=0,  # After Ctrl-C, it must still answer while the servers are stopped.
            )
            print(json.dumps(request, default=str), file=self._parent.stdin, flush=True)
            return json.loads(self._parent.stdout.readline())

    def close(self):
        if self._parent:
            self._parent.communicate()


class ForkedCommand(ChildProcess):
    def __init__(self, parent, arguments, log, *, cwd, env):
        self._group = ProcessGroup(STOP_SECONDS)
        request = {"arguments": arguments, "log": log, "cwd": cwd, "env": env, "group": self._group.id}
        self.process = _Fork(parent, parent.ask(request))
        self._group.set_child(self.process.pid)


class _Fork:
    """As much of a `Popen` as the tests use."""

    def __init__(self, parent, pid):
        self._parent, self.pid, self.returncode = parent, pid, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._parent.ask(self.pid)
        return self.returncode

    def wait(self, timeout=inf):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("allocator", timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    terminate = partialmethod(send_signal, signal.SIGTERM)
    kill = partialmethod(send_signal, signal.SIGKILL)
