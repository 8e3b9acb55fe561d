"""How much an attempt may ask, so that its requests cannot use up memory, watches or the disk."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Raw

from ..contract.interactions import PARAMS_BYTES, Oversized, Params, decode_params, select_params
from ..wire.pace import give_way
from ..wire.parts import DEPTH_LIMIT, VALUE_LIMIT, is_intricate

WAITING_LIMIT = 64
WAITING_BYTES = 4 * 1024 * 1024
REQUEST_LIMIT = 10_000
STORED_BYTES = 64 * 1024 * 1024

_RAW_BYTES = 6 * PARAMS_BYTES  # an escape of six bytes may shrink to one


class TooIntricate(Oversized):
    LIMIT = f"{VALUE_LIMIT:,} values or {DEPTH_LIMIT} levels"


async def affordable_params(raw: Raw) -> Params:
    """What is kept of `raw`, if it is cheap to decode again and again. Raises `Oversized`."""
    if len(raw) > _RAW_BYTES:
        raise Oversized(len(raw))
    await give_way(len(raw))
    if is_intricate(raw):
        raise TooIntricate(len(raw))
    await give_way(len(raw))
    selected = select_params(raw)
    await give_way(len(selected))
    return decode_params(selected)


class Allowance:
    def __init__(self) -> None:
        self._waiting: list[int] = []
        self._asked = 0
        self._stored = 0

    def exceeded_by(self, size: int) -> str | None:
        """Why a new request of this size must be declined, in words for the agent."""
        if self._asked >= REQUEST_LIMIT:
            return f"This attempt has made {REQUEST_LIMIT:,} requests, and may make no more."
        if self._stored + size > STORED_BYTES:
            return f"This attempt's requests would take over {STORED_BYTES:,} bytes in all."
        if len(self._waiting) >= WAITING_LIMIT or sum(self._waiting) + size > WAITING_BYTES:
            return "Too many requests are waiting; ask again once they have been answered."
        return None

    @contextmanager
    def waiting(self, size: int) -> Iterator[None]:
        self._asked += 1
        self._waiting.append(size)
        try:
            yield
        finally:
            self._waiting.remove(size)

    def store(self, size: int) -> None:
        self._stored += size
