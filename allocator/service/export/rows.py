"""Subjects' records as lines of CSV."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from math import inf

from allocator.model.export import ID_PREFIX, Columns, escaped
from allocator.model.run import Epoch, Run
from allocator.store.codec import Record, milliseconds

REMEMBERED = 65_536


@lru_cache(REMEMBERED)
def _minute(minutes: int) -> str:
    return f"{datetime.fromtimestamp(60 * minutes, UTC):%Y-%m-%dT%H:%M}"


def _time(seconds: float) -> str:
    minutes, rest = divmod(milliseconds(seconds), 60_000)
    return f"{_minute(minutes)}:{rest / 1000:06.3f}Z"


def _number(value: float | None) -> str:
    return "" if value is None else repr(value).removesuffix(".0")


class CsvRows:
    """`run` and `epochs` must be kept up to date: a record may name an epoch or a segment that is new."""

    def __init__(self, run: Run, exported_at: float, *, for_spreadsheets: bool) -> None:
        self.run, self.columns = run, Columns(run.experiment)
        self.epochs: list[Epoch] = []
        self._for_spreadsheets, self._exported_at = for_spreadsheets, _time(exported_at)
        self._metrics = [
            (number, metric, run.since.get(metric.key, 0))
            for number, metric in enumerate(run.experiment.metrics, 1)
            if metric.type != "ratio"
        ]
        self._place = lru_cache(REMEMBERED)(self._describe_place)

    def header(self) -> bytes:
        segments = [text for value in self.run.segment_codes() for text in value if text]
        plain = all(map(str.isascii, [*self.run.experiment.variant_keys, *segments]))
        # Excel reads a file as UTF-8 only after a byte-order mark, which some programs would trip over.
        return f"{','.join(self.columns.names)}\n".encode("utf-8" if plain else "utf-8-sig")

    def lines(self, records: Sequence[Record]) -> bytes:
        lines = []
        for subject, epoch, variant, group, segments, enrolled, state in records:
            before, after, without_state = self._place(epoch, variant, group, segments)
            measured = self._measured(epoch, state) if state else without_state
            lines.append(f"{ID_PREFIX}{subject.hex()},{before},{_time(enrolled)},{after},{measured}\n")
        return "".join(lines).encode()

    def _text(self, text: str | None) -> str:
        text = escaped(text or "") if self._for_spreadsheets else text or ""
        return text if text.isalnum() or not text else '"' + text.replace('"', '""') + '"'

    def _describe_place(self, number: int, variant: int, group: int, codes: bytes) -> tuple[str, str, str]:
        epoch = self.epochs[number]
        values = {code: segment.value for segment, code in self.run.segment_codes().items()}
        probability = epoch.group_weights.get(group, epoch.weights)[variant]
        cells = [str(number), _number(probability), *(self._text(values[code]) for code in codes)]
        key = self.run.experiment.variants[variant].key
        return self._text(key), ",".join(cells), self._measured(number, {})

    def _measured(self, epoch: int, state: dict[int, float]) -> str:
        cells = []
        for number, metric, since in self._metrics:
            total, cap = state.get(number, 0), metric.cap or inf
            own = [_number(max(-cap, min(cap, total)))]
            if metric.type == "value":
                own.append("1" if number in state else "0")
            if metric.cap:
                own.append(_number(total))
            cells += own if epoch >= since else [""] * len(own)
            cells.append(_number(state.get(-number)))
        return f"{','.join(cells)},{self._exported_at}"
