"""What refunds take back from subjects' totals, by the rule that counts/rules.py states."""

from collections import Counter, defaultdict

import numpy as np

from allocator.counts.rules import remainder
from allocator.offline.shaping.enrolment import Enrolments
from allocator.offline.shaping.event_ids import EventIds
from allocator.stats.arrays import Bools, Floats

Order = tuple[int, int]  # a subject, and an id


def take_back(
    totals: Floats, enrolment: Enrolments, ids: EventIds, amounts: Floats, orders: Bools, refunds: Bools
) -> tuple[Floats, int]:
    """The totals after the refunds, and how many refunds found nothing to take back.

    `orders` are those that counted. A refund that names one takes at most what is left of it, whichever came
    first. Any other takes at most the subject's total so far.
    """
    rows = enrolment.in_order((orders | refunds) & np.isin(enrolment.subject, enrolment.subject[refunds]))
    total = defaultdict[int, float](float)
    worth: dict[Order, float] = {}
    refunded, in_vain = defaultdict[Order, float](float), Counter[Order]()

    columns = (enrolment.subject, amounts, ids.own, ids.order)
    for subject, amount, own, named in zip(*(column[rows].tolist() for column in columns), strict=True):
        if amount >= 0:
            if own >= 0 and amount > 0:
                worth[subject, own] = amount
                amount = remainder(amount, refunded.get((subject, own), 0))
                in_vain.pop((subject, own), None)
            total[subject] += amount
            continue
        taken, order = min(-amount, total[subject]), (subject, named)
        if named >= 0:
            taken = min(taken, remainder(worth.get(order, 0), refunded[order]))
            refunded[order] -= amount
        total[subject] = remainder(total[subject], taken)
        if not taken:
            in_vain[order] += 1

    totals = totals.copy()
    totals[list(total)] = list(total.values())
    return totals, in_vain.total()
