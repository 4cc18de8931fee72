"""Runs and their journals, made up without a server. Times are Unix milliseconds."""

import msgspec

from allocator.journal.reader import open_journal
from allocator.journal.recount import RunLog
from allocator.model.experiment import Experiment
from allocator.model.run import Epoch, Run

SECOND, DAY = 1000, 86_400_000
START = 1_800_000_000_000
RUN = "run"


def run_of(opened=(START,), run=None, **fields):
    """A run and its epochs, which opened at these times."""
    document = {"variants": [{"key": "control"}, {"key": "green"}], "metrics": [{"key": "paid"}]} | fields
    experiment = msgspec.convert(document, Experiment)
    epochs = [Epoch(number, time / 1000, [0.5, 0.5]) for number, time in enumerate(opened)]
    usual = {
        "format": 2,
        "key": "shop",
        "id": RUN,
        "salt": "",
        "buckets": 1,
        "state": "running",
        "traffic": 1,
    }
    made = Run(created_at=opened[0] / 1000, experiment=experiment, epoch=epochs[-1], **usual | (run or {}))
    return made, epochs


def enrolment(subject, time=START, **fields):
    return {"run": RUN, "subject": subject, "time": time, "epoch": 0, "variant": subject % 2} | fields


def event(subject, time, name="paid", **fields):
    return {"event": name, "subject": subject, "time": time} | fields


def link(subject, other, time):
    return {"subject": subject, "other": other, "time": time}


def recounted(location, **fields):
    """The recount, and the subjects' rows in the order of their ids."""
    with open_journal(location, config={"threads": 1}) as journal:
        log = RunLog(journal, *run_of(**fields))
        return log.recount(), log.rows
