"""Crawlers, by the patterns of the crawler-user-agents list."""

import re
from functools import cache, lru_cache

from crawleruseragents import CRAWLER_USER_AGENTS_DATA

# The list also has the libraries that backends call with, and Facebook's in-app browser, which is people.
_CRAWLING_LIBRARY = re.compile(
    "crawl|scrap|bot|httrack|colly|larbin|ninja|newspaper|trafilatura", re.IGNORECASE
)
_PEOPLE = {"MetaIAB Facebook"}
_LONGEST = 512


@cache
def _patterns() -> tuple[list[str], list[re.Pattern[str]]]:
    """Plain words apart from true patterns: looking for each is ten times faster than one alternation."""
    words, patterns = [], []
    for entry in CRAWLER_USER_AGENTS_DATA:
        pattern = entry["pattern"]
        if pattern in _PEOPLE or (
            "http-library" in entry.get("tags", ()) and not _CRAWLING_LIBRARY.search(pattern)
        ):
            continue
        if re.fullmatch(r"(?:[\w !/:;,@=-]|\\\W)+", pattern):
            words.append(re.sub(r"\\(.)", r"\1", pattern))
        else:
            patterns.append(re.compile(pattern))
    return words, patterns


@lru_cache(maxsize=8192)
def is_crawler(user_agent: str) -> bool:
    words, patterns = _patterns()
    text = user_agent[:_LONGEST]
    return any(map(text.__contains__, words)) or any(pattern.search(text) for pattern in patterns)
