"""The clock's rules, on a simulated Redis. tests/faults/test_clock_jumps.py moves a real one's clock."""

import pytest

from allocator.store.redis import clock
from allocator.store.redis.clock import JUMP_SECONDS, LONGEST_START, Clock

START, MONTH = 1_800_000_000, 30 * 86_400


class World:
    """`error` is how far Redis's clock is from the true time."""

    def __init__(self):
        self.elapsed, self.error, self.checkpoint = 0, 0, None

    def read(self, process, delay=0):
        asked_at, reading = self.elapsed, START + self.elapsed + self.error
        self.elapsed += delay
        process.observe(reading, asked_at, self.checkpoint)
        return process

    def run(self, seconds, monitor, *workers):
        for _ in range(round(2 * seconds)):
            self.elapsed += 0.5
            self.checkpoint = self.read(monitor).checkpoint() or self.checkpoint
            for worker in workers:
                self.read(worker)

    def errors(self, *processes):
        return {round(process.now() - START - self.elapsed) for process in processes}


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(clock, "uptime", lambda: world.elapsed)
    return world


@pytest.mark.parametrize("jump", [-MONTH, -60, 60, MONTH])
def test_a_jump_that_is_taken_back_never_shows(world, jump):
    monitor, worker = Clock(), Clock()
    world.run(5, monitor, worker)
    world.error = jump
    assert world.errors(world.read(worker)) == {0}  # before the monitor has seen it
    world.run(3, monitor, worker)
    newcomer = world.read(Clock())
    assert world.errors(monitor, worker, newcomer) == {0}

    world.elapsed += 10
    successor = Clock()
    world.run(JUMP_SECONDS - 20, successor, worker, newcomer)
    assert world.errors(successor, worker, newcomer) == {0}
    world.error = 0
    assert world.errors(world.read(worker)) == {0}
    world.run(2 * JUMP_SECONDS, successor, worker, newcomer)
    assert world.errors(successor, worker, newcomer) == {0}


@pytest.mark.parametrize("jump", [-60, MONTH])
def test_a_jump_that_lasts_is_believed_by_all_at_once(world, jump):
    monitor, worker, idle = Clock(), Clock(), Clock()
    world.run(5, monitor, worker, idle)
    world.error = jump
    world.run(JUMP_SECONDS - 1, monitor, worker)
    assert world.errors(monitor, worker) == {0}
    world.run(3, monitor, worker)
    assert world.errors(monitor, worker, world.read(idle)) == {jump}


def test_short_jumps_do_not_add_up_to_a_lasting_one(world):
    monitor = Clock()
    for error in [0, MONTH] * 4:
        world.error = error
        world.run(JUMP_SECONDS / 2, monitor)
        assert world.errors(monitor) == {0}


def test_a_slow_reply_is_no_jump(world):
    worker = world.read(Clock(), delay=10)
    for delay in (0, 10, 0):
        assert world.errors(world.read(worker, delay)) == {-delay}


def test_after_downtime_the_time_is_used_at_once_and_confirmed_later(world):
    world.run(5, Clock())
    world.elapsed += 86_400
    monitor = Clock()
    world.run(LONGEST_START - 1, monitor)
    assert (world.errors(monitor), monitor.confirmed) == ({0}, False)
    world.run(2, monitor)
    assert monitor.confirmed
    assert world.read(Clock()).confirmed


@pytest.mark.parametrize("jump", [-MONTH, MONTH])
def test_a_machine_that_boots_with_a_wrong_clock_confirms_nothing_wrong(world, jump):
    world.run(5, Clock())
    world.error = jump
    for _ in range(3):  # a restart is no way to have it confirmed
        monitor = Clock()
        world.run(LONGEST_START / 2, monitor)
        assert not monitor.confirmed or world.errors(monitor) <= {-2, -1, 0}
    world.error = 0
    world.run(LONGEST_START / 2, monitor)
    assert (world.errors(monitor), monitor.confirmed) == ({0}, True)
