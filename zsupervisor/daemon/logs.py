"""The daemon's log on stderr: redacted, inert, and with priorities if the journal reads it."""

import logging
import os
import sys

from ..contract.times import now
from ..redact import scrub
from ..terminal import printable

_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class _Formatter(logging.Formatter):
    def __init__(self, to_journal: bool) -> None:
        super().__init__()
        self._to_journal = to_journal

    def format(self, record: logging.LogRecord) -> str:
        if self._to_journal:
            prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 2)}>"
        else:
            prefix = f"{now()} {record.levelname.lower():<7} "
        text = scrub(super().format(record))
        lines = text.split("\n") if record.exc_info else [text]
        return "\n".join(prefix + printable(line) for line in lines)


def start_logging() -> None:
    stderr = os.fstat(sys.stderr.fileno())
    to_journal = os.environ.pop("JOURNAL_STREAM", "") == f"{stderr.st_dev}:{stderr.st_ino}"
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(to_journal))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
