import os
import signal

from tests.support import simulator as sim
from tests.support.processes import parent_of, wait_until


def remaining(daemon):
    return {task["task_id"] for task in daemon.call("task_list")["tasks"]}


def strand(daemon, task_id):
    """Leaves a task with unverified clean-up, by killing the daemon and the keeper together."""
    daemon.submit(sim.mark(), sim.hang(), task_id=task_id)
    keeper = parent_of(daemon.sim.wait("mark")["pid"])
    daemon.process.send_signal(signal.SIGSTOP)
    os.kill(keeper, signal.SIGKILL)
    daemon.restart(signal.SIGKILL)
    assert daemon.finish(task_id)["error_code"] == "cleanup_failed"


def test_prune_and_keep_days_spare_whatever_is_still_needed(daemon):
    strand(daemon, "stuck")
    daemon.submit(sim.hang(), task_id="running")
    daemon.run(sim.fail("quota exhausted"), task_id="holding")
    daemon.run(task_id="needed")
    daemon.run(task_id="spent")
    daemon.submit(task_id="queued", after=["needed", "running"])
    kept = {"stuck", "running", "holding", "needed", "queued"}

    assert daemon.call("prune", older_than_days=1) == {"removed": 0}
    assert daemon.call("prune") == {"removed": 1}
    assert remaining(daemon) == kept
    assert set(os.listdir(daemon.state / "tasks")) == kept - {"queued"}
    assert daemon.refusal("task_events", task_id="spent").startswith("TASK_NOT_FOUND")

    daemon.run(sim.report(summary="Another task"), task_id="spent")
    assert len(daemon.events("spent", "task_finished")) == 1
    daemon.configure(keep_days=1e-9)
    daemon.call("daemon_reload")
    wait_until(lambda: "spent" not in remaining(daemon))
    assert remaining(daemon) == kept

    daemon.call("task_cancel", task_id="stuck", force=True)
    daemon.call("task_cancel", task_id="queued")
    daemon.call("daemon_resume")
    daemon.configure()
    daemon.call("daemon_reload")
    daemon.call("prune")
    assert remaining(daemon) == {"running"}


def test_keep_days_goes_on_pruning_until_it_is_taken_away(start_daemon):
    daemon = start_daemon(keep_days=1e-9)
    daemon.call("daemon_pause")
    daemon.call("task_cancel", task_id=daemon.submit())
    wait_until(lambda: daemon.jump(3600) or not remaining(daemon))

    daemon.configure()
    daemon.call("daemon_reload")
    daemon.call("task_cancel", task_id=daemon.submit())
    daemon.jump(7200)
    daemon.call("daemon_pause")  # a commit, which a pruning's would not come after
    assert len(remaining(daemon)) == 1


def test_prune_reaches_past_a_batch_that_it_must_keep(daemon):
    daemon.call("daemon_pause")
    with daemon.connect() as connection:
        for number in range(205):
            connection.call("task_submit", daemon.task(task_id=f"n{number}", workspace=daemon.home))
    daemon.call("task_cancel", task_id="n204")
    assert daemon.call("prune") == {"removed": 1}
    assert daemon.call("daemon_status")["counts"]["queued"] == 204
