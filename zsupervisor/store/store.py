"""The one writer, which groups changes into transactions and keeps syncs off the event loop."""

import logging
import math
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import trio

from ..contract.errors import Refusal
from ..nurseries import open_background
from ..paths import SetupError
from .reads import Reads
from .schema import error_code, is_damage, open_database, open_reader, seal
from .watch import EVERY_RECORD, Watchers
from .writes import EventRow, Statement, Write, append_events, events_topic

_RETRY_S = 1
_UNWRITTEN = RuntimeError("the writer has stopped")

logger = logging.getLogger(__name__)


class StorageError(Refusal):
    def __init__(self, cause: object) -> None:
        advice = "check the free space and permissions of the state directory, then retry"
        super().__init__("STORAGE_FAILED", f"nothing was stored ({cause}); {advice}")
        self.cause = cause


@dataclass(slots=True)
class _Change:
    writes: Sequence[Write]
    synced: bool = False
    error: Exception | None = _UNWRITTEN  # until it has been tried


@dataclass
class _Batch:
    changes: list[_Change] = field(default_factory=list)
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
        self._owed: dict[str, Statement] = {}  # posted records that could not be stored, by topic
        self._met_damage = False
        self._syncing: bool | None = None
        self._open = True
        self._thread = trio.CapacityLimiter(1)  # its own, so that other threads cannot starve it

    def post(self, *writes: Write) -> None:
        """Stores soon, unsynced. A full disk loses an event, but only delays a task's record."""
        self._submit(_Change(writes))

    async def commit(self, *writes: Write) -> None:
        """Returns once synced, or raises `StorageError`.

        It cannot be cancelled, so its caller always knows what the disk holds.
        """
        batch = self._submit(change := _Change(writes, synced=True))
        with trio.CancelScope(shield=True):
            await batch.done.wait()
        if change.error:
            raise StorageError(change.error)

    async def insist(self, *writes: Write) -> None:
        """Commits, waiting for as long as the disk is full. No event tells when it has room."""
        while True:
            try:
                return await self.commit(*writes)
            except StorageError:
                await trio.sleep(_RETRY_S)

    def _submit(self, change: _Change) -> _Batch:
        self._next.changes.append(change)
        self._next.wanted.set()
        return self._next

    async def _write_batches(self) -> None:
        try:
            with trio.CancelScope(shield=True):
                while self._open or self._next.changes:
                    with trio.move_on_after(_RETRY_S if self._owed else math.inf):
                        await self._next.wanted.wait()
                    batch, self._next = self._next, _Batch()
                    await self._write(batch)
        finally:
            self._next.done.set()  # from now on a commit fails, rather than wait for nobody

    async def _write(self, batch: _Batch) -> None:
        changes = [*(_Change([record]) for record in self._owed.values()), *batch.changes]
        try:
            await trio.to_thread.run_sync(self._apply, changes, limiter=self._thread)
        except RuntimeError as no_thread:  # workers can use up the user's processes
            for change in changes:
                change.error = no_thread
        finally:
            batch.done.set()
        self._take_stock(changes)

    def _apply(self, changes: list[_Change]) -> None:
        """All in one transaction or, if that fails, each in its own."""
        error = self._transact(changes)
        is_locked = error_code(error) == sqlite3.SQLITE_BUSY  # each would wait for the lock again
        no_room = None  # spares us trying a flood of events one by one
        for change in changes:
            if error is None or is_locked or len(changes) == 1:
                change.error = error
            elif change.synced:
                change.error = self._transact([change])
            else:
                change.error = no_room or self._transact([change])
                no_room = change.error if error_code(change.error) == sqlite3.SQLITE_FULL else None

    def _transact(self, changes: list[_Change]) -> Exception | None:
        writes = [write for change in changes for write in change.writes]
        synced = any(change.synced for change in changes)
        try:
            statements = [write for write in writes if isinstance(write, Statement)]
            events = [write for write in writes if isinstance(write, EventRow)]
            if synced != self._syncing:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                self._syncing = synced
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                for statement in chain(statements, append_events(events)):
                    self._db.execute(statement.sql, statement.values)
        except Exception as error:  # also a value that SQLite cannot take
            self._met_damage |= is_damage(error)
            return error.with_traceback(None)
        return None

    def _take_stock(self, changes: list[_Change]) -> None:
        topics, error = set(), None
        for change in changes:
            error = change.error or error
            for write in change.writes:
                if isinstance(write, EventRow):
                    if not change.error:
                        topics.add(events_topic(write.task_id))
                elif write.topic and not change.error:
                    topics |= {write.topic, EVERY_RECORD}
                    self._owed.pop(write.topic, None)
                elif write.topic and not change.synced:
                    self._owed[write.topic] = write
        self._watchers.tell(topics)
        if error and str(error) != self.error:
            logger.error("cannot write to the database: %s", error)
        self.error = str(error) if error else None

    def _close(self) -> None:
        self._open = False
        self._next.wanted.set()


@asynccontextmanager
async def open_store(path: Path) -> AsyncIterator[Store]:
    """Raises `SetupError` if the database is unusable. What was posted is written before exit."""
    with ExitStack() as connections:
        try:
            writer = await trio.to_thread.run_sync(open_database, path)
            connections.enter_context(closing(writer))
            store = Store(writer, connections.enter_context(closing(open_reader(path))))
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            raise unusable(path, error) from None
        try:
            async with open_background() as nursery:
                nursery.start_soon(store._write_batches)
                try:
                    yield store
                finally:
                    store._close()
        finally:
            connections.close()
            seal(path, sound=not (store._met_damage or store.read.met_damage))


def unusable(path: Path, error: BaseException) -> SetupError:
    cause = error.cause if isinstance(error, StorageError) else error
    return SetupError(
        f"cannot use the database {path}: {cause}. If the disk has room, restore it from a"
        " backup or choose another --state-dir"
    )
