"""An experiment in a TOML or JSON file."""

import json
import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from allocator.model.errors import Invalid
from allocator.model.experiment import Experiment
from allocator.model.fields import require_distinct


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    require_distinct("an object", (name for name, _ in pairs))
    return dict(pairs)


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):  # it would be sent as null
        raise Invalid(f"{text} is not a finite number")
    return value


_READERS: dict[str, Callable[[str], Any]] = {
    ".toml": lambda text: tomllib.loads(text, parse_float=_finite),
    ".json": lambda text: json.loads(
        text, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite
    ),
}


def read_experiment(path: Path) -> tuple[str, Experiment]:
    """The key, which is the file's `key` or else its name, and the experiment."""
    parse = _READERS.get(path.suffix.lower())
    if parse is None:
        raise Invalid(f"{path}: the name must end in .toml or .json")
    try:
        experiment = msgspec.convert(parse(path.read_text(encoding="utf-8-sig")), Experiment)
    except UnicodeDecodeError as error:
        raise Invalid(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path}: {error}") from None
    return experiment.key or path.stem, experiment
