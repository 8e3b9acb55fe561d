"""A session's row in ZCode Desktop's list of tasks. Best effort, and it blocks."""

import json
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ...contract.status import TaskStatus
from ..seam import Plan, Ready

_TRIES = 3
_BUSY_TIMEOUT_S = 1
_SHOWN_AS = {
    "running": "running",
    "completed": "completed",
    "waiting_for_master": "completed",
    "failed": "error",
}

_COLUMNS = """workspace_key, workspace_path, task_id, title, searchable_text, task_status, provider,
    mode, model, created_at, updated_at, meta_json,
    workspace_identity, unread_at, pinned, archived, deleted, title_overridden"""
_INSERT = f"""
    INSERT OR IGNORE INTO tasks ({_COLUMNS})
    VALUES (:workspaceKey, :workspacePath, :taskId, :title, :title, :status, :provider,
        :mode, :model, :createdAt, :updatedAt, :meta, NULL, NULL, 0, 0, 0, 0)
"""
_UPDATE = """
    UPDATE tasks SET task_status = :status, updated_at = :updatedAt,
        meta_json = json_patch(meta_json, json_object('status', :status, 'updatedAt', :updatedAt))
    WHERE workspace_key = :workspaceKey AND task_id = :taskId
        AND json_extract(meta_json, '$.taskId') = :taskId
        AND json_extract(meta_json, '$.traceId') = :traceId
"""


@dataclass(frozen=True)
class DesktopIndex:
    """The file and its table are the desktop's: neither is ever created. Raises `sqlite3.Error`."""

    path: Path

    def check(self) -> None:
        with closing(self._connect("ro")) as database:
            database.execute(f"SELECT {_COLUMNS} FROM tasks LIMIT 0")

    def publish(self, plan: Plan, ready: Ready, task_id: str, status: TaskStatus) -> None:
        now = int(time.time() * 1000)
        meta = {
            "taskId": ready.session_id,
            "traceId": task_id,
            "title": task_id,
            "titleOverridden": False,
            "workspaceKey": plan.project,
            "workspacePath": plan.directory,
            "createdAt": now,
            "updatedAt": now,
            "mode": plan.mode,
            "model": str(ready.model),
            "provider": "glm",
            "status": _SHOWN_AS.get(status),
            "target": None,
        }
        values = meta | {"meta": json.dumps(meta)}
        for tries_left in reversed(range(_TRIES)):
            try:
                with closing(self._connect("rw")) as database, database:
                    if status == "running":
                        database.execute(_INSERT, values)
                    if not database.execute(_UPDATE, values).rowcount:
                        raise sqlite3.IntegrityError("the session's row is gone, or not ours")
                return
            except sqlite3.OperationalError as error:
                if not (tries_left and error.sqlite_errorname.startswith("SQLITE_BUSY")):
                    raise

    def _connect(self, mode: str) -> sqlite3.Connection:
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        return sqlite3.connect(address, uri=True, timeout=_BUSY_TIMEOUT_S)
