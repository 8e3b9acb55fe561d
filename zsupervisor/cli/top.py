"""`top`: the board, live."""

from __future__ import annotations

import os
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..control.connection import Connection, Unreachable
from . import values
from .board import render_board
from .command import Command
from .prompts import someone_is_there
from .screen import Screen


def top(command: Command) -> None:
    command.add_argument(
        "--every", type=values.duration, default=1, metavar="1s", help="time between readings"
    )
    command.add_json()
    options = command.parse()
    if options.every < 0.1:
        command.error("--every must be at least 0.1s")
    daemon = command.call("daemon_status", memory=True)
    screen = Screen()
    if options.json or not (screen.is_terminal and someone_is_there()):
        command.show(
            daemon,
            lambda _: render_board(command, screen, daemon, height=screen.height, costs=True),
        )
        return

    from rich.live import Live
    from rich.text import Text

    with _single_keys(), Live(screen=True, auto_refresh=False) as live, suppress(KeyboardInterrupt):
        while True:
            live.update(Text.from_ansi("\n".join(_frame(command))), refresh=True)
            if select.select([0], [], [], options.every)[0] and os.read(0, 1) in b"qQ\x04":
                return


def _frame(command: Command) -> list[str]:
    screen = Screen()  # afresh, as the window may have been resized
    try:
        # So is the connection, which lets the view outlast a restart of the daemon.
        with Connection(command.locations.socket) as connection:
            query = {"memory": True, "queue_limit": screen.height}
            daemon = connection.call("daemon_status", query)
        lines = render_board(command, screen, daemon, height=screen.height - 1, costs=True)
    except Unreachable as error:
        lines = screen.wrap(str(error), "red")
    return [*lines, screen.paint("q quits", "dim")]


@contextmanager
def _single_keys() -> Iterator[None]:
    import termios
    import tty

    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)
