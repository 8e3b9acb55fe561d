import json
import sqlite3
from contextlib import closing

import pytest

from tests.support import simulator as sim
from zsupervisor.runtimes import zcode
from zsupervisor.runtimes.zcode import desktop

TABLE = """CREATE TABLE tasks (
    workspace_key, workspace_path, workspace_identity, task_id, title, task_status, provider, mode,
    model, created_at, updated_at, unread_at, pinned, archived, deleted, title_overridden,
    meta_json, searchable_text, PRIMARY KEY (workspace_key, task_id))"""


@pytest.fixture
def index(rig):
    path = rig.home / ".zcode/v2/tasks-index.sqlite"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.row_factory = sqlite3.Row
        database.execute(TABLE)
        yield database


def rows(index):
    found = map(dict, index.execute("SELECT * FROM tasks"))
    return [row | {"meta_json": json.loads(row["meta_json"])} for row in found]


def diagnosis(rig):
    checks = zcode.checks(rig.plan().profile, rig.environment)
    return next(check.status for check in checks if check.name == "desktop_index")


async def test_a_task_is_listed_and_only_its_status_changes(rig, index):
    await rig.run(project="/project")
    publish, session = rig.worker.session.publish_status, rig.ready.session_id
    await publish("task-1", "running")
    [row] = rows(index)
    now = row["created_at"]
    assert row == {
        "workspace_key": "/project",
        "workspace_path": str(rig.work),
        "task_id": session,
        "title": "task-1",
        "searchable_text": "task-1",
        "task_status": "running",
        "provider": "glm",
        "mode": "build",
        "model": "sim/m1",
        "created_at": now,
        "updated_at": now,
        "workspace_identity": None,
        "unread_at": None,
        "pinned": 0,
        "archived": 0,
        "deleted": 0,
        "title_overridden": 0,
        "meta_json": {
            "taskId": session,
            "traceId": "task-1",
            "title": "task-1",
            "titleOverridden": False,
            "workspaceKey": "/project",
            "workspacePath": str(rig.work),
            "target": None,
            "createdAt": now,
            "updatedAt": now,
            "mode": "build",
            "model": "sim/m1",
            "provider": "glm",
            "status": "running",
        },
    }
    assert rig.host.details("desktop_task_registered") == [
        {"session_id": session, "project_path": "/project", "execution_path": str(rig.work)}
    ]
    assert diagnosis(rig) == "ok"

    index.execute("UPDATE tasks SET title = 'Renamed', updated_at = 0")
    for status, shown in {
        "completed": "completed",
        "running": "running",
        "waiting_for_master": "completed",
        "failed": "error",
        "cancelled": None,
    }.items():
        await publish("task-1", status)
        [row] = rows(index)
        assert row["task_status"] == row["meta_json"].get("status") == shown
        assert row["updated_at"] == row["meta_json"]["updatedAt"] >= now
        assert (row["title"], row["meta_json"]["target"]) == ("Renamed", None)

    index.execute("UPDATE tasks SET meta_json = json_set(meta_json, '$.traceId', 'theirs')")
    theirs = rows(index)
    await publish("task-1", "failed")
    assert rows(index) == theirs
    assert rig.host.types[-2:] == ["desktop_task_registered", "desktop_status_sync_failed"]


async def test_a_busy_odd_or_missing_index_is_only_a_warning(rig, index, monkeypatch):
    await rig.run()
    publish, path = rig.worker.session.publish_status, rig.home / ".zcode/v2/tasks-index.sqlite"
    connect, tries = sqlite3.connect, []
    monkeypatch.setattr(desktop, "_BUSY_TIMEOUT_S", 0)
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: tries.append(a) or connect(*a, **k))

    index.execute("BEGIN IMMEDIATE")
    await publish("task-1", "running")
    assert len(tries) == 3
    index.execute("ROLLBACK")

    index.execute("ALTER TABLE tasks DROP COLUMN pinned")
    await publish("task-1", "running")
    assert len(tries) == 4
    assert diagnosis(rig) == "warning"

    path.unlink()
    await publish("task-1", "running")
    await publish("task-1", "completed")
    assert not path.exists()
    assert rig.host.types[-4:] == ["turn_completed", *["desktop_task_index_warning"] * 3]


@pytest.mark.parametrize("by_variable", [False, True])
async def test_a_private_session_is_not_listed(rig, index, by_variable):
    if by_variable:
        rig.environment["ZCODE_SESSION_DB_PATH"] = str(rig.folder / "sessions")
    else:
        rig.profile["provider_config"] = str(sim.provider_file(rig.folder / "own.json", "sim/m1"))
    await rig.run()
    await rig.worker.session.publish_status("task-1", "running")
    assert rows(index) == []
    assert not any(type.startswith("desktop") for type in rig.host.types)
