"""The patches that Codex has announced, kept because its request for approval only names one."""

from collections.abc import Sequence

from msgspec import Raw

from ...contract.interactions import PARAMS_BYTES
from ...wire.parts import decode
from .messages import Change

_PATCH_LIMIT = 64
_FILE_LIMIT = 1_000  # in one patch
_BYTES_LIMIT = 16 * 1024 * 1024


class Patches:
    """Past a limit the oldest are forgotten, and a request for one of those is declined."""

    def __init__(self) -> None:
        self._changes: dict[str, list[Raw]] = {}
        self._sizes: dict[str, int] = {}

    def add(self, item_id: str, changes: Sequence[Raw]) -> None:
        self.forget(item_id)
        if len(changes) <= _FILE_LIMIT:
            self._sizes[item_id] = sum(map(len, changes))
            while len(self._sizes) > _PATCH_LIMIT or sum(self._sizes.values()) > _BYTES_LIMIT:
                self.forget(next(iter(self._sizes)))
            self._changes[item_id] = [change.copy() for change in changes]  # frees their frame

    def take(self, item_id: str) -> list[Change]:
        """Each serves one request. Raises `DecodeError`."""
        changes = self._changes.get(item_id, [])
        self.forget(item_id)
        return [decode(change, Change) for change in changes]

    def forget(self, item_id: str) -> None:
        self._changes.pop(item_id, None)
        self._sizes.pop(item_id, None)


def whole_diff(changes: Sequence[Change]) -> str | list[Raw]:
    """One text, or the undecoded pieces if it is too large to be put to anyone."""
    if sum(len(change.diff) for change in changes) > PARAMS_BYTES:
        return [change.diff for change in changes]
    return "\n".join(f"{c.kind.type} {c.path}\n{decode(c.diff, str)}" for c in changes)
