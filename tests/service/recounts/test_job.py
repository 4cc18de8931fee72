from allocator.model.run import Epoch, Run
from allocator.service.recounts.figures import decode
from allocator.service.recounts.job import NO_REVISION, count
from tests.support.builders import experiment
from tests.support.journal import write_journal


def test_a_count_that_stops_short_of_the_last_row_does_not_pass_for_current(tmp_path):
    epoch = Epoch(0, 1, [0.5, 0.5])
    fields = {"format": 2, "key": "k", "id": "1", "salt": "s", "buckets": 1, "created_at": 1, "traffic": 1}
    run = Run(**fields, experiment=experiment(), state="running", epoch=epoch)
    location = write_journal(
        tmp_path,
        until=3000,
        enrolments=[{"run": "1", "subject": 7, "time": 2000, "epoch": 0, "variant": 0}],
        events=[{"event": "m", "subject": 7, "time": 3001}],
    )
    short, whole = (count(location, until, run, [epoch]) for until in (3000, 3500))
    assert [decode(one.figures).recount.counts.metrics["m"].conversions.sum() for one in (short, whole)] == [
        0,
        1,
    ]
    assert short.revision == NO_REVISION != whole.revision
