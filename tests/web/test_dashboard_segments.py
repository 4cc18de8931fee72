"""The dashboard's segments table, when the status has only one metric by segment."""

import pytest
from playwright.sync_api import expect

from tests.service.analysis.test_large_experiments import large  # noqa: F401
from tests.support.browser import browser, new_page  # noqa: F401
from tests.support.dashboard import visit  # noqa: F401

pytestmark = pytest.mark.extra


def test_the_table_follows_the_chosen_metric(server, large, visit):
    page = visit(server, f"experiments/{large.key}?metric=m1")
    for metric in ("m1", "m19"):
        page.get_by_role("combobox", name="Metric").select_option(metric)
        card = page.locator("section.card", has_text=f"{metric} by segment")
        expect(card.locator("tbody tr")).to_have_count(10)
