import itertools

from msgspec.structs import replace

from allocator.service.experiments import polling
from allocator.service.experiments.polling import IDLE_TICK, QUIET_A_TICK, TICK, Polling
from allocator.service.experiments.prepared import PreparedRun
from tests.support.runs import run_of


def test_quiet_runs_take_turns_and_changed_ones_are_in_every_tick(monkeypatch):
    one, loop = run_of(), Polling()
    runs = {f"k{n}": PreparedRun(replace(one, id=str(n)), 1) for n in range(3 * QUIET_A_TICK)}

    clock = itertools.count(step=IDLE_TICK)
    monkeypatch.setattr(polling, "monotonic", lambda: next(clock))

    def ticks(count):
        return [{prepared.run.id for prepared in loop.tick(runs)} for _ in range(count)]

    [everything] = ticks(1)
    quiet = ticks(3)
    assert [len(ids) for ids in quiet] == [QUIET_A_TICK] * 3
    assert set.union(*quiet) == everything == set(loop.runs)

    runs = runs | {"k0": PreparedRun(runs["k0"].run, 2), "new": PreparedRun(replace(one, id="new"), 3)}
    del runs["k150"]
    loop.stir("7")
    lively = ticks(4)
    assert set.intersection(*lively) == {"0", "7", "new"}
    assert "150" not in set.union(*lively)

    monkeypatch.setattr(polling, "monotonic", lambda: float("inf"))
    assert not set.intersection(*ticks(4))


def test_a_loop_slows_down_once_nothing_is_lively_and_every_quiet_run_has_had_its_turn(monkeypatch):
    one, loop, now = run_of(), Polling(), 0
    monkeypatch.setattr(polling, "monotonic", lambda: now)
    runs = {f"k{n}": PreparedRun(replace(one, id=str(n)), 1) for n in range(QUIET_A_TICK + 1)}
    loop.tick(runs)
    assert loop.pause == TICK
    assert (len(loop.tick(runs)), loop.pause) == (1, IDLE_TICK)

    loop.stir("7")
    assert ([prepared.run.id for prepared in loop.tick(runs)], loop.pause) == (["7"], TICK)
    now += IDLE_TICK
    assert len(loop.tick(runs)) == QUIET_A_TICK
