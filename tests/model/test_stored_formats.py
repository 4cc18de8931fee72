"""What other releases wrote."""

import msgspec
import pytest

from allocator.model.errors import Invalid
from allocator.model.experiment import Experiment
from allocator.model.run import Run
from allocator.model.run_state import Verdict
from allocator.model.stored_formats import FORMAT, convert_stored, decode_answer
from allocator.stats.sequential import SIZE_WEIGHTS

EXPERIMENT = {
    "variants": [{"key": "control"}, {"key": "green", "payload": {"later": 1}}],
    "metrics": [{"key": "buy"}],
    "targeting": {"not": {"attribute": "age", "lt": 18}},
}
RUN = {"key": "x", "id": "1", "salt": "s", "buckets": 1, "created_at": 0, "state": "running", "traffic": 1}
RUN |= {"epoch": {"number": 0, "opened": 0, "weights": [0.5, 0.5], "group_weights": {"2": [1, 0]}}}
FROM_THE_FUTURE = EXPERIMENT | {
    "later": 1,
    "metrics": [{"key": "buy", "later": 1}],
    "targeting": {"not": {"attribute": "age", "lt": 18, "later": 1}},
}


def test_unknown_fields_are_passed_over_in_answers_and_stored_runs_but_not_in_requests():
    expected = msgspec.convert(EXPERIMENT, Experiment)
    assert decode_answer(msgspec.json.encode(FROM_THE_FUTURE), Experiment) == expected
    stored = RUN | {"format": FORMAT, "experiment": FROM_THE_FUTURE, "later": 1}
    assert convert_stored(stored, Run, "a run").experiment == expected
    with pytest.raises(msgspec.ValidationError, match="later"):
        msgspec.convert(FROM_THE_FUTURE, Experiment)


@pytest.mark.parametrize(("written", "read"), [(0.1, msgspec.UNSET), (0.05, 0.05)])
def test_format_1_gives_its_verdict_as_announced_and_its_default_mde_as_unstated(written, read):
    old = RUN | {"verdict": {"action": "ship", "variant": "green", "at": 5}}
    old["experiment"] = EXPERIMENT | {"analysis": {"alpha": 0.01, "mde": written}}
    run = convert_stored(old, Run, "a run")
    assert run.announced == [Verdict("ship", "green", 5, slack=1 / SIZE_WEIGHTS[1])]
    assert (run.experiment.analysis.alpha, run.experiment.analysis.mde) == (0.01, read)


def test_a_later_format_is_refused_by_name():
    with pytest.raises(Invalid, match=f"the sidecar has format {FORMAT + 1}"):
        convert_stored({"format": FORMAT + 1}, Run, "the sidecar")
