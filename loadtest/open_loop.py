"""Sends requests on a fixed schedule, whatever the answers do. It runs as a process of its own.

A request's latency starts when it was due, so time spent waiting for a free connection counts too.
"""

import gc
import json
import os
import re
import select
import socket
import sys
from collections import deque
from pathlib import Path
from time import perf_counter

CONNECTIONS = 256
SHORTEST_SLEEP = 0.0001  # Waking for each request would take the CPU that the server needs.
PATIENCE = 30

_HEAD = re.compile(rb"HTTP/1.1 (\d+).*?\ncontent-length: (\d+).*?\r\n\r\n", re.DOTALL | re.IGNORECASE)


def pace(port: int, heads: list[bytes], bodies: bytes, size: int, rate: float) -> dict[str, float]:
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(CONNECTIONS)]
    poller = select.epoll()
    for connection in connections:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        poller.register(connection, select.EPOLLIN)
    free = deque(connection.fileno() for connection in connections)
    due: dict[int, float] = {}
    partial: dict[int, bytes] = {}
    latencies: list[float] = []
    count, sent, acknowledged = len(bodies) // size, 0, 0
    gc.disable()
    start = perf_counter() + 0.1  # The server has accepted the connections by then.
    deadline = start + count / rate + PATIENCE
    while len(latencies) < count and (now := perf_counter()) < deadline:
        while free and sent < count and (at := start + sent / rate) <= now:
            descriptor = free.popleft()
            due[descriptor] = at
            os.write(descriptor, heads[sent % len(heads)] + bodies[sent * size : (sent + 1) * size])
            sent += 1
        ready = poller.poll(0, CONNECTIONS)
        if not ready:
            # epoll's own timeout is in whole milliseconds.
            sleep = start + sent / rate - perf_counter() if free and sent < count else 1
            select.select([poller], [], [], max(sleep, SHORTEST_SLEEP))
        for descriptor, _ in ready:
            if not (data := os.read(descriptor, 4096)):
                sys.exit("the server closed a connection")
            data = partial.pop(descriptor, b"") + data
            head = _HEAD.match(data)
            if not head or len(data) < head.end() + int(head[2]):
                partial[descriptor] = data
                continue
            latencies.append(perf_counter() - due[descriptor])
            acknowledged += head[1] == b"200"
            free.append(descriptor)
    seconds = perf_counter() - start
    if len(latencies) < count:
        sys.exit(f"{count - len(latencies)} requests had no answer {PATIENCE} s after the last was due")
    latencies.sort()
    percentiles = {f"p{rank}": latencies[count * rank // 100] * 1000 for rank in (50, 99)}
    return {"sent": sent, "acknowledged": acknowledged, "seconds": seconds} | percentiles


if __name__ == "__main__":
    port, heads, bodies, size, rate = sys.argv[1:]
    requests = Path(heads).read_bytes().split(b"\0"), Path(bodies).read_bytes()
    print(json.dumps(pace(int(port), *requests, int(size), float(rate))))
