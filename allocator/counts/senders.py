"""Which sources of calls without a token could sway a result, and which of those behave unlike the rest.

Anyone may enrol subjects and send events, so one address can make up a result. This only chooses whom to
leave out. The journal is then counted again without them, and results/verdict.py says what must still hold.
"Sources" in docs/statistics.md has the method, and docs/evidence.md checks these constants by simulation.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from allocator.counts.counts import Epochs, SourceShare
from allocator.counts.moments import divide, sum_by
from allocator.counts.tally import SubjectRows, outcomes
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.stats.arrays import Bools, Floats, Ints, quietly

SOURCES, TOKEN = 1 << 16, -1  # a source is two bytes, and a call with a token has none
MOST_EXAMINED = 48  # the largest sources. All of them would fit in `exclude`
FEWEST = 5  # subjects or events. Fewer are for the rule on single subjects

# A source is suspect if chance cannot explain how it differs from the rest, and the difference is gross.
# A carrier's visitors may well convert at half the rate, or load pages more slowly.
UNLIKELY = 1e-7  # leaves room for every source, metric and look
GROSS_RATIO, GROSS_GAP = 5, 0.4  # between two rates: either will do
ORDINARY_ODDS = 2  # only what goes beyond this ratio is evidence, or luck would make an ordinary gap gross
GROSS_LEAN = 0.1  # deviance for each subject: about two to one where an even split was due
TAIL = 0.05  # the others' share of values that are called low, and of those that are called high

# A source sways a comparison that it moves by so many standard errors, and by this part of itself.
SWAY, SWAY_PART = 0.5, 0.2
LARGE_SHARE, MOST = 0.2, 0.5  # of the subjects, or of a metric
NEARLY_ALL = 0.95
# Beside so many other sources, or subjects with a token, none is a proxy that was not declared.
MANY_SOURCES, MANY_SUBJECTS, SOME_SUBJECTS = 20, 1000, 100
STRAY_EVENTS, STRAY_SHARE = 20, 0.01  # from others, beside a backend that has no token


class Sent(NamedTuple):
    """One metric's counted events, with an entry for each source that sent any."""

    source: Ints
    events: Floats
    amount: Floats  # the sum of their sizes


class Screening(NamedTuple):
    suspects: list[SourceShare]
    heavy: list[SourceShare]  # they behave as others do, but are large enough to tip a result


def screen(
    experiment: Experiment,
    epochs: Epochs,
    rows: SubjectRows,
    enrolled_by: Ints,
    sent: dict[str, Sent],
    touched: Callable[[Metric, Ints], tuple[Ints, Ints]],
) -> Screening:
    """`touched` gives each pair of a subject and one of these sources that sent it an event that counted."""
    subjects = np.bincount(enrolled_by - TOKEN, minlength=SOURCES + 1)
    may_be_proxied = int(np.count_nonzero(subjects[1:])) <= MANY_SOURCES
    examined = _largest(subjects, sent, may_be_proxied)
    if not len(examined) or len(experiment.variants) < 2:
        return Screening([], [])
    table = _Table(experiment, epochs, rows, enrolled_by, examined, touched)
    nobody = np.zeros(table.size, dtype=bool)
    suspects = table.unlike_the_rest()
    if not table.sway(nobody, suspects[None], MOST)[0] >= 1:
        suspects = nobody
    spared = table.sends_every_event(sent, suspects) | (may_be_proxied & table.enrols_nearly_all(suspects))
    return Screening(table.shares(suspects, sent), table.shares(table.heavy(suspects, spared), sent))


def _largest(subjects: Ints, sent: dict[str, Sent], may_be_proxied: bool) -> Ints:
    """By their share of the subjects, or of any metric's events or amounts. The largest comes first."""
    everyone = subjects.sum()
    share = subjects * (subjects >= FEWEST) / max(everyone, 1)
    for one in sent.values():
        own = np.maximum(divide(one.events, one.events.sum()), divide(one.amount, one.amount.sum()))
        np.maximum.at(share, one.source - TOKEN, own * (one.events >= FEWEST))
    share[0] = 0
    if may_be_proxied:
        # With too few others to compare it with, as behind such a proxy, there is nothing to leave out.
        enough = np.clip((1 - NEARLY_ALL) * everyone, SOME_SUBJECTS, MANY_SUBJECTS)
        share[(everyone - subjects < enough) & (subjects > MOST * everyone)] = 0
    found = np.flatnonzero(share)
    return found[np.argsort(-share[found], kind="stable")[:MOST_EXAMINED]] + TOKEN


class _Marked(NamedTuple):
    """Some of the subjects, such as those with an event. Arrays are [enroller, sender, variant]."""

    seen: Floats
    due: Floats  # as the weights that they met would have split them


class _Measured(NamedTuple):
    """One metric, in arrays like those."""

    active: _Marked  # with an event
    extremes: list[_Marked]  # of those, with a high or a low value
    total: Floats
    squares: Floats
    size: Floats


class _Table:
    """Sums by who enrolled a subject and who sent its events: an examined source, or last, anyone else.

    Methods take masks over those, and many masks at once as [case, source].
    """

    def __init__(
        self,
        experiment: Experiment,
        epochs: Epochs,
        rows: SubjectRows,
        enrolled_by: Ints,
        examined: Ints,
        touched: Callable[[Metric, Ints], tuple[Ints, Ints]],
    ) -> None:
        self._rows, self._weights, self._examined = rows, epochs.weights, examined
        self.size, self._crowd = len(examined) + 1, len(examined)
        self._each = np.eye(self.size, dtype=bool)
        self._place = np.full(SOURCES + 1, self._crowd)  # TOKEN is the last
        self._place[examined] = np.arange(len(examined))
        self._enroller = self._place[enrolled_by]
        everyone = self._marked(np.arange(len(enrolled_by)), self._enroller)
        self._enrolled, self._subjects = everyone, everyone.seen.sum(axis=1)
        self._metrics = {
            metric.key: self._measured(metric, self._senders(*touched(metric, examined)))
            for metric in experiment.metrics
            if not metric.kind.has_parts  # a ratio's parts are metrics too
        }
        self._primary = experiment.parts(experiment.metrics[0])[0].key

    def _senders(self, subject: Ints, source: Ints) -> Ints:
        """Of several, one that did not enrol the subject, and of those the smallest."""
        place = self._place[source]
        rank = np.full(len(self._enroller), -1)
        np.maximum.at(rank, subject, place + self.size * (place != self._enroller[subject]))
        return np.where(rank < 0, self._crowd, rank % self.size)

    def _sums(self, chosen: Ints, sender: Ints, values: Floats | None = None) -> Floats:
        shape = self.size, self.size, self._weights.shape[1]
        cell = (self._enroller[chosen] * self.size + sender[chosen]) * shape[2] + self._rows.variant[chosen]
        return np.bincount(cell, values, np.prod(shape)).astype(np.float64).reshape(shape)

    def _marked(self, chosen: Ints, sender: Ints) -> _Marked:
        seen, weights = self._sums(chosen, sender), self._weights
        if (weights == weights[0]).all():
            return _Marked(seen, seen.sum(axis=2, keepdims=True) * weights[0])
        pair, row = self._enroller[chosen] * self.size + sender[chosen], self._rows.row[chosen]
        due = [sum_by(weight[row], pair, self.size**2) for weight in weights.T]
        return _Marked(seen, np.stack(due, axis=1).reshape(seen.shape))

    def _measured(self, metric: Metric, sender: Ints) -> _Measured:
        totals = self._rows.totals[metric.key]
        active = np.flatnonzero(~np.isnan(totals))
        y = sizes = outcomes(metric, totals[active])
        ranked = [] if metric.kind.once or not len(active) else [y]
        if metric.kind.per_event and len(active):
            # Each subject's pull on the figure, as the delta method has it.
            subject, values = self._rows.events[metric.key][:2]
            values, sizes = values.clip(max=metric.cap or np.inf), totals[active]
            ranked = [sizes, sum_by(values, subject, len(totals))[active] / sizes]
            if metric.quantile:
                sample = values[:: 1 + len(values) // 100_000]
                values = (values > np.quantile(sample, metric.quantile)).astype(np.float64)
            y = sum_by(values - values.mean(), subject, len(totals))[active]
        crowd, extremes = (sender[active] == self._crowd) & (self._enroller[active] == self._crowd), []
        for values in ranked:
            low, high = np.quantile(values[crowd] if crowd.sum() * TAIL >= 1 else values, [TAIL, 1 - TAIL])
            extremes += [self._marked(active[chosen], sender) for chosen in (values < low, values > high)]
        sums = (self._sums(active, sender, one) for one in (y, y**2, np.abs(sizes)))
        return _Measured(self._marked(active, sender), extremes, *sums)

    def unlike_the_rest(self) -> Bools:
        """Each is first compared with the small sources alone, or several forgers would hide each other."""
        found = self._unlike(self._each[self._crowd])
        if found.any():
            found &= self._unlike(~found)
        while (p_values := np.where(found, 1, self._p_values(~found))).min() < UNLIKELY:
            # A sender is blamed first, as it also changes the rate of whoever enrolled its subjects.
            found[next(one for one in p_values if one.min() < UNLIKELY).argmin()] = True
        return found & self._unlike(~found) if found.any() else found

    def _unlike(self, others: Bools) -> Bools:
        found: Bools = self._p_values(others).min(axis=0) < UNLIKELY
        return found

    def _p_values(self, others: Bools) -> Floats:
        """The least p-values of each source's gross differences from the `others`.

        The first row is of what it sent, and the second of how often the subjects that it enrolled act.
        """
        own, rest, both = self._each, others & ~self._each, others | self._each

        def sent_by(sums: Floats) -> list[Floats]:
            return [_among(sums, both, who) for who in (own, rest)]

        def leaning(marked: _Marked) -> Floats:
            return _leaning(sent_by(marked.seen), sent_by(marked.due))

        sent, acted = [leaning(self._enrolled)], []
        for active, extremes, *_ in self._metrics.values():
            sent += map(leaning, [active, *extremes])
            sent += [_rates(sent_by(one.seen), sent_by(active.seen), np.inf) for one in extremes]
            converted = [_among(active.seen, who, both) for who in (own, rest)]
            acted.append(_rates(converted, [who @ self._subjects for who in (own, rest)], GROSS_RATIO))
        least = np.array([np.min(sent, axis=0), np.min(acted, axis=0)])
        least[:, self._crowd] = 1
        return least

    @quietly
    def sway(self, gone: Bools, cases: Bools, large: float) -> Floats:
        """1 or more for each set of sources that sways a comparison, or has a `large` share of anything."""
        kept = ~np.vstack([gone, gone | cases])
        n = kept @ self._subjects
        found = [(1 - divide(n[1:].sum(axis=1), n[0].sum())) / large]
        for one in self._metrics.values():
            total, squares, size = (_among(sums, kept, kept) for sums in (one.total, one.squares, one.size))
            mean = divide(total, n)
            variance = divide(np.maximum(squares - total * mean, 0), n * n)
            z = divide(mean[:, 1:] - mean[:, :1], np.sqrt(variance[:, 1:] + variance[:, :1]))
            notable = np.maximum(SWAY, SWAY_PART * np.minimum(np.abs(z[1:]), np.abs(z[0])))
            found.append((np.abs(z[1:] - z[0]) / notable).max(axis=1))
            found.append(divide(size[0].sum() - size[1:].sum(axis=1), size[0].sum()) / large)
        most: Floats = np.max(found, axis=0)
        return most

    def enrols_nearly_all(self, suspects: Bools) -> Bools:
        subjects = self._subjects.sum(axis=1) * ~suspects
        found: Bools = subjects >= NEARLY_ALL * subjects.sum()
        return found

    def sends_every_event(self, sent: dict[str, Sent], suspects: Bools) -> Bools:
        """Of the primary metric, for subjects that others enrol, as a backend without a token does."""
        seen, primary = self._metrics[self._primary].active.seen.sum(axis=2), sent[self._primary]
        events = sum_by(primary.events, self._place[primary.source], self.size) * ~suspects
        foreign = seen.sum(axis=0) - seen.diagonal()
        few = events.sum() - events < np.maximum(STRAY_EVENTS, STRAY_SHARE * foreign)
        found: Bools = few & (foreign > MOST * seen[:, ~suspects].sum())
        return found

    def heavy(self, suspects: Bools, spared: Bools) -> Bools:
        """The one that sways most, and then others while most of the subjects and events remain."""
        sway = self.sway(suspects, self._each, LARGE_SHARE)
        subjects = self._subjects.sum(axis=1) * ~suspects
        events = self._metrics[self._primary].active.seen[~suspects].sum(axis=(0, 2)) * ~suspects
        shares = np.array([divide(one, one.sum()) for one in (subjects, events)])
        sway[spared | self._each[self._crowd]] = 0
        found = np.zeros(self.size, dtype=bool)
        for at in np.argsort(-sway, kind="stable")[: np.count_nonzero(sway >= 1)]:
            found[at] = not found.any() or (shares @ (found | self._each[at])).max() <= MOST
        return found

    def shares(self, chosen: Bools, sent: dict[str, Sent]) -> list[SourceShare]:
        subjects, found = self._subjects.sum(axis=1), []
        for at in np.flatnonzero(chosen):
            source = self._examined[at]
            events = {
                key: float(one.events[one.source == source].sum() / max(one.events.sum(), 1))
                for key, one in sent.items()
            }
            share = float(subjects[at] / subjects.sum())
            found.append(SourceShare(f"{source:04x}", int(subjects[at]), share, events))
        return found


def _among(sums: Floats, enrollers: Bools, senders: Bools) -> Floats:
    """[case, variant]"""
    by_sender = np.tensordot(enrollers.astype(np.float64), sums, 1)
    found: Floats = (by_sender * senders[..., None]).sum(axis=1)
    return found


def _deviance(seen: Floats, expected: Floats) -> Floats:
    return 2 * np.asarray(special.xlogy(seen, divide(seen, expected)), np.float64)


def _leaning(marked: list[Floats], dues: list[Floats]) -> Floats:
    """A G-test that a source's marked subjects divide among the variants as the rest's do."""
    (seen, rest_seen), (due, rest_due) = marked, dues
    own, rest = seen.sum(axis=1), rest_seen.sum(axis=1)
    expected = due * (rest_seen + 0.5) / (rest_due + 0.5)
    deviance = _deviance(seen, expected * divide(own, expected.sum(axis=1))[:, None]).sum(axis=1)
    # The rest's division is an estimate too, which adds to the variance in this proportion.
    p_value = special.chdtrc(seen.shape[1] - 1, np.maximum(deviance, 0) * divide(rest, rest + own))
    return np.where(deviance > GROSS_LEAN * own, p_value, 1)


def _rates(marked: list[Floats], among: list[Floats], gross_ratio: float) -> Floats:
    """G-tests that a source has the rest's rate, in each variant and in all together."""
    k, n = (np.dstack([pair, np.sum(pair, axis=2)]) for pair in (marked, among))
    rates, pooled = divide(k, n), divide(k.sum(axis=0), n.sum(axis=0))
    deviance = (_deviance(k, n * pooled) + _deviance(n - k, n * (1 - pooled))).sum(axis=0)
    apart = np.abs(np.subtract(*np.log((k + 0.5) / (np.maximum(n - k, 0) + 0.5))))
    deviance *= divide(np.maximum(apart - np.log(ORDINARY_ODDS), 0), apart) ** 2
    low, high = rates.min(axis=0), rates.max(axis=0)
    gross = (high - low >= GROSS_GAP) | (high / gross_ratio > low)
    least: Floats = np.where(gross, special.chdtrc(1, np.maximum(deviance, 0)), 1).min(axis=1)
    return least
