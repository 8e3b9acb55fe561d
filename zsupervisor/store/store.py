"""The one writer, which groups changes into transactions and keeps syncs off the event loop."""

import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path

import trio

from ..contract.errors import Refusal
from ..nurseries import open_background
from ..paths import SetupError
from .reads import Reads
from .schema import open_database, open_reader
from .watch import EVERY_RECORD, Watchers
from .writes import EventRow, Statement, Write, append_events, events_topic

_RETRY_S = 1

logger = logging.getLogger(__name__)


class StorageError(Refusal):
    def __init__(self, cause: object) -> None:
        advice = "check the free space and permissions of the state directory, then retry"
        super().__init__("STORAGE_FAILED", f"nothing was stored ({cause}); {advice}")


@dataclass
class _Batch:
    writes: list[Write] = field(default_factory=list)
    synced: bool = False
    error: str | None = None
    wanted: trio.Event = field(default_factory=trio.Event)
    done: trio.Event = field(default_factory=trio.Event)


class Store:
    """Writes are applied in the order given, and those of one call all together or not at all."""

    def __init__(self, writer: sqlite3.Connection, reader: sqlite3.Connection) -> None:
        self.read = Reads(reader)
        self.error: str | None = None  # why the last write failed, until one succeeds
        self._watchers = Watchers()
        self.watch = self._watchers.watch
        self.tell = self._watchers.tell
        self._db = writer
        self._next = _Batch()
        self._syncing: bool | None = None
        self._open = True
        self._thread = trio.CapacityLimiter(1)  # its own, so that other threads cannot starve it

    def post(self, *writes: Write) -> None:
        """Stores soon, unsynced, for what may be lost with the power or a full disk."""
        self._next.writes += writes
        self._next.wanted.set()

    async def commit(self, *writes: Write) -> None:
        """Returns once synced, or raises `StorageError`.

        It cannot be cancelled, so its caller always knows what the disk holds.
        """
        batch = self._next
        batch.synced = True
        self.post(*writes)
        with trio.CancelScope(shield=True):
            await batch.done.wait()
        if batch.error:
            raise StorageError(batch.error)

    async def insist(self, *writes: Write) -> None:
        """Commits, waiting for as long as the disk is full. No event tells when it has room."""
        while True:
            try:
                return await self.commit(*writes)
            except StorageError:
                await trio.sleep(_RETRY_S)

    async def _write_batches(self) -> None:
        with trio.CancelScope(shield=True):
            while self._open or self._next.writes:
                await self._next.wanted.wait()
                batch, self._next = self._next, _Batch()
                try:
                    await trio.to_thread.run_sync(self._apply, batch, limiter=self._thread)
                except sqlite3.Error as error:
                    batch.error = str(error)
                    if batch.error != self.error:
                        logger.error("cannot write to the database: %s", error)
                else:
                    self._watchers.tell(_topics(batch.writes))
                self.error = batch.error
                batch.done.set()

    def _apply(self, batch: _Batch) -> None:
        statements = [write for write in batch.writes if isinstance(write, Statement)]
        if events := [write for write in batch.writes if isinstance(write, EventRow)]:
            statements.append(append_events(events))
        if batch.synced != self._syncing:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if batch.synced else 'NORMAL'}")
            self._syncing = batch.synced
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for statement in statements:
                self._db.execute(statement.sql, statement.values)

    def _close(self) -> None:
        self._open = False
        self._next.wanted.set()


def _topics(writes: list[Write]) -> set[str]:
    records = {write.topic for write in writes if isinstance(write, Statement) and write.topic}
    events = {events_topic(write.task_id) for write in writes if isinstance(write, EventRow)}
    return records | events | ({EVERY_RECORD} if records else set())


@asynccontextmanager
async def open_store(path: Path) -> AsyncIterator[Store]:
    """Raises `SetupError` if the database is unusable. What was posted is written before exit."""
    with ExitStack() as connections:
        try:
            writer = await trio.to_thread.run_sync(open_database, path)
            connections.enter_context(closing(writer))
            store = Store(writer, connections.enter_context(closing(open_reader(path))))
        except (sqlite3.Error, OSError) as error:
            raise unusable(path, error) from None
        async with open_background() as nursery:
            nursery.start_soon(store._write_batches)
            try:
                yield store
            finally:
                store._close()


def unusable(path: Path, error: Exception) -> SetupError:
    return SetupError(
        f"cannot use the database {path}: {error}. If the disk has room, restore it from a"
        " backup or choose another --state-dir"
    )
