"""Operations, packed for the scripts. Lua's MessagePack has no binary type, so they are plain structs."""

from collections.abc import Sequence
from struct import Struct
from typing import NamedTuple

from allocator.store.keys import link_key, split_handle
from allocator.store.layout import Layout

# Run, handle, place (empty only looks), covariates, whether to follow links, the other runs of its layer.
Enrolment = tuple[Layout, bytes, bytes, bytes, bool, Sequence[Layout]]
# Run, handle, metric numbers, value, id (or empty; a refund's may be followed by its order's), milliseconds,
# whether trusted, whether to follow links.
Occurrence = tuple[Layout, bytes, bytes, float | None, bytes, int | None, bool, bool]
# Run, handle, the cursor from which to look for its event ids.
Erasure = tuple[Layout, bytes, bytes]
# Run, metric number, how many events.
Miss = tuple[Layout, int, int]

_enrolment = Struct("<H8s?HBB").pack
_occurrence = Struct("<H8s????ddBB").pack
_erasure = Struct("<H8sB").pack
_miss = Struct("<HBd").pack


class Call(NamedTuple):
    runs: dict[Layout, int]  # numbered from 1
    keys: list[bytes]
    packed: bytes


def enrolments(operations: Sequence[Enrolment]) -> Call:
    runs: dict[Layout, int] = {}
    keys, parts = [], []
    for layout, handle, place, covariates, follow, rivals in operations:
        field, number = split_handle(handle)
        keys.append(layout.record_key(number))
        if follow:
            keys.append(link_key(number))
        if rivals:
            keys += [rival.record_key(number) for rival in rivals]
        run = runs.get(layout) or runs.setdefault(layout, len(runs) + 1)
        parts.append(
            _enrolment(run, field, follow, len(rivals), len(covariates), len(place)) + place + covariates
        )
    return Call(runs, keys, b"".join(parts))


def occurrences(operations: Sequence[Occurrence]) -> Call:
    runs: dict[Layout, int] = {}
    keys, parts = [], []
    for layout, handle, metrics, value, event_id, time, trusted, follow in operations:
        field, number = split_handle(handle)
        keys.append(layout.record_key(number))
        if follow:
            keys.append(link_key(number))
        if event_id:
            keys.append(layout.event_id_key(number))
        run = runs.get(layout) or runs.setdefault(layout, len(runs) + 1)
        dated, has_value = time is not None, value is not None
        head = _occurrence(
            run, field, follow, trusted, dated, has_value, time or 0, value or 0, len(event_id), len(metrics)
        )
        parts.append(head + metrics + event_id)
    return Call(runs, keys, b"".join(parts))


def erasures(operations: Sequence[Erasure]) -> Call:
    runs: dict[Layout, int] = {}
    keys, parts = [], []
    for layout, handle, cursor in operations:
        field, number = split_handle(handle)
        keys += [layout.record_key(number), layout.event_id_key(number)]
        parts.append(_erasure(runs.setdefault(layout, len(runs) + 1), field, len(cursor)) + cursor)
    return Call(runs, keys, b"".join(parts))


def misses(operations: Sequence[Miss]) -> Call:
    runs: dict[Layout, int] = {}
    parts = [_miss(runs.setdefault(layout, len(runs) + 1), *rest) for layout, *rest in operations]
    return Call(runs, [], b"".join(parts))
