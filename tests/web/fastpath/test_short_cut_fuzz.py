"""Whatever the headers and the packets, one request gets one answer, the same by either path."""

import json
import os
import random
from itertools import pairwise

import pytest

from tests.support.server import Server
from tests.support.trial import Trial
from tests.support.wire import answers_in, converse

CONVERSATIONS = int(os.environ.get("ALLOCATOR_TEST_FUZZ", 150))

# These change nothing about a request's answer.
HARMLESS = [
    b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk",
    b"upgrade: websocket\r\nconnection: keep-alive, upgrade",
    b"Proxy-Connection: upgrade\r\nUpgrade: h2c",
    b"Upgrade: TLS/1.2",
    b"Connection: keep-alive",
    b"Expect: 100-continue",
    b"Authorization: Basic c3RhZ2luZzpzZWNyZXQ=",
    b"Origin: https://shop.example",
    b"User-Agent: Mozilla/5.0 (caf\xe9)",
    b"X-Forwarded-For: 192.0.2.1",
    b"X-Content-Length: 3",
    b"X-Note: Content-Length: 3",
    b"X-Empty:",
    b"Cookie: " + b"c" * 20_000,
]
# These may be refused, or end the connection.
ODD = [
    b"Connection: close",
    b"Connection: close, upgrade\r\nUpgrade: h2c",
    b"Proxy-Connection: close",
    b"Authorization: Bearer wrong",
    b"Authorization:",
    b"authorization:\tBearer TOKEN \t",
    b"User-Agent: Googlebot/2.1",
    b"User-Agent: a\r\n Googlebot/2.1",
    b"Authorization: Bearer\r\n TOKEN",
    b"Authorization : Bearer wrong",
    b"X-Note: a\nAuthorization: Bearer wrong",
    b"X-Note: a\rAuthorization: Bearer wrong",
    b"X-Note: \x00",
    b"Content-Length: 3\r\nContent-Length: 4",
    b"Content-Length: -1",
    b"Content-Length: " + b"9" * 30,
    b"Transfer-Encoding: chunked\r\nContent-Length: 3",
    b"Cookie: " + b"c" * 70_000,
    b"no colon",
]
SMUGGLED = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory, redis_url):
    started = Server(tmp_path_factory.mktemp("ordinary"), "--redis-url", redis_url, "--no-short-cut")
    yield started
    started.stop()


def framed(dice, body):
    """The header that says where the body ends, and the body as it is sent."""
    if dice.random() < 0.15:
        cut = dice.randrange(len(body) + 1)
        chunks = b"".join(
            b"%x;a=b\r\n%b\r\n" % (len(part), part) for part in (body[:cut], body[cut:]) if part
        )
        trailer = dice.choice([b"", b"Authorization: Bearer wrong\r\n"])
        return b"Transfer-Encoding: chunked", b"%b0\r\n%b\r\n" % (chunks, trailer)
    name = dice.choice([b"Content-Length: ", b"content-length:", b"CONTENT-LENGTH:  "])
    zeros = dice.choice([0] * 8 + [3, 5000])
    return b"%b%b%d" % (name, b"0" * zeros, len(body)), body + dice.choice([b""] * 9 + [b"\r\n"])


def random_request(dice, trial):
    """A request that changes nothing, and its status if all its headers are harmless."""
    subject = dice.randrange(10**6)
    preview = {"experiment": trial.key, "subject": subject, "record": False}
    path, body, status = dice.choice(
        [
            (b"/v1/assign", preview, 200),
            (b"/v1/assign", preview | {"force": "green"}, 403),
            (b"/v1/assign", preview | {"experiment": f"absent-{subject}"}, 404),
            (b"/v1/assign?from=query", preview, 200),
            (b"/v1/assign/batch", [preview] * dice.randrange(1, 4), 200),
            (b"/v1/events", [{"subject": subject, "event": "unheard"}] * dice.randrange(1, 9), 200),
            (b"/ofrep/v1/evaluate/flags/absent", {"context": {"targetingKey": subject}}, 404),
            (b"/v1/events", SMUGGLED, 400),
            (b"/v1/events", b"", 400),
            (b"/nowhere", SMUGGLED, 404),  # answered before its body is read
        ]
    )
    if not isinstance(body, bytes):
        body = dice.choice([b"", b"", b"\r\n\r\n", b" " * 17_000]) + json.dumps(body).encode()
    framing, body = framed(dice, body)
    headers = [b"Host: x", framing, *dice.sample(HARMLESS, dice.randrange(3))]
    version = b"1.1"
    if dice.random() < 0.25:
        status, version = None, dice.choice([b"1.1"] * 5 + [b"1.0"])
        headers.append(dice.choice(ODD).replace(b"TOKEN", trial.server.server_token.encode()))
    dice.shuffle(headers)
    return b"POST %b HTTP/%b\r\n%b\r\n\r\n%b" % (path, version, b"\r\n".join(headers), body), status


def packets(dice, stream):
    """Cut anywhere, and above all around the ends of heads."""
    ends = [at + 4 for at in range(len(stream)) if stream.startswith(b"\r\n\r\n", at)]
    near = [end - dice.choice([0, 0, 1, 2, 3, -1]) for end in ends if dice.random() < 0.4]
    cuts = sorted({0, len(stream), *near, *dice.sample(range(len(stream)), dice.randrange(3))})
    return [stream[start:end] for start, end in pairwise(cuts)]


def essence(answer):
    return answer._replace(
        headers={n: v for n, v in answer.headers.items() if n not in (b"date", b"connection")}
    )


def test_both_paths_give_each_request_its_one_answer(server, ordinary):
    trial, by_short_cut = Trial(server), {server: 0, ordinary: 0}
    for seed in range(CONVERSATIONS):
        dice = random.Random(seed)
        stream, expected = b"", []
        for _ in range(dice.randrange(1, 5)):
            request, status = random_request(dice, trial)
            [alone] = answers_in(converse(ordinary.port, [request], pause=0))
            assert status in (None, alone.status), (seed, request[:300], alone)
            stream += request
            expected.append(essence(alone))
            if status is None:  # it may end the connection
                break
        pieces = packets(dice, stream)
        for each in (server, ordinary):
            answers = answers_in(converse(each.port, pieces))
            assert list(map(essence, answers)) == expected, (seed, [piece[:300] for piece in pieces])
            # The one trace that the short cut leaves is the order of the headers.
            by_short_cut[each] += sum(list(answer.headers)[-2] == b"date" for answer in answers)
    assert by_short_cut[server] > CONVERSATIONS / 5
    assert by_short_cut[ordinary] == 0
    assert '"error"' not in ordinary.log
