"""What the monitor does to a run's exposure: it starts drafts, takes harmful variants away, and ramps."""

from math import inf

from msgspec.structs import replace

from allocator.model.run import Run
from allocator.model.run_state import Action
from allocator.model.status import Decision
from allocator.present.numbers import setting
from allocator.results.evidence import Evidence
from allocator.results.proof import worse
from allocator.results.verdict import rule, still_served, sure_harms
from allocator.service.experiments.traffic import at_step
from allocator.service.experiments.transitions import disabled, with_state

# The run as it should be, and a line for its log unless nothing has changed.
Step = tuple[Run, list[str]]


def started(run: Run, now: float) -> Step:
    if run.state != "draft" or now < run.experiment.start:
        return run, []
    return with_state(run, "running", now), ["Started, as `starts_at` has come"]


def rolled_back(run: Run, evidence: Evidence, now: float) -> Step:
    """Harm that rests on one subject's very large value, or on one source, is left to a person."""
    notes: list[str] = []
    if not run.experiment.rolls_back or run.stopped_at is not None:
        return run, notes
    for harm in sure_harms(evidence):
        key = run.experiment.variant_keys[harm.variant or 0]
        if harm.metric and key not in run.experiment.disabled:
            run = disabled(run, key, now)
            notes.append(f"Disabled {key}, as it harms the guardrail {harm.metric.key}")
    return run, notes


def ramped(run: Run, decision: Decision, evidence: Evidence, now: float) -> Step:
    if not (run.ramp and run.is_ramping):
        return run, []
    held = _objection(run, decision.action, evidence)
    if held != run.ramp.held:
        note = f"Held the ramp at {setting(run.traffic)}, as {held}" if held else "The ramp goes on"
        return replace(run, ramp=replace(run.ramp, held=held)), [note]
    if min(now, evidence.run_state.counted_until) < (run.ramp.next_at or inf):
        return run, []
    # Calls that no recount has examined yet may be hiding a harm.
    if (examined := evidence.screened) and _objection(run, rule(examined).action, examined):
        return run, []
    run = at_step(run, run.ramp.step + 1)
    return run, [f"Ramped traffic to {setting(run.traffic)}"]


def _objection(run: Run, action: Action, evidence: Evidence) -> str | None:
    served = still_served(run.experiment)
    if not served.any():
        # Otherwise a mended variant would come back to far more people than it was ever tried on.
        return "only the control is served"
    if action == "investigate":
        return "an alarm is on"
    # The verdict `worse` waits for windows to close, and by then most ramps would be over.
    all_worse = worse(evidence, evidence.primary)[served].all()
    return "every variant is worse than the control" if all_worse else None


def next_step(run: Run) -> float:
    """When one of these is due by the mere passing of time."""
    return run.experiment.start if run.state == "draft" else (run.ramp and run.ramp.next_at) or inf
