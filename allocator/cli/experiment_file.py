"""Experiments in TOML or JSON files."""

import json
import math
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from allocator.model.errors import Invalid
from allocator.model.experiment import Experiment
from allocator.model.fields import Key, require_distinct


class ExperimentFile(NamedTuple):
    path: Path
    experiment: Experiment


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
    try:
        return experiment.key or msgspec.convert(path.stem, Key), experiment
    except msgspec.ValidationError:
        raise Invalid(
            f"{path}: {path.stem!r} is no experiment key: give the file a `key`, or a name of up to 64 ASCII "
            "letters, digits, `_`, `.` and `-`"
        ) from None


def _files_in(folder: Path) -> list[Path]:
    """At any depth. Hidden files and folders are an editor's or a version control's."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _READERS
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise Invalid(f"{folder}: there is no .toml or .json file in this folder")
    return found


def read_experiments(paths: Iterable[Path]) -> dict[str, ExperimentFile]:
    """By key, from files and folders. An error names every file that is at fault."""
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    found: dict[str, ExperimentFile] = {}
    faults = []
    for path in files:
        try:
            key, experiment = read_experiment(path)
        except Invalid as error:
            faults.append(str(error))
            continue
        first = found.setdefault(key, ExperimentFile(path, experiment)).path
        if not first.samefile(path):
            faults.append(f"{path}: {first} defines {key!r} too")
    if faults:
        raise Invalid("; ".join(faults))
    return found
