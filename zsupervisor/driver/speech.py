"""The model's text, held back until no later delta can change how it is redacted."""

from ..redact import ends_open
from .screen import Screen

HOLD_LIMIT = 1024 * 1024
_SHORT = 2048


class Speech:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._pieces: list[str] = []
        self._size = 0
        self._look_again_at = 0

    def add(self, delta: str) -> None:
        """Shows whole lines, unless they end in a name or a quote whose secret is yet to come."""
        if self._size > HOLD_LIMIT:
            return
        self._pieces.append(delta)
        self._size += len(delta)
        if "\n" not in delta or self._size < self._look_again_at:
            return
        lines, newline, rest = "".join(self._pieces).rpartition("\n")
        if ends_open(lines + newline):
            # Doubling keeps the time linear while a quote stays open.
            self._look_again_at = 0 if self._size < _SHORT else 2 * self._size
        else:
            self._screen.quote_model(lines)
            self._pieces, self._size, self._look_again_at = [rest], len(rest), 0

    def finish(self) -> None:
        text = "".join(self._pieces)
        if self._size <= HOLD_LIMIT:
            self._screen.quote_model(text)
        else:  # where we stopped listening may be the middle of a secret
            self._screen.quote_model(text.rpartition("\n")[0])
            self._screen.relay("[driver] the rest of the model's message is too long to redact")
        self._pieces, self._size, self._look_again_at = [], 0, 0
