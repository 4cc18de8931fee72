"""Reading the columns of ids. tests/service/ingest/test_refunds.py holds the rules equal to the server's."""

import pandas as pd
import pytest

from allocator import analyze
from allocator.model.errors import Invalid

ROLES = {role: role for role in ("variant", "subject", "event", "value", "id", "refund_of")}
LOG = """variant,subject,event,value,id,refund_of
control,a,paid,50,1001,
control,a,paid,50,1001,
control,a,paid,30,1002,NULL
control,a,paid,-80,1003,1001
green,b,paid,20,1001,
green,b,paid,-5,1004,1002
"""


def revenue(data, **roles):
    [metric] = analyze(data, metric="paid:value", resamples=99, **ROLES | roles).metrics
    return [one.total for one in metric.variants], metric.uncounted


def test_ids_match_even_after_a_data_frame_has_made_them_floats(tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG)
    assert revenue(path) == revenue(pd.read_csv(path)) == ([30, 20], {"nothing_to_refund": 1})


@pytest.mark.parametrize("spelling", ['"1,001"', "1.001", "1\u202f001", '"1,001.00"'])
def test_ids_match_where_a_spreadsheet_has_formatted_one_column(tmp_path, spelling):
    (path := tmp_path / "log.csv").write_text(LOG.replace("1003,1001", f"1003,{spelling}"), "utf-8")
    assert revenue(path) == ([30, 20], {"nothing_to_refund": 1})


def test_without_the_columns_a_refund_takes_from_the_subjects_total(tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG)
    assert revenue(path, id=None, refund_of=None) == ([50, 15], {})


@pytest.mark.parametrize(
    ("text", "roles", "cause"),
    [
        (LOG.replace("-80", "80"), {}, "row 5, column 'refund_of'.*not negative"),
        (LOG.replace("1004", "1.2E+17"), {}, "row 7, column 'id'.*rounded"),
        (LOG, {"id": None}, "--refund-of needs --id"),
        (LOG, {"subject": None}, "--id .* needs --event and --subject"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, text, roles, cause):
    (path := tmp_path / "log.csv").write_text(text)
    with pytest.raises(Invalid, match=cause):
        revenue(path, **roles)
