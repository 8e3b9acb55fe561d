"""One lock for each task, held from reading its record until the change has been committed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import trio

from ..contract.errors import Refusal

QUEUE_TIMEOUT_S = 5


class TaskLocks:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    def __getitem__(self, task_id: str) -> trio.Lock:
        return self._locks.setdefault(task_id, trio.Lock())

    @asynccontextmanager
    async def for_call(self, task_id: str) -> AsyncIterator[None]:
        """For a client's call, which is refused rather than kept waiting."""
        lock = self[task_id]
        with trio.move_on_after(QUEUE_TIMEOUT_S) as patience:
            await lock.acquire()
        if patience.cancelled_caught:
            raise Refusal(
                "REQUEST_QUEUE_TIMEOUT",
                f"the call did not start within {QUEUE_TIMEOUT_S} s; retry with the same id",
            )
        try:
            yield
        finally:
            lock.release()
