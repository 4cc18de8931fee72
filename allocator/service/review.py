"""What should happen to a run by itself, given a snapshot of it. No I/O: the monitor writes the outcome."""

from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from allocator.model.fields import seconds
from allocator.model.listing import Outlook
from allocator.model.run import Run
from allocator.model.standing import Verdict
from allocator.model.status import Status
from allocator.policies.epochs import epoch_due
from allocator.policies.weights import likeliest_best, next_weights
from allocator.results.evidence import Evidence
from allocator.results.verdict import open_margins
from allocator.service.reader import Snapshot
from allocator.service.registry import stop_text, stopped
from allocator.service.webhooks import announcement

SEAL_SECONDS = 10  # after this, whoever sealed a run is taken to have died
NOTABLE_SHIFT = 0.05


@dataclass
class Review:
    run: Run
    notes: list[str] = field(default_factory=list)
    messages: dict[str, str] = field(default_factory=dict)


def reweighted(snapshot: Snapshot) -> Run | None:
    """The run with a new epoch, if one is due."""
    run, counts, now = snapshot.run, snapshot.counts, snapshot.standing.now
    if run.state != "running" or run.sealed_at is not None:
        return None
    if epoch_due(run.experiment, counts, run.epoch.number, run.epoch.opened, now):
        return run.next_epoch(next_weights(run.experiment, counts, now), now)
    if (
        run.experiment.policy.type == "fixed"
        or counts.subjects[counts.epochs.number == run.epoch.number].any()
    ):
        return None
    # Nobody is in this epoch, so replacing it costs the test nothing, and the next subjects gain from the
    # conversions that have come since it opened.
    old, new = run.weights(), next_weights(run.experiment, counts, now)
    shift = max(
        abs(a - b) for group in old.keys() & new.keys() for a, b in zip(old[group], new[group], strict=True)
    )
    return run.next_epoch(new, now) if shift > NOTABLE_SHIFT else None


def outlook_of(status: Status) -> Outlook:
    alarms = ["sample_ratio"] if status.health.sample_ratio.alarm else []
    for metric in status.metrics:
        if any(comparison.guardrail and comparison.guardrail.harmed for comparison in metric.comparisons):
            alarms.append(f"guardrail:{metric.key}")
    primary = status.metrics[0].variants
    best = max(primary, key=lambda variant: variant.probability_best or 0)
    known = any(variant.conversions for variant in primary) and best.probability_best
    decision = status.decision
    leader = decision.variant if decision.action in ("ship", "leading") else best.key if known else None
    return Outlook(leader, "investigate" if decision.doubted else decision.action, tuple(alarms))


def _ends_at(run: Run) -> float:
    after = run.experiment.ends_after
    return run.started_at + seconds(after) if after and run.started_at and run.stopped_at is None else inf


def _archives_at(run: Run) -> float:
    after = run.experiment.archive_after
    return run.stopped_at + seconds(after) if after and run.stopped_at and run.state == "stopped" else inf


def _winner(snapshot: Snapshot, status: Status) -> str | None:
    """What is served after a stop that nobody asked for. A bandit serves its leader, if that is safe."""
    experiment, decision = snapshot.run.experiment, status.decision
    if decision.doubted or decision.action == "investigate":
        return None
    if decision.action == "ship":
        return decision.variant
    if experiment.policy.type == "fixed":
        return None
    evidence = Evidence(experiment, snapshot.counts, snapshot.standing)
    safe = [at for at in range(len(experiment.variants)) if at == 0 or not open_margins(evidence, at)]
    return likeliest_best(experiment, snapshot.counts, snapshot.standing.now, safe)


def review(snapshot: Snapshot, status: Status) -> Review:
    run, now = snapshot.run, snapshot.standing.now
    result, decision, outlook = Review(run), status.decision, outlook_of(status)
    final = decision.action in ("ship", "keep_control")
    said = {"action": decision.action, "variant": decision.variant, "summary": decision.summary}

    if run.sealed_at is not None and now > run.sealed_at + SEAL_SECONDS:
        run = replace(run, sealed_at=None)
    for alarm in outlook.alarms:
        if alarm not in run.alarms:
            run = replace(run, alarms=[*run.alarms, alarm])
            result.notes.append(f"Alarm ({alarm})")
            result.messages |= announcement(run, alarm, "experiment.alarm", now, alarm=alarm, **said)
    if final and run.verdict is None:
        run = replace(run, verdict=Verdict(decision.action, decision.variant, now))
        result.notes.append(decision.summary.removesuffix("."))
        result.messages |= announcement(run, "decision", "experiment.decision", now, **said)

    decided = final and run.experiment.auto_stop and not decision.doubted
    if run.stopped_at is None and (decided or now >= _ends_at(run)):
        winner = None if decided and decision.action == "keep_control" else _winner(snapshot, status)
        run = replace(stopped(run, winner, now), revision=run.revision + 1)
        result.notes.append(stop_text(winner))
    elif now >= _archives_at(run):
        run = replace(run, state="archived", revision=run.revision + 1)
        result.notes.append("Archived")
    result.run = run
    return result


def next_review(snapshot: Snapshot) -> float:
    """When the mere passing of time may change something: a cohort matures, or a deadline comes."""
    run, now = snapshot.run, snapshot.standing.now
    times = [_ends_at(run), _archives_at(run), (run.sealed_at or inf) + SEAL_SECONDS]
    if run.stopped_at is None:
        times.append(now + min(60, seconds(run.experiment.policy.half_life or "P1D") / 4))
        for metric in run.experiment.metrics:
            closes = snapshot.counts.epochs.last_enrolment + run.experiment.window(metric)
            times.append(closes[closes >= now].min(initial=inf))
    return min(times)
