"""Standard input as lines, read in a thread so that a shared terminal stays in blocking mode."""

import os
import select
import sys
from collections.abc import Awaitable, Callable

import trio

from ..wire.frames import FRAME_LIMIT, FrameError, FrameSplitter
from .screen import Screen

TERMINAL_LINE_LIMIT = 4095  # bytes; Linux discards the rest of a longer line without a word

_STDIN = 0


async def read_lines(screen: Screen, take: Callable[[str], Awaitable[bool]]) -> None:
    """Passes on each trimmed line that is not blank, until input ends or `take` returns False."""
    splitter = FrameSplitter()
    on_terminal = os.isatty(_STDIN)
    chunk = b"\n"
    while chunk:
        chunk = await trio.to_thread.run_sync(_read, abandon_on_cancel=True)
        try:
            for raw in splitter.feed(chunk or b"\n"):
                if on_terminal and len(raw) == TERMINAL_LINE_LIMIT:
                    screen.tell(
                        "[driver] line refused: a terminal cuts input at {} bytes;"
                        " put the text in a file and name that",
                        TERMINAL_LINE_LIMIT,
                    )
                elif (line := raw.decode("utf-8-sig", "replace").strip()) and not await take(line):
                    return
        except FrameError:
            screen.tell("[driver] line refused: it is over {} bytes; input ends here", FRAME_LIMIT)
            return


def _read() -> bytes:
    if sys.stdin is None:  # it was closed, and its number may be in other use by now
        return b""
    try:
        select.select([_STDIN], [], [])
        return os.read(_STDIN, 65536)
    except OSError:  # as when the terminal has gone
        return b""
