"""Opening the database. One that is not ours, or is newer than us, is refused untouched."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ..paths import SetupError

# Script N takes the format from version N to N + 1. A released script never changes.
MIGRATIONS = (
    """
    CREATE TABLE tasks (
        number INTEGER PRIMARY KEY,
        task_id TEXT NOT NULL UNIQUE,
        status TEXT NOT NULL,
        profile TEXT NOT NULL,
        directory TEXT NOT NULL,
        ticket INTEGER NOT NULL,
        dependencies TEXT NOT NULL,
        stuck INTEGER NOT NULL,
        created_at TEXT NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX tasks_by_status ON tasks (status);
    CREATE INDEX tasks_by_profile ON tasks (profile);
    CREATE INDEX tasks_by_creation ON tasks (created_at);
    CREATE INDEX stuck_tasks ON tasks (number) WHERE stuck;

    CREATE TABLE packages (task_id TEXT PRIMARY KEY, digest TEXT NOT NULL, package BLOB NOT NULL);
    CREATE TABLE attempts (
        task_id TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        queued_at TEXT NOT NULL,
        operation_id TEXT,
        digest TEXT,
        prompt TEXT NOT NULL,
        log BLOB,
        result BLOB,
        PRIMARY KEY (task_id, attempt)
    );
    CREATE TABLE events (
        task_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        type TEXT NOT NULL,
        event TEXT NOT NULL,
        PRIMARY KEY (task_id, seq)
    );
    CREATE TABLE interactions (
        task_id TEXT NOT NULL,
        request_id TEXT NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (task_id, request_id)
    );
    CREATE TABLE holds (
        task_id TEXT PRIMARY KEY,
        profile TEXT NOT NULL,
        reason TEXT NOT NULL,
        since TEXT NOT NULL,
        last_ticket INTEGER NOT NULL
    );
    CREATE TABLE settings (key TEXT PRIMARY KEY, value BLOB NOT NULL);

    CREATE TABLE counts (status TEXT PRIMARY KEY, tasks INTEGER NOT NULL) WITHOUT ROWID;
    INSERT INTO counts VALUES ('queued', 0), ('running', 0), ('completed', 0), ('failed', 0),
        ('cancelled', 0), ('waiting_for_master', 0);
    CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN
        UPDATE counts SET tasks = tasks + 1 WHERE status = new.status;
    END;
    CREATE TRIGGER task_moved AFTER UPDATE OF status ON tasks WHEN old.status != new.status BEGIN
        UPDATE counts SET tasks = tasks - 1 WHERE status = old.status;
        UPDATE counts SET tasks = tasks + 1 WHERE status = new.status;
    END;
    CREATE TRIGGER task_removed AFTER DELETE ON tasks BEGIN
        UPDATE counts SET tasks = tasks - 1 WHERE status = old.status;
        DELETE FROM packages WHERE task_id = old.task_id;
        DELETE FROM attempts WHERE task_id = old.task_id;
        DELETE FROM events WHERE task_id = old.task_id;
        DELETE FROM interactions WHERE task_id = old.task_id;
    END;
    """,
)


def open_database(path: Path) -> sqlite3.Connection:
    """Blocking. Creates or migrates it, and returns the one connection that may write."""
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    version = _version(path)
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA journal_mode = WAL")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
    except BaseException:
        db.close()
        raise
    return db


def open_reader(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)


def _version(path: Path) -> int:
    with closing(open_reader(path)) as db:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        has_tables = db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
    if version > len(MIGRATIONS):
        raise SetupError(
            f"{path} has format version {version}, and this zsupervisor reads up to"
            f" {len(MIGRATIONS)}; upgrade zsupervisor, or choose another --state-dir"
        )
    if version < 1 and has_tables:
        raise SetupError(f"{path} is not zsupervisor's database; choose another --state-dir")
    return version
