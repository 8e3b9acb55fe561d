"""Nothing is left behind; and where that cannot be proved, the task says so and keeps its place."""

import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.daemon import open_daemon
from tests.support.processes import is_alive, parent_of, unprivileged, wait_until
from tests.support.simulator import crash, hang, report, stubborn

ENDINGS = {"completed": report(), "cancelled": hang(), "failed": crash(-signal.SIGKILL)}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stubborn_descendant_is_gone_before_the_task_reads_terminal(daemon, ending):
    spawned = len(daemon.sim.children)
    task_id = daemon.submit(stubborn(), ENDINGS[ending])
    descendant = daemon.sim.wait("spawn", spawned + 1)["child"]
    status = daemon.cancel(task_id) if ending == "cancelled" else daemon.wait(task_id)
    assert not is_alive(descendant)
    assert status["status"] == ending
    assert daemon.status(task_id)["observation"]["cleanup"] == "verified"


@pytest.mark.skipif(os.geteuid() != 0, reason="the test above has run without privileges")
def test_the_same_holds_for_an_ordinary_user():
    with unprivileged() as user:
        shutil.copytree(Path(__file__).parents[1] / "support", user.home / "tests/support")
        subprocess.run([user.python, shutil.copy(__file__, user.home)], check=True, **user.options)


def kill_and_wait(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids)))


def assert_keeps_its_place(daemon, task_id, workspace):
    """Returns a task that waits for its directory."""
    status = daemon.status(task_id)
    assert (status["status"], status["error_code"]) == ("failed", "cleanup_failed")
    assert status["observation"]["cleanup"] == "unverified"
    assert status["observation"]["worker"]["state"] == "unknown"
    waiting = daemon.submit(workspace=workspace)
    assert daemon.code("task_cancel", task_id=task_id) == "CANCEL_FAILED"
    assert daemon.code("task_continue", task_id=task_id, feedback="More") == "TASK_STATE"
    assert daemon.status(waiting)["waiting_on"].startswith(f"directory: in use by {task_id}")
    return waiting


def test_a_survivor_holds_directory_and_slot_until_a_cancel_finds_it_gone(daemon, tmp_path):
    """The last daemon's keeper is still being patient when the next one gives up on it."""
    daemon.reconfigure(profile={"kill_timeout": 100})
    task_id = daemon.submit(stubborn(), hang(), workspace=tmp_path)
    survivor = daemon.sim.wait("spawn")["child"]
    keeper = parent_of(daemon.sim.starts[0]["pid"])
    daemon.stop(signal.SIGKILL)
    daemon.configure(profile={"kill_timeout": 0.01}, max_workers=1)
    daemon.start()
    try:
        waiting = assert_keeps_its_place(daemon, task_id, tmp_path)
        elsewhere = daemon.submit()
        assert daemon.status(elsewhere)["waiting_on"].startswith("workers")
        assert daemon.code("task_cancel", task_id=task_id) == "CANCEL_FAILED"
        result = daemon.finish(task_id)
        assert str(survivor) in result["summary"]
    finally:
        kill_and_wait(survivor)
    wait_until(lambda: not is_alive(keeper))

    status = daemon.cancel(task_id)
    assert (status["status"], status["error_code"]) == ("failed", "cleanup_failed")
    assert daemon.status(task_id)["observation"]["cleanup"] == "verified"
    assert daemon.types(task_id)[-1] == "cleanup_verified"
    assert daemon.finish(task_id) == result
    assert daemon.finish(waiting)["status"] == daemon.finish(elsewhere)["status"] == "completed"
    assert daemon.code("task_cancel", task_id=task_id) == "TASK_STATE"
    assert daemon.code("task_continue", task_id=task_id, feedback="@sim[]") is None


def test_what_can_never_be_proved_is_released_only_by_force(daemon, tmp_path):
    task_id = daemon.begin(hang(), workspace=tmp_path)
    keeper = parent_of(daemon.status(task_id)["worker_pid"])
    daemon.process.send_signal(signal.SIGSTOP)
    kill_and_wait(keeper)
    daemon.restart(signal.SIGKILL)
    waiting = assert_keeps_its_place(daemon, task_id, tmp_path)
    daemon.restart()
    assert daemon.status(waiting)["status"] == "queued"

    assert daemon.cancel(task_id, force=True)["error_code"] == "cleanup_failed"
    assert daemon.finish(waiting)["status"] == "completed"
    assert daemon.types(task_id)[-1] == "cleanup_released"
    assert daemon.status(task_id)["observation"]["cleanup"] == "unverified"


def outwait_the_sweep(daemon):
    """Needs a `kill_timeout` of 100 s, which passes in one step with the patience after it."""
    wait_until(lambda: not is_alive(daemon.sim.starts[-1]["pid"]))
    daemon.settle()
    daemon.jump(110)


def test_a_late_clean_up_keeps_the_report_and_is_verified_when_a_task_needs_it(daemon, tmp_path):
    daemon.reconfigure(profile={"kill_timeout": 100, "run_tests": True})
    steps = stubborn(), report(summary="Done")
    task_id = daemon.submit(*steps, workspace=tmp_path, test_commands=["true"])
    survivor = daemon.sim.wait("spawn")["child"]
    runtime, keeper = daemon.sim.starts[0]["pid"], parent_of(survivor)
    outwait_the_sweep(daemon)

    result = daemon.finish(task_id)
    assert (result["error_code"], result["needs_master_decision"]) == ("cleanup_failed", True)
    assert result["report_candidate"]["summary"] == "Done"
    assert result["verification"]["tests"] is None
    assert daemon.details(task_id, "cleanup_unverified") == {"pid": runtime}
    assert daemon.call("task_feedback", task_id=task_id)["result"] is None
    wait_until(lambda: not is_alive(keeper))
    assert daemon.run(workspace=tmp_path)["status"] == "completed"
    assert daemon.status(task_id)["observation"]["cleanup"] == "verified"


def test_a_new_daemon_looks_again_at_what_was_unverified(daemon):
    daemon.reconfigure(profile={"kill_timeout": 100})
    task_id = daemon.submit(stubborn())
    daemon.sim.wait("spawn")
    outwait_the_sweep(daemon)
    assert daemon.finish(task_id)["error_code"] == "cleanup_failed"
    daemon.restart()
    assert daemon.status(task_id)["observation"]["cleanup"] == "verified"


def test_a_cancellation_without_proof_is_not_recorded_as_one(daemon):
    daemon.reconfigure(profile={"kill_timeout": 100})
    task_id = daemon.submit(stubborn(), hang())
    daemon.sim.wait("spawn")
    with daemon.connect() as cancelling:
        cancelling.send("task_cancel", {"task_id": task_id})
        outwait_the_sweep(daemon)
        assert daemon.finish(task_id)["error_code"] == "cleanup_failed"
    assert {"cancel_failed", "cancelled"} & set(daemon.types(task_id)) == {"cancel_failed"}


COLUMNS = """workspace_key, workspace_path, workspace_identity, task_id, title, task_status,
    provider, mode, model, created_at, updated_at, unread_at, pinned, archived, deleted,
    title_overridden, meta_json, searchable_text, PRIMARY KEY (workspace_key, task_id)"""


def test_the_desktop_index_follows_the_task_even_to_a_failed_clean_up(daemon, tmp_path):
    daemon.reconfigure(profile={"kill_timeout": 100, "env": {"HOME": str(tmp_path)}})
    (folder := tmp_path / ".zcode/v2").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "tasks-index.sqlite")) as index:
        index.execute(f"CREATE TABLE tasks ({COLUMNS})")
        running, done = daemon.begin(hang()), daemon.run()["task_id"]
        unclean = daemon.submit(stubborn())
        daemon.sim.wait("spawn")
        outwait_the_sweep(daemon)
        daemon.finish(unclean)
        shown = dict(index.execute("SELECT title, task_status FROM tasks"))
    assert shown == {running: "running", done: "completed", unclean: "error"}


if __name__ == "__main__":
    assert os.geteuid() != 0
    with open_daemon() as own:
        for each in ENDINGS:
            test_a_stubborn_descendant_is_gone_before_the_task_reads_terminal(own, each)
