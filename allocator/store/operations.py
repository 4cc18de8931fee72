"""Operations, packed for the scripts. Lua's MessagePack has no binary type, so they are plain structs."""

from collections.abc import Sequence
from struct import Struct
from typing import NamedTuple

from allocator.store.codec import RunCodec
from allocator.store.keys import link_key, split_handle

# Run, handle, place (empty only looks), covariates, whether to follow links, the other runs of its layer.
Enrolment = tuple[RunCodec, bytes, bytes, bytes, bool, Sequence[RunCodec]]
# Run, handle, metric numbers, value, id (or empty; a refund's may be followed by its order's), milliseconds,
# whether trusted, whether to follow links.
Occurrence = tuple[RunCodec, bytes, bytes, float | None, bytes, int | None, bool, bool]
# Run, handle, the cursor from which to look for its event ids.
EraseOperation = tuple[RunCodec, bytes, bytes]
# Run, metric number, how many events.
Miss = tuple[RunCodec, int, int]

_enrolment = Struct("<H8s?HBB").pack
_occurrence = Struct("<H8s????ddBB").pack
_erasure = Struct("<H8sB").pack
_miss = Struct("<HBd").pack


class Call(NamedTuple):
    runs: dict[RunCodec, int]  # numbered from 1
    keys: list[bytes]
    packed: bytes


def enrolments(operations: Sequence[Enrolment]) -> Call:
    runs: dict[RunCodec, int] = {}
    keys, parts = [], []
    for codec, handle, place, covariates, follow, rivals in operations:
        field, number = split_handle(handle)
        keys.append(codec.record_key(number))
        if follow:
            keys.append(link_key(number))
        if rivals:
            keys += [rival.record_key(number) for rival in rivals]
        run = runs.get(codec) or runs.setdefault(codec, len(runs) + 1)
        parts.append(
            _enrolment(run, field, follow, len(rivals), len(covariates), len(place)) + place + covariates
        )
    return Call(runs, keys, b"".join(parts))


def occurrences(operations: Sequence[Occurrence]) -> Call:
    runs: dict[RunCodec, int] = {}
    keys, parts = [], []
    for codec, handle, metrics, value, event_id, time, trusted, follow in operations:
        field, number = split_handle(handle)
        keys.append(codec.record_key(number))
        if follow:
            keys.append(link_key(number))
        if event_id:
            keys.append(codec.event_id_key(number))
        run = runs.get(codec) or runs.setdefault(codec, len(runs) + 1)
        dated, has_value = time is not None, value is not None
        head = _occurrence(
            run, field, follow, trusted, dated, has_value, time or 0, value or 0, len(event_id), len(metrics)
        )
        parts.append(head + metrics + event_id)
    return Call(runs, keys, b"".join(parts))


def erasures(operations: Sequence[EraseOperation]) -> Call:
    runs: dict[RunCodec, int] = {}
    keys, parts = [], []
    for codec, handle, cursor in operations:
        field, number = split_handle(handle)
        keys += [codec.record_key(number), codec.event_id_key(number)]
        parts.append(_erasure(runs.setdefault(codec, len(runs) + 1), field, len(cursor)) + cursor)
    return Call(runs, keys, b"".join(parts))


def misses(operations: Sequence[Miss]) -> Call:
    runs: dict[RunCodec, int] = {}
    parts = [_miss(runs.setdefault(codec, len(runs) + 1), *rest) for codec, *rest in operations]
    return Call(runs, [], b"".join(parts))
