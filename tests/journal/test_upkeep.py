import random

import pytest

from allocator.journal import tables
from allocator.journal.archive import Archive, Coverage, File, Manifest, Overtaken
from allocator.journal.eviction import Eviction, expire
from allocator.journal.reader import open_journal
from allocator.journal.upkeep import MERGED_AT_ONCE, MOST_BYTES, Rewriter, next_merge
from tests.support.journal import query, write_rows

STRANGER = 0xBAD
NEEDS = {"buy": 0, "click": 0}


class Files:
    """A journal in which each call adds a file, and each row comes a millisecond after the last."""

    def __init__(self, folder, database):
        self.archive = Archive.create(str(folder), Manifest(coverage=Coverage(since=0)))
        self.database, self.now, self.chance = database, 0, random.Random(0)

    def add(self, table, rows):
        rows = [row | {"time": at, "arrival": at} for at, row in enumerate(rows, self.now + 1)]
        self.now += len(rows)
        self.archive.swap(self.archive.manifest, [], write_rows(self.archive, self.database, table, rows))

    def events(self, name, count=1000, source=lambda: None, subject=lambda: 1):
        ids = (self.chance.getrandbits(48) for _ in range(count))
        self.add(
            "events", [{"event": name, "subject": subject(), "id": id, "source": source()} for id in ids]
        )

    def visitor(self):
        return self.chance.randrange(0x1000, 0x10000)

    def rewriter(self):
        return Rewriter(self.archive, self.database, self.archive.load())

    def evict(self, limit):
        Eviction(self.rewriter(), NEEDS, limit).run()
        assert self.archive.manifest.size <= limit
        assert not self.archive.strays()
        return self.archive.manifest.coverage

    def counts(self):
        return dict(query(self.archive.location, "SELECT event, count(*) FROM events GROUP BY event"))


@pytest.fixture
def files(tmp_path):
    with tables.connect({"threads": 1}) as database:
        made = Files(tmp_path / "journal", database)
        made.add("enrolments", [{"run": "1", "subject": 1, "epoch": 0, "variant": 0}])
        yield made


def test_a_reader_outlasts_a_merge_and_a_second_merge_of_the_same_files_is_refused(files):
    for _ in range(MERGED_AT_ONCE):
        files.events("buy", 10)
    late = files.rewriter()
    with open_journal(files.archive.location) as journal:
        files.rewriter().merge()
        assert len(files.archive.manifest.of("events")) == 1
        assert journal.database.execute("SELECT count(DISTINCT id) FROM events").fetchall() == [(100,)]
    with pytest.raises(Overtaken):
        late.rewrite(late.files["events"], None)
    assert files.counts() == {"buy": 100}


def test_a_sweep_stops_the_change_whose_file_it_deleted(files):
    archive, base = files.archive, files.archive.manifest
    new = write_rows(
        archive, files.database, "events", [{"event": "e", "subject": 1, "time": 1, "arrival": 9}]
    )
    other = Archive(archive.location)
    other.sweep(other.strays())
    with pytest.raises(Overtaken):
        archive.swap(base, [], new)


@pytest.mark.parametrize("rows", [1, 3000, 100_000])
def test_merging_keeps_files_few_and_rewrites_a_row_only_a_few_times(rows):
    def file(rows):
        return File("", "events", rows, 20 * rows, 0, 0, 0, 0)

    held, rewritten, rounds = [], 0, 1500
    for _ in range(rounds):
        held.append(file(rows))
        while merged := next_merge(held, MOST_BYTES):
            start = next(at for at, one in enumerate(held) if one is merged[0])
            held[start : start + len(merged)] = [file(sum(one.rows for one in merged))]
            rewritten += held[start].rows
    assert len(held) <= 30 + rounds * rows / 900_000
    assert rewritten <= rounds * max(5 * rows, 200)


def test_old_rows_go_but_not_links_and_the_coverage_says_so(files):
    files.add("links", [{"subject": 1, "other": 2}])
    files.events("buy", 100)
    files.rewriter().drop_before(53)
    assert files.counts() == {"buy": 50}
    assert files.archive.manifest.coverage.since == 53
    assert len(query(files.archive.location, "FROM links")) == 1


def test_age_takes_nothing_that_a_live_run_needs(files):
    files.add("enrolments", [{"run": "archived", "subject": 1, "epoch": 0, "variant": 0}])
    for name in ("buy", "log", "buy", "log"):
        files.events(name, 100)
    expire(files.rewriter(), 353, {"buy": 1}, {"1"})
    assert files.counts() == {"buy": 200, "log": 50}
    assert query(files.archive.location, "SELECT run FROM enrolments") == [("1",)]
    covered = files.archive.manifest.coverage
    assert (covered.since, covered.event_since("buy"), covered.event_since("log")) == (0, 1, 353)

    # A metric that is added later must not take what is left of its event for all of it.
    files.events("view", 1)
    expire(files.rewriter(), 1000, {"buy": 1, "log": 1}, {"1"})
    assert files.counts() == {"buy": 200, "log": 50}
    assert [files.archive.manifest.coverage.event_since(name) for name in ("buy", "log")] == [1, 353]


def test_events_that_no_experiment_needs_go_first_and_a_strangers_before_a_backends(files):
    for name, source in (("buy", lambda: None), ("log", lambda: None), ("view", files.visitor)) * 2:
        files.events(name, source=source)
    coverage = files.evict(files.archive.manifest.size - 1)
    assert files.counts() == {"buy": 2000, "log": 2000, "view": 1000}
    assert [coverage.event_since(name) for name in ("buy", "log", "view")] == [0, 0, 3002]

    coverage = files.evict(0.5 * files.archive.manifest.size)
    assert files.counts() == {"buy": 2000}
    assert coverage.event_since("buy") == 0

    coverage = files.evict(files.archive.manifest.size - 3000)
    assert files.counts() == {"buy": 1000}
    assert coverage.event_since("buy") > 1001


@pytest.mark.parametrize("flood", ["a needed name", "made-up subjects", "made-up names", "previews"])
def test_a_stranger_pushes_out_nothing_that_an_experiment_needs(files, flood):
    chance = files.chance
    files.events("buy", 3000)
    files.events("click", source=files.visitor)
    limit = 1.3 * files.archive.manifest.size
    for _ in range(3):
        if flood == "a needed name":
            files.events("click", 2000, lambda: STRANGER)
        elif flood == "made-up subjects":
            files.events("click", 2000, files.visitor, lambda: chance.getrandbits(64))
        elif flood == "made-up names":
            files.add(
                "events", [{"event": str(chance.random()), "subject": 1, "source": 1} for _ in range(2000)]
            )
        else:
            files.add("previews", [{"run": "1", "subject": chance.getrandbits(64)} for _ in range(2000)])

    coverage = files.evict(limit)
    assert files.counts() == {"buy": 3000, "click": 1000}
    assert [coverage.event_since(name) for name in NEEDS] == [0, 0]
    assert list(coverage.floods) == [STRANGER] * (flood == "a needed name")
    assert len(coverage.events) < 10


def test_a_proxy_that_all_visitors_come_through_is_not_taken_for_a_flood(files):
    for _ in range(3):
        files.events("click", source=lambda: STRANGER)
    assert files.evict(files.archive.manifest.size - 1).event_since("click") == 1002


def test_an_event_with_an_id_a_value_and_a_property_takes_at_most_25_bytes(files):
    rows = 200_000
    [file] = tables.write(
        files.archive,
        files.database,
        "events",
        f"""SELECT 'event' || hash(i, 1) % 10 AS event, hash(hash(i, 2) % 1000000) AS subject,
            1800000000000 + 100 * i + (hash(i, 3) % 100)::BIGINT AS time, i AS arrival, NULL AS "timestamp",
            hash(i, 4) % 20000 / 100 AS value, hash(i, 5) >> 16 AS id, NULL AS refund_of, NULL AS experiment,
            NULL AS source, MAP {{'kind': 'kind' || hash(i, 6) % 20}} AS properties
            FROM range({rows}) AS t(i)""",
    )
    assert file.size <= 25 * rows
