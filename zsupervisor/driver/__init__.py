"""`zsupervisor drive`: one worker in a terminal pane. docs/drive.md is its manual."""

import trio

from .run import drive


def main(argv: list[str]) -> int:
    return trio.run(drive, argv)
