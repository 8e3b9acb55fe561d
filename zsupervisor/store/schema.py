"""Opening the database. One that is damaged, not ours or newer than us is refused untouched."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..paths import SetupError

_SMALLEST_PAGE = 512
_FILE_FORMATS = slice(18, 20)  # in the header: 1 for a rollback journal, 2 for WAL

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
    if not path.exists():
        _create(path)
    version = _inspect(path)
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA temp_store = MEMORY")  # so that a write needs no new file
        _migrate(db, version, len(MIGRATIONS))
    except BaseException:
        db.close()
        raise
    return db


def open_reader(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)


def seal(path: Path, *, sound: bool) -> None:
    """Notes how we left the closed file. If it is found so, the next start need not read it all."""
    with suppress(OSError):
        _beside(path, "seal").write_bytes(_fingerprint(path) if sound else b"")


def error_code(error: Exception | None) -> int:
    """SQLite's primary result code, or 0 if the error is not its own."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: Exception) -> bool:
    return error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _create(path: Path) -> None:
    """It appears whole or not at all, so an empty file is never taken for a new database."""
    if _has_log(path):
        raise sqlite3.DatabaseError("it is missing, though its write-ahead log is there")
    with closing(sqlite3.connect(":memory:")) as db:
        _migrate(db, 0, len(MIGRATIONS))
        image = bytearray(db.serialize())
    # In WAL mode from birth. Switching takes a rollback journal, which a kill could leave behind.
    image[_FILE_FORMATS] = b"\2\2"
    draft = _beside(path, "new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(image)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _inspect(path: Path) -> int:
    """Its format version. This only reads, and raises if the file is not fit to be written."""
    size = path.stat().st_size
    # SQLite would pad a part of a page with zeros, and discard the log of an empty file.
    if size < _SMALLEST_PAGE:
        raise sqlite3.DatabaseError("it has been cut short")
    with closing(open_reader(path)) as db:
        version: int = _pragma(db, "user_version")
        if version > len(MIGRATIONS):
            raise SetupError(
                f"{path} has format version {version}, and this zsupervisor reads up to"
                f" {len(MIGRATIONS)}; upgrade zsupervisor, or choose another --state-dir"
            )
        if version < 1 or not _has_schema(db, version):
            raise SetupError(f"{path} is not zsupervisor's database; choose another --state-dir")
        if size % _pragma(db, "page_size") and not _has_log(path):
            raise sqlite3.DatabaseError("it has been cut short")
        if not _is_sealed(path) and (verdict := _pragma(db, "quick_check(1)")) != "ok":
            raise sqlite3.DatabaseError(f"it is damaged ({verdict.splitlines()[-1]})")
    return version


def _migrate(db: sqlite3.Connection, start: int, goal: int) -> None:
    for number, script in enumerate(MIGRATIONS[start:goal], start + 1):
        db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")


def _has_schema(db: sqlite3.Connection, version: int) -> bool:
    names = "SELECT CAST(name AS BLOB) FROM sqlite_master"
    with closing(sqlite3.connect(":memory:")) as model:
        _migrate(model, 0, version)
        return set(model.execute(names)) <= set(db.execute(names))


def _pragma(db: sqlite3.Connection, name: str) -> Any:
    return db.execute(f"PRAGMA {name}").fetchall()[0][0]


def _has_log(path: Path) -> bool:
    log = _beside(path, "wal")
    return log.exists() and log.stat().st_size > 0


def _is_sealed(path: Path) -> bool:
    note = _beside(path, "seal")
    return note.exists() and note.read_bytes() == _fingerprint(path)


def _fingerprint(path: Path) -> bytes:
    stat = path.stat()
    return b"%d %d %d\n" % (stat.st_ino, stat.st_size, stat.st_ctime_ns)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")
