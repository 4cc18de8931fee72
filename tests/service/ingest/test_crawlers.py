import pytest
from crawleruseragents import CRAWLER_USER_AGENTS_DATA

from allocator.service.ingest.crawlers import is_crawler


def test_every_example_of_a_search_engine_or_seo_crawler_is_one():
    entries = [entry for entry in CRAWLER_USER_AGENTS_DATA if {"search-engine", "seo"} & set(entry["tags"])]
    examples = [
        agent for entry in entries for agent in entry["instances"] if "http-library" not in entry["tags"]
    ]
    assert len(examples) > 500
    assert [agent for agent in examples if not is_crawler(agent)] == []
    assert is_crawler("Scrapy/2.11 (+https://scrapy.org)")


@pytest.mark.parametrize(
    "agent",
    [
        "",
        "python-requests/2.32.3",
        "python-httpx/0.28.1",
        "curl/8.5.0",
        "Go-http-client/1.1",
        "okhttp/4.12.0",
        "axios/1.7.2",
        "Apache-HttpClient/5.3 (Java/21)",
        "allocator-python",
        "Mozilla/5.0 (Linux; Android 14; wv) Chrome/130.0 Mobile Safari/537.36 MetaIAB Facebook",
    ],
)
def test_backends_and_people_are_not(agent):
    assert not is_crawler(agent)


def test_a_backends_own_name_is_no_crawler_but_one_that_it_passes_on_is():
    assert not is_crawler("WordPress/6.4; https://shop.example", from_backend=True)
    assert is_crawler("Googlebot/2.1 (+http://www.google.com/bot.html)", from_backend=True)
