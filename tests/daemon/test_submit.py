"""What is accepted as a task, and that it is accepted once."""

import json
import socket
import sqlite3
from contextlib import ExitStack, closing

import pytest

from tests.support.simulator import hang, wait_for

REQUIRED = [
    "task_id",
    "workspace",
    "objective",
    "requirements",
    "allowed_paths",
    "forbidden_paths",
    "acceptance_criteria",
    "test_commands",
]


@pytest.fixture
def paused(daemon):
    daemon.call("daemon_pause")
    return daemon


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ("task_id", ["0", "a" * 64, "A_b-9"], ["", "a" * 65, "-a", "_a", "a/b", "a\n", "é", 1]),
        ("objective", ["x"], ["", " \n\t\u3000", None]),
        ("timeout_ms", [60_000, 14_400_000], [59_999, 14_400_001, "60000", 60_000.5, True]),
        ("requirements", [[], [""]], ["one", [1], None]),
        ("context", ["", "x" * 100_000], [["x"]]),
        ("mode", ["plan", "yolo"], ["auto"]),
        ("profile", ["sim"], ["other"]),
        ("after", [[]], [["no-such-task"], "t1"]),
        (
            "model",
            [{"provider_id": "a", "model_id": "b", "reasoning_level": "c"}],
            [
                "a/b",
                {"provider_id": "a"},
                {"provider_id": " ", "model_id": "b"},
                {"provider_id": "a", "model_id": "b", "reasoning_level": ""},
                {"provider_id": "a", "model_id": "b", "price": 1},
            ],
        ),
        ("colour", [], ["red"]),
    ],
)
def test_each_field_is_checked(paused, field, good, bad):
    for value in good:
        assert paused.code("task_submit", **paused.task() | {field: value}) is None, value
    for value in bad:
        refusal = paused.refusal("task_submit", **paused.task() | {field: value})
        assert refusal.startswith("TASK_INVALID: "), value
        assert field in refusal
        assert "\n" not in refusal


@pytest.mark.parametrize("field", REQUIRED)
def test_a_required_field_may_not_be_missing(paused, field):
    package = paused.task()
    del package[field]
    assert paused.refusal("task_submit", **package) == f"TASK_INVALID: missing key `{field}`"


@pytest.mark.parametrize("field", ["workspace", "worktree_path"])
def test_a_directory_must_be_absolute_and_exist(paused, tmp_path, field):
    (file := tmp_path / "file").touch()
    for path in ".", "", "~", file, tmp_path / "missing", "/tmp\0":
        package = paused.task() | {field: str(path)}
        assert paused.refusal("task_submit", **package).startswith(f"TASK_INVALID: {field}")
        assert paused.code("task_status", task_id=package["task_id"]) == "TASK_NOT_FOUND"
    assert not (tmp_path / "missing").exists()


def test_directories_are_resolved_and_the_worktree_is_where_it_runs(daemon, tmp_path):
    project, tree = daemon.workspace("project é"), daemon.workspace("tree")
    (tmp_path / "p").symlink_to(project)
    (tmp_path / "t").symlink_to(tree)
    result = daemon.run(workspace=tmp_path / "p", worktree_path=str(tmp_path / "t"))
    assert daemon.details(result["task_id"], "workspace_ready") == {
        "project_path": str(project),
        "execution_path": str(tree),
        "worktree_path": str(tree),
        "mode": "worktree",
    }
    (created,) = daemon.sim.params("session/create")
    assert created["workspace"] == {"workspacePath": str(tree), "workspaceKey": str(project)}
    assert daemon.sim.starts[0]["cwd"] == str(tree)
    assert list(tree.iterdir()) == []


def test_a_prompt_of_60000_characters_is_sent_whole_and_a_longer_one_refused(daemon):
    fields = {"workspace": daemon.workspace("long")}
    daemon.run(task_id="long1", requirements=[""], **fields)
    room = 60_000 - len(daemon.sim.prompts[0])
    too_long = daemon.task(task_id="long2", requirements=["é" * (room + 1)], **fields)
    assert daemon.code("task_submit", **too_long) == "TASK_INVALID"
    daemon.run(task_id="long2", requirements=["é" * room], **fields)
    assert "é" * room in daemon.sim.prompts[1]


@pytest.mark.parametrize(
    ("method", "params"),
    [
        *((f"task_{name}", {}) for name in ("status", "feedback", "result", "cancel", "events")),
        ("task_diff", {}),
        ("task_continue", {"feedback": "More"}),
        ("interaction_reply", {"request_id": "1:r", "decision": "deny"}),
    ],
)
def test_every_call_is_strict_and_knows_no_unknown_task(daemon, method, params):
    assert daemon.code(method, task_id="nobody", **params) == "TASK_NOT_FOUND"
    assert daemon.code(method, task_id="nobody", extra=1, **params) == "TASK_INVALID"
    assert daemon.code(method, task_id="../nobody", **params) == "TASK_INVALID"
    assert daemon.code(method, **params) == "TASK_INVALID"


def test_the_same_task_replays_its_receipt_in_any_state_and_runs_once(daemon, gate):
    package = daemon.task(wait_for(gate), model={"provider_id": "sim", "model_id": "m1"})
    reordered = dict(reversed(package.items())) | {
        "model": {"model_id": "m1", "provider_id": "sim"}
    }
    receipt = daemon.call("task_submit", **package)
    task_id = package["task_id"]
    created_at = daemon.status(task_id)["created_at"]
    assert receipt == {"task_id": task_id, "status": "queued", "created_at": created_at}
    daemon.event(task_id, "turn_started")
    assert daemon.call("task_submit", **reordered) == receipt
    gate.touch()
    daemon.finish(task_id)
    (daemon.root / package["workspace"]).rmdir()
    assert daemon.call("task_submit", **package, host={"timeout_ms": 60_000}) == receipt
    assert daemon.status(task_id)["status"] == "completed"
    assert len(daemon.sim.starts) == 1


@pytest.mark.parametrize(
    "change",
    [{"objective": "Other"}, {"requirements": ["b", "a"]}, {"context": ""}, {"mode": "yolo"}],
)
def test_other_content_under_the_same_id_is_a_conflict(paused, change):
    package = paused.task(requirements=["a", "b"])
    paused.call("task_submit", **package)
    assert paused.code("task_submit", **package | change) == "TASK_ID_CONFLICT"


def test_simultaneous_submissions_make_one_task(daemon):
    package = daemon.task()
    with ExitStack() as stack:
        connections = [stack.enter_context(daemon.connect()) for _ in range(10)]
        for connection in connections:
            connection.send("task_submit", package)
        first, *others = (connection.receive() for connection in connections)
    assert others == [first] * 9
    daemon.finish(package["task_id"])
    assert daemon.types(package["task_id"]).count("queued") == len(daemon.sim.starts) == 1


def test_a_call_that_cannot_start_within_5_s_is_refused_and_may_be_retried(paused):
    """The first call waits for the database; the second, for the first."""
    package = paused.task()
    with paused.connect() as first, closing(sqlite3.connect(paused.state / "state.sqlite")) as db:
        db.execute("BEGIN IMMEDIATE")
        first.send("task_submit", package)
        paused.call("daemon_status")
        with Pipeline(paused) as second:
            second.send("task_submit", package)
            paused.jump(5)
            assert second.receive()["error"]["data"]["code"] == "REQUEST_QUEUE_TIMEOUT"
            second.send("task_submit", package)
            paused.jump(2)
            db.rollback()
            assert second.receive()["result"] == first.receive()


def test_the_1025th_waiting_change_is_refused_while_reads_go_on(daemon, gate):
    task_id, package = daemon.begin(wait_for(gate)), daemon.task(hang())
    with Pipeline(daemon) as drains:
        drains.send("daemon_pause", {"drain": True}, times=1_023)
        assert daemon.code("clear_default_model") is None
        drains.send("daemon_pause", {"drain": True})
        assert daemon.code("task_submit", **package) == "BRIDGE_BUSY"
        assert daemon.status(task_id)["status"] == "running"
        gate.touch()
        assert all("result" in drains.receive() for _ in range(1_024))
    assert daemon.code("task_submit", **package) is None


class Pipeline(ExitStack):
    """A connection with many calls in flight."""

    def __init__(self, daemon):
        super().__init__()
        self._socket = self.enter_context(socket.socket(socket.AF_UNIX))
        self._socket.connect(daemon.socket)
        self._replies = self.enter_context(self._socket.makefile("rb"))

    def send(self, method, params, times=1):
        """Returns once the daemon has begun them, which it does in order."""
        call = {"jsonrpc": "2.0", "id": "call", "method": method, "params": params}
        probe = {"jsonrpc": "2.0", "id": "probe", "method": "default_model"}
        self._socket.sendall(f"{json.dumps(call)}\n".encode() * times)
        self._socket.sendall(f"{json.dumps(probe)}\n".encode())
        assert self.receive()["id"] == "probe"

    def receive(self):
        return json.loads(self._replies.readline())
