"""An analyst's job: the document that goes with an export."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import json
from msgspec.structs import replace

from allocator.model.export import ExportedEpoch, GroupWeights, Sidecar
from allocator.model.formats import FORMAT
from allocator.service.export.writer import exportable

if TYPE_CHECKING:
    from allocator.service.analysis.snapshots import SnapshotReader


async def sidecar_json(reader: "SnapshotReader", key: str) -> bytes:
    snapshot = await reader.snapshot(key)
    run, counts, run_state = exportable(snapshot.run), snapshot.counts, snapshot.run_state
    values = {code: segment.value for segment, code in run.segment_codes().items()}
    epochs = [
        ExportedEpoch(
            epoch.number,
            epoch.opened,
            epoch.weights,
            epoch.by,
            [GroupWeights(values[code], weights) for code, weights in epoch.group_weights.items()],
        )
        for epoch in snapshot.epochs[run.first_epoch :]
    ]
    sidecar = Sidecar(
        format=FORMAT,
        exported_at=datetime.fromtimestamp(run_state.now, UTC),
        experiment=replace(run.document(), webhook=None),  # its URL is a secret too
        subjects=round(counts.subjects.sum()),
        last_enrolment=float(counts.epochs.last_enrolment.max()),
        stopped_at=run.stopped_at,
        announced=run.announced,
        since=run.since,
        segments=counts.segments[1:],
        uncounted=run_state.uncounted,
        split_links=run_state.split_links,
        epochs=epochs,
        enrolment_ended_at=run.enrolment_ended_at,
        delays=run_state.delays,
    )
    return json.format(json.encode(sidecar)) + b"\n"
