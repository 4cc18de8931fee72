from tests.support.prometheus import scrape
from tests.support.server import has_ended
from tests.support.trial import Trial, at_once, ok, people
from tests.support.waiting import wait_for

ASSIGN = ("POST", "/v1/assign")


def shows(server, expected):
    """Another worker's latest counts take a moment. After that, every worker must give the same."""
    wait_for(lambda: expected.items() <= scrape(server).items())
    for _ in range(8):
        assert expected.items() <= scrape(server).items()


def test_counts_are_exact_over_workers_and_outlive_them(start_server):
    server = start_server("--workers", 2)
    trial, subjects = Trial(server), people(60)

    def assign(client, number):
        ok(client.post("/v1/assign", json={"experiment": trial.key, "subject": subjects[number % 60]}))

    at_once(server, 100, assign)
    trial.track_all([*subjects[:10], *subjects[:3], "stranger"])
    ok(server.anyone.post(f"/ofrep/v1/evaluate/flags/{trial.key}", json={"context": {"targetingKey": "new"}}))
    ok(
        server.anyone.post(
            "/v1/beacon", json={"assignments": [], "event": {"subject": "new", "event": trial.event}}
        )
    )
    server.anyone.post("/v1/assign", content="{")
    server.anyone.post("/v1/assign", content=iter([b"{"]))  # chunked, so not by the short cut
    server.anyone.post("/v1/assign", content=" " * 2**19)
    server.anyone.get(f"{trial.path}/status")
    expected = {
        ("requests_total", *ASSIGN, "200"): 100,
        ("requests_total", *ASSIGN, "400"): 2,
        ("requests_total", *ASSIGN, "413"): 1,
        ("requests_total", "GET", "/v1/experiments/{key}/status", "401"): 1,
        ("request_duration_seconds_count", *ASSIGN): 103,
        ("request_duration_seconds_bucket", *ASSIGN, "+Inf"): 103,
        ("assignments_total", "assigned"): 61,
        ("assignments_total", "returning"): 40,
        ("events_total", "counted"): 11,
        ("events_total", "duplicate"): 3,
        ("events_total", "unmatched"): 1,
        ("experiments", "running"): 1,
    }
    shows(server, expected)

    found = scrape(server)
    buckets = [
        (float(name[3]), count)
        for name, count in found.items()
        if name[:3] == ("request_duration_seconds_bucket", *ASSIGN)
    ]
    spans = zip([(0, 0), *buckets], buckets[:-1], strict=False)
    least = sum(low * (up_to - below) for (low, below), (_, up_to) in spans)
    assert 0 < least < found["request_duration_seconds_sum", *ASSIGN]

    for worker in server.workers():
        worker.kill()
        wait_for(lambda: has_ended(worker))  # noqa: B023
    shows(server, expected)
    at_once(server, 50, assign)
    shows(server, {("requests_total", *ASSIGN, "200"): 150, ("assignments_total", "returning"): 90})
