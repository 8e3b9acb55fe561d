"""Reading a child's free-form output without letting it grow."""

from collections import deque
from collections.abc import Callable, Sequence

import trio

from ..redact import EXCERPT_READS, excerpt

LINE_LIMIT = 64 * 1024

_READ_BYTES = 8 * 1024  # so few that a flood of tiny lines lets other tasks run


async def drain_lines(stream: trio.abc.ReceiveStream, deliver: Callable[[str], None]) -> None:
    """Delivers each line that is not blank, until the stream ends.

    An overlong line is dropped whole: cut short, a secret in it might escape redaction.
    """
    partial, size = b"", 0

    def end_line() -> None:
        if size > LINE_LIMIT:
            deliver(f"[a line of {size:,} bytes was left out]")
        elif line := partial.decode(errors="replace").rstrip():
            deliver(line)

    try:
        while chunk := await stream.receive_some(_READ_BYTES):
            for index, piece in enumerate(bytes(chunk).split(b"\n")):
                if index:
                    end_line()
                    partial, size = b"", 0
                size += len(piece)
                partial = partial + piece if size <= LINE_LIMIT else b""
    finally:
        end_line()


class Tail:
    """The last lines of something. They are redacted when read, so that a flood costs little."""

    def __init__(self, length: int) -> None:
        self._lines: deque[str] = deque(maxlen=length)

    def add(self, line: str) -> None:
        self._lines.append(line[:EXCERPT_READS])

    async def read(self, secrets: Sequence[str]) -> list[str]:
        """Yields between lines. A thread would hold the GIL at each step that other tasks take."""
        shown = []
        for line in tuple(self._lines):
            await trio.lowlevel.checkpoint()
            shown.append(excerpt(line, secrets))
        return shown
