"""The log: one JSON object a line, or plain text on a terminal. No count or key is ever in it."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

from refh.command import printable

log = logging.getLogger("refh.service")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message", "taskName"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip().partition("\n")[0]
        facts: dict[str, Any] = {k: v for k, v in vars(record).items() if k not in _STANDARD}
        if record.exc_info and record.exc_info[0]:
            # An exception's own text may quote a frame, so only its kind and place are kept.
            frames = traceback.extract_tb(record.exc_info[2])
            facts["error"] = record.exc_info[0].__name__
            facts["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in frames[-12:]]
        if not self._as_json:
            return printable(" ".join([message, *(f"{k}={v}" for k, v in facts.items())]))
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "message": message}
        return json.dumps(entry | facts, default=str)


def start_logging(level: str, style: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        _Formatter(style == "json" or (style == "auto" and not sys.stderr.isatty()))
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(level.upper())
