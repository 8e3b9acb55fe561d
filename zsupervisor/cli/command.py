"""What every subcommand is handed: its words, their parser, and the way to the daemon."""

from __future__ import annotations

import argparse
import io
import json
import sys
from functools import cached_property, partial

from ..control.connection import Connection, NotListening
from ..control.identity import require_config, require_state
from ..paths import Locations, SetupError

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import NoReturn

    from ..control.connection import Json

PLACES = {
    "--config": "the config file",
    "--state-dir": "where the daemon keeps its data",
    "--socket": "the daemon's control socket",
}


class Exit:
    OK = 0
    FAILED = 1
    WAITING_FOR_MASTER = 3
    CANCELLED = 4
    NEEDS_ATTENTION = 5
    USAGE = 64
    UNREACHABLE = 69
    TIMED_OUT = 124
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class Command(argparse.ArgumentParser):
    """A subcommand adds its arguments, calls `parse`, does its work and returns its exit code.

    Bad usage raises `SetupError`. The connection lasts as long as the process.
    """

    locations: Locations
    options: argparse.Namespace

    def __init__(self, name: str, summary: str, words: list[str]) -> None:
        super().__init__(
            prog=f"zsupervisor {name}",
            description=summary + ".",
            allow_abbrev=False,
            # Left to find the width itself, argparse imports `shutil` and three compressors.
            formatter_class=partial(argparse.HelpFormatter, width=80, max_help_position=28),
        )
        self.words = words

    def add_task(self) -> None:
        self.add_argument("task", metavar="TASK", help="the task's id")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print the daemon's answer as JSON")

    def parse(self) -> argparse.Namespace:
        places = self.add_argument_group("places")
        for flag, meaning in PLACES.items():
            places.add_argument(flag, metavar="PATH", help=meaning)
        self.options = options = self.parse_args(self.words)
        self.locations = Locations(options.config, options.state_dir, options.socket)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        return options

    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message}; see `{self.prog} --help`")

    @cached_property
    def connection(self) -> Connection:
        connection = Connection(self.locations.socket)
        require_state(connection, self.locations)
        return connection

    def start_daemon(self) -> None:
        """Unless one is listening."""
        try:
            require_config(self.connection, self.locations)
        except NotListening:
            from ..control.autostart import ensure_daemon

            ensure_daemon(self.locations)

    def call(self, method: str, /, **params: object) -> Json:
        """Params that are None are left out."""
        given = {name: value for name, value in params.items() if value is not None}
        return self.connection.call(method, given)

    def show(self, result: Json, render: Callable[[Json], Iterable[str]]) -> None:
        """Prints a result unchanged under `--json`, else the lines that `render` makes of it."""
        for line in [json.dumps(result)] if self.options.json else render(result):
            print(line)

    def hint(self, *words: str) -> str:
        """A command to copy, which reaches the same daemon as this one."""
        import shlex

        given = (self.options.config, self.options.state_dir, self.options.socket)
        found = (self.locations.config, self.locations.state, self.locations.socket)
        for flag, named, path in zip(PLACES, given, found, strict=True):
            if named:
                words += (flag, path)
        return shlex.join(["zsupervisor", *words])
