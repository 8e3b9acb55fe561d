"""Every change that the store can make. Each is encoded when built, and applied by `Store`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.json import encode

from ..contract.events import Event
from ..contract.result import TaskResult
from ..contract.task import TaskPackage
from ..contract.times import now
from .records import Hold, Task

_STATEMENT_CHARS = 256 * 1024


def events_topic(task_id: str) -> str:
    """What to watch for a task's events. Its id alone is the topic of its record."""
    return f"{task_id}/events"


class Statement(NamedTuple):
    sql: str
    values: tuple[object, ...]
    topic: str | None = None


class EventRow(NamedTuple):
    task_id: str
    type: str
    event: str


Write = Statement | EventRow


def save_task(task: Task) -> Statement:
    task.updated_at = now()
    return Statement(
        "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO UPDATE SET"
        " status = excluded.status, ticket = excluded.ticket, stuck = excluded.stuck,"
        " dependencies = excluded.dependencies, record = excluded.record",
        (
            *(task.number, task.task_id, task.attempt.status, task.profile, task.directory),
            *(task.attempt.ticket, " ".join(task.after), task.is_stuck, task.created_at),
            encode(task),
        ),
        task.task_id,
    )


def remove_task(task_id: str) -> Statement:
    return Statement("DELETE FROM tasks WHERE task_id = ?", (task_id,), task_id)


def add_package(package: TaskPackage, digest: str) -> Statement:
    values = (package.task_id, digest, encode(package))
    return Statement("INSERT INTO packages VALUES (?, ?, ?)", values)


def add_attempt(
    task: Task, prompt: str, operation_id: str | None = None, digest: str | None = None
) -> Statement:
    return Statement(
        "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, NULL, NULL)",
        (task.task_id, task.attempt.number, task.attempt.queued_at, operation_id, digest, prompt),
    )


def save_result(result: TaskResult) -> Statement:
    return Statement(
        "UPDATE attempts SET result = ? WHERE task_id = ? AND attempt = ?",
        (encode(result), result.task_id, result.attempt),
    )


def save_log(task: Task, lines: Sequence[str]) -> Statement:
    return Statement(
        "UPDATE attempts SET log = ? WHERE task_id = ? AND attempt = ?",
        (encode(lines), task.task_id, task.attempt.number),
    )


def add_event(task_id: str, event: Event) -> EventRow:
    return EventRow(task_id, event.type, encode(event).decode())


def save_interaction(task_id: str, request_id: str, record: bytes) -> Statement:
    return Statement("REPLACE INTO interactions VALUES (?, ?, ?)", (task_id, request_id, record))


def add_hold(hold: Hold) -> Statement:
    return Statement("REPLACE INTO holds VALUES (?, ?, ?, ?, ?)", hold)


def lift_holds(profile: str | None) -> Statement:
    return Statement("DELETE FROM holds WHERE profile = coalesce(?, profile)", (profile,))


def lift_hold(hold: Hold) -> list[Statement]:
    """Frees the profile's queue. The dependents of its other failed tasks stay held."""
    return [
        Statement("DELETE FROM holds WHERE task_id = ?", (hold.task_id,)),
        Statement("UPDATE holds SET last_ticket = 0 WHERE profile = ?", (hold.profile,)),
    ]


def save_setting(key: str, value: object) -> Statement:
    return Statement("REPLACE INTO settings VALUES (?, ?)", (key, encode(value)))


def append_events(rows: Sequence[EventRow]) -> Iterator[Statement]:
    """Few statements, as each waits for the GIL, yet none large: it takes ten times its size."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += len(row.event)
        if size >= _STATEMENT_CHARS or end == len(rows):
            yield _number_and_insert(rows[start:end])
            start, size = end, 0


def _number_and_insert(rows: Sequence[EventRow]) -> Statement:
    return Statement(
        """
        WITH new AS (SELECT key, json_extract(value, '$[0]') AS task_id, value FROM json_each(?))
        INSERT INTO events SELECT
            task_id,
            (SELECT coalesce(max(seq), 0) FROM events WHERE task_id = new.task_id)
                + row_number() OVER (PARTITION BY task_id ORDER BY key),
            json_extract(value, '$[1]'),
            json_extract(value, '$[2]')
        FROM new
        """,
        (encode(rows).decode(),),
    )
