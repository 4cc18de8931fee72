"""Log lines: JSON for a collector, text for a terminal, and never a secret or a visitor's id."""

import json
import logging
import re
import sys
import traceback
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

GENERATED_SECRET = r"\b(?:admin|server|whsec)_[\w+/-]{32}"
FRAME = re.compile(r'^ +File "(.+)", line (\d+), in (\S+)$', re.MULTILINE)


def _secrets(redis_url: str | None, tokens: tuple[str | None, ...]) -> re.Pattern[str]:
    url = urlsplit(redis_url or "")
    in_query = [value for name, value in parse_qsl(url.query) if name.endswith("password")]
    given = [*tokens, url.password, unquote(url.password or ""), *in_query]
    longest_first = sorted(filter(None, given), key=len, reverse=True)
    return re.compile("|".join([GENERATED_SECRET, *map(re.escape, longest_first)]))


class Formatter(logging.Formatter):
    def __init__(self, secrets: re.Pattern[str], *, as_json: bool) -> None:
        super().__init__()
        self._secrets, self._as_json = secrets, as_json

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip()
        if record.name == "asyncio":  # it goes on to quote a callback's arguments, or a task's result
            message = re.split(r"[\n(]", message)[0]
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.processName,
            "pid": record.process,
            "logger": record.name,
            "message": self._secrets.sub("[secret]", message),
        }
        stack = []
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's own text is left out, because it may quote a request. The formatted traceback
            # has the frames of its causes too, among them an analyst's.
            frames = FRAME.findall("".join(traceback.format_exception(error)))
            stack = [f"{path}:{line} {function}" for path, line, function in frames]
            fields["error"] = type(error).__name__
        if self._as_json:
            return json.dumps(fields | {"stack": stack} if stack else fields)
        head = "{time} {level} {process}: {message}".format_map(fields)
        return "\n  ".join([f"{head}: {fields['error']}" if "error" in fields else head, *stack])


def configure_logging(redis_url: str | None, *tokens: str | None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(_secrets(redis_url, tokens), as_json=not sys.stderr.isatty()))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # A helper of multiprocessing's would report, not in JSON, that it tidied up after a killed worker.
    sys.warnoptions.append("ignore:resource_tracker")
    logging.raiseExceptions = False  # a full disk would have it print the record's arguments
