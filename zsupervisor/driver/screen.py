"""The one exit to stdout: it redacts, disarms and cuts each line, and never blocks the loop."""

import json
import os
import re
import select
from collections.abc import Iterable
from contextlib import suppress

import trio

from ..redact import LINE_WIDTH, cut, excerpt, mask, scrub
from ..terminal import printable

BACKLOG_LIMIT = 4_000_000  # characters that stdout's reader may fall behind
JSON_LIMIT = 1024 * 1024  # a structure takes thirty times its size in memory

_STDOUT = 1
_MARKER = re.compile(r"\[(?=(?:driver|session|tool|notify|status|model)\])", re.IGNORECASE)
# `printable` would spell these as \x9b, which is not JSON.
_JSON_CONTROLS = {code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}
_ROOM = LINE_WIDTH - len("[model] ")
_ROW = re.compile(rf".{{1,{_ROOM}}}\Z|.{{1,{_ROOM - 1}}} |.{{{_ROOM}}}")


class Screen:
    """In a template, the wording is ours and every `{}` is somebody else's text.

    Each is redacted apart, or "NEEDS-AUTHORIZATION: declined" would pass for a header.
    """

    def __init__(self) -> None:
        self.secrets: list[str] = []
        self._lines: list[str] = []
        self._backlog = 0
        self._skipped = 0
        self._closed = False
        self._wanted = trio.Event()

    def hide(self, secrets: Iterable[str]) -> None:
        """A secret of several lines, such as a private key, reaches us a line at a time."""
        for secret in secrets:
            self.secrets += {secret, *(part for part in secret.splitlines() if len(part) >= 8)}

    def scrub(self, text: str) -> str:
        return scrub(text, self.secrets)

    def tell(self, template: str, *fields: object) -> None:
        """A line that an orchestrator may be waiting for."""
        shown = (_disarm(excerpt(str(field), self.secrets)) for field in fields)
        self._add(cut(template.format(*shown)))

    def relay(self, template: str, *fields: object) -> None:
        """A line that the child can cause without end, so a stalled reader may miss it."""
        if self._has_room():
            self.tell(template, *fields)

    def status(self, facts: dict[str, object]) -> None:
        shown = {name: self.scrub(v) if isinstance(v, str) else v for name, v in facts.items()}
        self._add(f"[status] {_disarm(_as_json(shown))}")

    def quote_model(self, text: str) -> None:
        """Long lines are folded, not cut: they are what the user is here for."""
        for line in self.scrub(text).replace("\r\n", "\n").expandtabs(4).split("\n"):
            for row in _ROW.findall(_disarm(line.rstrip())):
                if self._has_room():
                    self._add(f"[model] {row}")

    def close(self) -> None:
        """Makes `run` return once all is written."""
        self._closed = True
        self._wanted.set()

    async def run(self) -> None:
        """Raises `OSError` when stdout is gone."""
        while self._lines or not self._closed:
            await self._wanted.wait()
            self._wanted = trio.Event()
            text, self._lines = "".join(self._lines), []
            await trio.to_thread.run_sync(_write, text.encode(), abandon_on_cancel=True)
            self._backlog -= len(text)

    def _has_room(self) -> bool:
        self._skipped += self._backlog > BACKLOG_LIMIT
        return self._backlog <= BACKLOG_LIMIT

    def _add(self, line: str) -> None:
        if self._skipped:
            line = f"[driver] skipped {self._skipped} line(s): stdout was not being read\n{line}"
            self._skipped = 0
        self._lines.append(line + "\n")
        self._backlog += len(line) + 1
        self._wanted.set()


def masked(text: str) -> str | None:
    """`text` with its structure masked, if it is JSON that we can afford to look into."""
    with suppress(ValueError, RecursionError):
        if len(text) <= JSON_LIMIT:
            return _as_json(mask(json.loads(text)))
    return None


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).translate(_JSON_CONTROLS)


def _disarm(text: str) -> str:
    """A marker would match a `grep` anywhere in a line, so it is spelt as JSON may spell it."""
    return _MARKER.sub(r"\\u005b", printable(text))


def _write(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(_STDOUT, rest) :]
        except BlockingIOError:  # whoever shares the descriptor made it non-blocking
            select.select([], [_STDOUT], [])
