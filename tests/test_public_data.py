import csv

import pytest

from tests.support.public_data import ABSENT, DATA
from tests.support.trial import Trial

ACTIONS = DATA / "homepage_actions.csv"


@pytest.mark.skipif(not ACTIONS.exists(), reason=ABSENT)
def test_udacitys_homepage_log_counts_once_however_often_it_is_sent(start_server):
    rows = list(csv.DictReader(ACTIONS.read_text().splitlines()))
    views, clicks = ([row["id"] for row in rows if row["action"] == action] for action in ("view", "click"))
    server = start_server()
    trial = Trial(server)
    for _ in range(2):
        trial.assign_all(views)
        trial.track_all(clicks)
        assert trial.counts() == (6328, 1860)
    server.restart()
    assert trial.counts() == (6328, 1860)
