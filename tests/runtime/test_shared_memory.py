import multiprocessing
import os
import signal
import sys
import tempfile

import pytest

from allocator.runtime.shared_memory import SharedMemory

FORK = multiprocessing.get_context("fork")


@pytest.fixture(params=sorted({sys.platform, "darwin"}))
def shared(request, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as in conda-forge's Python
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", request.param)
        if request.param == "linux":
            patch.setattr(tempfile, "tempdir", "/nowhere/to/write")
        return SharedMemory(2)


def test_one_process_adds_at_a_time_and_a_killed_one_holds_nobody_up(shared):
    adding = FORK.Event()

    class Stuck(dict):
        def items(self):
            yield 1, 5.0
            adding.set()
            signal.pause()

    child = FORK.Process(target=shared.add, args=(Stuck(),))
    child.start()
    try:
        assert adding.wait(30)
        assert not shared.add({0: 1.0})
    finally:
        child.kill()
        child.join()
    assert shared.add({0: 2.0, 1: 2.0})
    assert list(shared.numbers) == [2.0, 7.0]
