"""The patches that Codex has announced, kept because its request for approval only names one."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from ...contract.interactions import PARAMS_BYTES, sha256
from ...wire.pace import give_way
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
            key = _key(item_id)
            self._sizes[key] = sum(map(len, changes))
            while len(self._sizes) > _PATCH_LIMIT or sum(self._sizes.values()) > _BYTES_LIMIT:
                self._drop(next(iter(self._sizes)))
            self._changes[key] = [change.copy() for change in changes]  # frees their frame

    async def take(self, item_id: str) -> list[Change]:
        """Each serves one request. Raises `DecodeError`."""
        changes = self._drop(_key(item_id))
        await give_way(sum(map(len, changes)))
        return [await decode(change, Change) for change in changes]

    def forget(self, item_id: str) -> None:
        self._drop(_key(item_id))

    def clear(self) -> None:
        self._changes.clear()
        self._sizes.clear()

    def _drop(self, key: str) -> list[Raw]:
        self._sizes.pop(key, None)
        return self._changes.pop(key, [])


def _key(item_id: str) -> str:
    """The id itself can be of any length."""
    return sha256(item_id.encode())


async def whole_diff(changes: Sequence[Change]) -> Raw | list[Raw]:
    """One text, or the pieces if it is too large to be put to anyone. Raises `DecodeError`."""
    await give_way(size := sum(len(change.diff) for change in changes))
    if size > PARAMS_BYTES:
        return [change.diff for change in changes]
    diffs = (f"{c.kind.type} {c.path}\n{msgspec.json.decode(c.diff, type=str)}" for c in changes)
    return Raw(msgspec.json.encode("\n".join(diffs)))  # a string can take four times as much
