"""Every query. Each goes by an index, takes microseconds, and never waits for the writer."""

import sqlite3
from collections.abc import Collection
from typing import Any, TypeVar

from msgspec import DecodeError
from msgspec.json import decode, encode

from ..contract.errors import Refusal
from ..contract.events import Event
from ..contract.result import TaskResult
from ..contract.status import TaskStatus
from ..contract.task import TaskPackage
from .records import Entry, Hold, Task
from .schema import is_damage

T = TypeVar("T")

_LAST = 2**63 - 1


class Reads:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.met_damage = False
        self._db = db

    def find_task(self, task_id: str) -> Task | None:
        record = self._value("SELECT record FROM tasks WHERE task_id = ?", task_id)
        return None if record is None else _decode(record, Task)

    def task(self, task_id: str) -> Task:
        if task := self.find_task(task_id):
            return task
        raise _not_found(task_id)

    def status(self, task_id: str) -> TaskStatus | None:
        rows: list[tuple[TaskStatus]]
        rows = self._rows("SELECT status FROM tasks WHERE task_id = ?", task_id)
        return rows[0][0] if rows else None

    def newest_tasks(
        self,
        limit: int,
        *,
        before: int | None = None,
        status: TaskStatus | None = None,
        profile: str | None = None,
        since: str | None = None,
    ) -> list[Task]:
        filters = {"number < ?": before, "status = ?": status, "profile = ?": profile}
        if since is not None:
            # The first task since then bounds the walk, which would otherwise cross all history.
            first = "SELECT number FROM tasks WHERE created_at >= ? ORDER BY created_at LIMIT 1"
            filters |= {
                "number >= ?": self._value(first, since) or _LAST,
                "+created_at >= ?": since,
            }
        used = {test: value for test, value in filters.items() if value is not None}
        where = " AND ".join(used) or "1"
        sql = f"SELECT record FROM tasks WHERE {where} ORDER BY number DESC LIMIT ?"
        return self._tasks(sql, *used.values(), limit)

    def oldest_tasks(self, status: TaskStatus, limit: int = -1) -> list[Task]:
        sql = "SELECT record FROM tasks WHERE status = ? ORDER BY number LIMIT ?"
        return self._tasks(sql, status, limit)

    def tasks_after(self, number: int, limit: int) -> list[Task]:
        sql = "SELECT record FROM tasks WHERE number > ? ORDER BY number LIMIT ?"
        return self._tasks(sql, number, limit)

    def stuck_tasks(self) -> list[Task]:
        return self._tasks("SELECT record FROM tasks INDEXED BY stuck_tasks WHERE stuck")

    def queue(self) -> list[Entry]:
        rows = self._rows(
            "SELECT number, task_id, profile, directory, ticket, dependencies FROM tasks"
            " WHERE status = 'queued' ORDER BY number"
        )
        return [
            Entry(n, id, p, d, ticket, tuple(after.split())) for n, id, p, d, ticket, after in rows
        ]

    def holds(self) -> list[Hold]:
        return [Hold(*row) for row in self._rows("SELECT * FROM holds ORDER BY since")]

    def last_number(self) -> int:
        return self._value("SELECT max(number) FROM tasks") or 0

    def counts(self) -> dict[TaskStatus, int]:
        return dict(self._rows("SELECT status, tasks FROM counts"))

    def package(self, task_id: str) -> TaskPackage:
        sql = "SELECT package FROM packages WHERE task_id = ?"
        return _decode(self._value(sql, task_id), TaskPackage)

    def package_digest(self, task_id: str) -> str:
        return str(self._value("SELECT digest FROM packages WHERE task_id = ?", task_id))

    def operation(self, task_id: str, operation_id: str) -> tuple[str, str] | None:
        """The digest and the time of the continuation that had this id."""
        sql = "SELECT digest, queued_at FROM attempts WHERE task_id = ? AND operation_id = ?"
        return next(iter(self._rows(sql, task_id, operation_id)), None)

    def prompt(self, task_id: str, attempt: int) -> str:
        return str(self._of_attempt("prompt", task_id, attempt))

    def has_result(self, task_id: str, attempt: int) -> bool:
        return bool(self._of_attempt("result IS NOT NULL", task_id, attempt))

    def result(self, task_id: str, attempt: int) -> TaskResult:
        return _decode(self._of_attempt("result", task_id, attempt), TaskResult)

    def log(self, task_id: str, attempt: int) -> list[str]:
        return _decode(self._of_attempt("log", task_id, attempt) or b"[]", list[str])

    def interaction(self, task_id: str, request_id: str) -> bytes:
        sql = "SELECT record FROM interactions WHERE task_id = ? AND request_id = ?"
        return bytes(self._value(sql, task_id, request_id))

    def events(self, task_id: str, after_seq: int, limit: int) -> list[Event]:
        sql = "SELECT seq, event FROM events WHERE task_id = ? AND seq > ? ORDER BY seq LIMIT ?"
        return self._events(sql, task_id, after_seq, limit)

    def task_and_last_event(self, task_id: str) -> tuple[Task, Event | None]:
        """In one statement, as each has to take the database's locks."""
        for record, seq, event in self._rows(
            "SELECT record, seq, event FROM tasks LEFT JOIN events ON events.task_id = ?1"
            " AND seq = (SELECT max(seq) FROM events WHERE task_id = ?1) WHERE tasks.task_id = ?1",
            task_id,
        ):
            return _decode(record, Task), None if seq is None else _numbered(seq, event)
        raise _not_found(task_id)

    def last_event_of_attempt(self, task_id: str, types: Collection[str]) -> Event | None:
        """Every attempt begins with a `queued` event, so the search stops there."""
        found = self._events(
            "SELECT seq, event FROM events WHERE task_id = ?"
            " AND type IN (SELECT value FROM json_each(?)) ORDER BY seq DESC LIMIT 1",
            task_id,
            encode([*types, "queued"]).decode(),
        )
        return next((event for event in found if event.type in types), None)

    def event_log_bytes(self, task_id: str) -> int:
        sql = "SELECT sum(length(CAST(event AS BLOB))) FROM events WHERE task_id = ?"
        return self._value(sql, task_id) or 0

    def setting(self, key: str, type: type[T]) -> T | None:
        value = self._value("SELECT value FROM settings WHERE key = ?", key)
        return None if value in (None, b"null") else _decode(value, type)

    def _of_attempt(self, column: str, task_id: str, attempt: int) -> Any:
        sql = f"SELECT {column} FROM attempts WHERE task_id = ? AND attempt = ?"
        return self._value(sql, task_id, attempt)

    def _tasks(self, sql: str, *values: object) -> list[Task]:
        return [_decode(record, Task) for (record,) in self._rows(sql, *values)]

    def _events(self, sql: str, *values: object) -> list[Event]:
        return [_numbered(seq, text) for seq, text in self._rows(sql, *values)]

    def _value(self, sql: str, *values: object) -> Any:
        rows = self._rows(sql, *values)
        return rows[0][0] if rows else None

    def _rows(self, sql: str, *values: object) -> list[Any]:
        try:
            # Fetched whole: an open cursor would pin its snapshot of the database.
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            self.met_damage |= is_damage(error)
            raise


def _not_found(task_id: str) -> Refusal:
    return Refusal("TASK_NOT_FOUND", f"there is no task {task_id}; `zsupervisor list` shows all")


def _numbered(seq: int, text: str) -> Event:
    event = _decode(text, Event)
    event.seq = seq
    return event


def _decode(record: bytes | str, type: type[T]) -> T:
    try:
        return decode(record, type=type)
    except (DecodeError, UnicodeDecodeError, TypeError):  # the last, if it is missing
        raise sqlite3.DatabaseError(f"a stored {type.__name__} is damaged") from None
