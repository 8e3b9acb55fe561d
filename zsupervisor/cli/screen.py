"""Laying out text for a terminal or a pipe. Whatever passes through here comes out inert."""

from __future__ import annotations

import os
import sys

from ..contract.feedback_text import format_duration
from ..contract.times import elapsed_ms, now
from ..terminal import printable

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import TextIO

_CODES = {"bold": 1, "dim": 2, "alarm": "1;31", "red": 31, "green": 32, "yellow": 33, "cyan": 36}
TONES = {
    **dict.fromkeys(("completed", "ok", "passed"), "green"),
    **dict.fromkeys(("failed", "error", "stalled"), "red"),
    **dict.fromkeys(("waiting_for_master", "warning", "asking", "paused", "stopping"), "yellow"),
    **dict.fromkeys(("cancelled", "unknown", "not_run"), "dim"),
    "running": "cyan",
}
_GAP = "  "
_NARROWEST = 20


class Screen:
    """The size and colours of one stream. Nothing is cut or wrapped for a pipe."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream = stream or sys.stdout
        self.is_terminal = self.stream.isatty()
        self.coloured = (
            self.is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        self.width = self.height = sys.maxsize
        if self.is_terminal:
            columns, lines = os.get_terminal_size(self.stream.fileno())
            self.width, self.height = columns or 80, lines or 24
        elif (named := os.environ.get("COLUMNS", "")).isdecimal():
            self.width = int(named)
        self.width = max(self.width, _NARROWEST)

    def say(self, *lines: str) -> None:
        """Writes lines that this screen has made."""
        self.stream.write("".join(line + "\n" for line in lines))
        self.stream.flush()

    def paint(self, text: str, tone: str | None = None) -> str:
        text = printable(text)
        return f"\x1b[{_CODES[tone]}m{text}\x1b[0m" if self.coloured and tone and text else text

    def line(self, text: str, tone: str | None = None) -> str:
        """One line, cut with an ellipsis if it is too wide."""
        return self.paint(_fit(printable(text), self.width), tone)

    def wrap(
        self, text: str, tone: str | None = None, *, first: str = "", rest: str | None = None
    ) -> list[str]:
        """All of a text. Its first line begins with `first`, the others with `rest` or spaces."""
        first = printable(first)
        rest = " " * cells(first) if rest is None else rest
        room = max(self.width - cells(first), _NARROWEST // 2)
        whole = printable(text.replace("\r\n", "\n"), multiline=True).expandtabs(4)
        rows = [row for line in whole.split("\n") for row in fold(line, room)]
        return [
            self.paint((rest if number else first) + row.rstrip(" "), tone)
            for number, row in enumerate(rows)
        ]

    def fields(self, values: Mapping[str, object]) -> Iterator[str]:
        """Labelled values; the empty ones are left out."""
        given = {label: str(value) for label, value in values.items() if value}
        indent = max(map(len, given), default=0)
        for label, value in given.items():
            yield from self.wrap(value, first=f"  {label:<{indent}}{_GAP}")

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], elastic: Sequence[str] = ()
    ) -> list[str]:
        """The header and a line for each row.

        Only the last column and the `elastic` ones are ever cut, so ids can be copied. A cell
        before the last takes the colour of the state that it names.
        """
        grid = [[printable(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(cells, column)) for column in zip(*grid, strict=True)]
        if widths[0] > self.width // 3:  # a few long ids move only their own rows
            usual = sorted(cells(row[0]) for row in grid)[len(grid) * 2 // 3]
            widths[0] = max(usual, self.width // 3)
        flexible = [*map(header.index, elastic), len(header) - 1]
        for _ in range(sum(widths) + len(_GAP) * (len(header) - 1) - self.width):
            widest = max(flexible, key=widths.__getitem__)
            widths[widest] = max(widths[widest] - 1, len(header[widest]))
        lines = []
        for row in grid:
            line, used = "", 0
            for column, cell in enumerate(row[:-1]):
                cell = _fit(cell, widths[column]) if column in flexible else cell
                padding = " " * (widths[column] - cells(cell)) + _GAP
                line += self.paint(cell, TONES.get(cell) if column else None) + padding
                used += cells(cell) + len(padding)
            lines.append((line + _fit(row[-1], self.width - used)).rstrip(" "))
        return [self.paint(lines[0], "dim"), *lines[1:]]


def cells(text: str) -> int:
    """How many columns of a terminal the text takes."""
    return len(text) if text.isascii() else sum(map(_cells_of, text))


def fold(line: str, width: int) -> list[str]:
    """Rows of at most `width` columns, broken after a space where there is one. Loses nothing."""
    if len(line) * 2 <= width:
        return [line]
    rows, start = [], 0
    while (end := _reach(line, start, width)) < len(line):
        if line[end].isascii() and (space := line.rfind(" ", start + 1, end)) > 0:
            end = space + 1
        rows.append(line[start:end])
        start = end
    return [*rows, line[start:]]


def age(since: str | None, until: str | None = None) -> str:
    elapsed = elapsed_ms(since, until or now())
    return "-" if elapsed is None else format_duration(elapsed / 1000)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _fit(text: str, width: int) -> str:
    if len(text) * 2 <= width or _reach(text, 0, width) == len(text):
        return text
    return text[: _reach(text, 0, width - 1)] + "…" if width > 0 else ""


def _reach(text: str, start: int, width: int) -> int:
    """Where the longest piece from `start` that fits `width` ends."""
    for end in range(start, len(text)):
        width -= _cells_of(text[end])
        if width < 0:
            return end
    return len(text)


def _cells_of(character: str) -> int:
    if character.isascii():
        return 1
    import unicodedata

    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
