import time


def wait_for(predicate, timeout=20, interval=0.02):
    """Call `predicate` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(interval)
    return result
