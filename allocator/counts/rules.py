"""Which events count. The scripts apply this as events arrive, and `analyze` applies it to a log.

An event counts if its subject is enrolled, and it happened from CLOCK_SKEW seconds before the enrolment up to
the end of the metric's window, both ends included. Of the events with one id, the first that counts is the
only one. A refund counts after the window too, and takes back no more than is left of its order or, if it
names none, of the subject's total. A cap applies to the total that remains.

A server knows more than a log does, so events.lua and refunds.lua also apply these:
- Nothing counts that is dated after the stop (refunds aside), or toward a metric that is newer than its
  subject, or without the token that its metric needs, or past the limit on a subject's event ids.
- The backend's copy of an event corrects the value of a browser's copy with the same id.
- A refund that overtakes its order waits for it. One that names no order takes only from orders before it.

store/lua/events.lua and refunds.lua are given these constants, and offline/shaping imports them.
tests/service/ingest/test_refunds.py sends the same events to both, and requires the same results.
"""

# Seconds. An event's timestamp comes from the sender's clock, which may be a little behind the server's.
CLOCK_SKEW = 5

# What is left after a refund is nothing if it is at most this share of the refund: 0.1 + 0.2 − 0.3 is a full
# refund, not a purchase of 5e-17. A double errs by 1e-16 of its value, so this allows for thousands of sums.
REFUND_TOLERANCE = 1e-12


def remainder(amount: float, refunded: float) -> float:
    """What a refund leaves of an amount. refunds.lua has the same function."""
    left = amount - refunded
    return left if left > REFUND_TOLERANCE * refunded else 0.0
