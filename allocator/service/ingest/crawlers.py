"""Crawlers, by the patterns of the crawler-user-agents list."""

import re
from functools import cache, lru_cache
from typing import Any

import re2
from crawleruseragents import CRAWLER_USER_AGENTS_DATA

# The list also has the libraries that backends call with, and Facebook's in-app browser, which is people.
_CRAWLING_LIBRARY = re.compile("(?i)crawl|scrap|bot|httrack|colly|larbin|ninja|newspaper|trafilatura")
_PASSED_ON = re.compile("(?i)^mozilla/|bot|crawl|spider|externalhit")
_PEOPLE = {"MetaIAB Facebook"}
LONGEST_AGENT = 512  # of a user agent's text that is looked at


@cache
def _any_crawler() -> Any:
    """RE2 tries all 1,500 patterns in one pass: microseconds, where `re` takes most of a millisecond."""
    patterns = [
        entry["pattern"]
        for entry in CRAWLER_USER_AGENTS_DATA
        if entry["pattern"] not in _PEOPLE
        and ("http-library" not in entry.get("tags", ()) or _CRAWLING_LIBRARY.search(entry["pattern"]))
    ]
    options = re2.Options()
    options.max_mem, options.never_capture, options.log_errors = 2**26, True, False
    return re2.compile("|".join(patterns).encode(), options)


def is_crawler(user_agent: str, from_backend: bool = False) -> bool:
    """A backend's header counts only if it passes on a visitor's: the list has WordPress and Zapier too."""
    return _is_crawler(user_agent[:LONGEST_AGENT], from_backend)  # cut first, so that the cache stays small


@lru_cache(maxsize=4096)
def _is_crawler(user_agent: str, from_backend: bool) -> bool:
    if from_backend and not _PASSED_ON.search(user_agent):
        return False
    return _any_crawler().search(user_agent.encode()) is not None
