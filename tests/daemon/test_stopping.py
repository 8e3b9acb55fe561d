"""Cancelling in each state, and running out of time."""

import pytest

from tests.support.processes import is_alive, wait_until
from tests.support.simulator import before, fail, hang, report, shell, silence, wait_for
from zsupervisor.contract.errors import Refusal


def assert_cancelled(daemon, task_id):
    status = daemon.cancel(task_id)
    assert (status["status"], status["worker_pid"]) == ("cancelled", None)
    assert status["pending_requests"] == []
    assert not {"observation", "error_code"} & status.keys()
    assert not any(is_alive(start["pid"]) for start in daemon.sim.starts)
    result = daemon.call("task_result", task_id=task_id)
    assert result["files_changed"] == result["tests"] == result["issues"] == []
    assert (result["status"], result["needs_master_decision"]) == ("cancelled", False)
    assert result["started_at"] == status["started_at"]
    assert "error_code" not in result
    assert daemon.types(task_id)[-3:] == ["cleanup_verified", "cancelled", "task_finished"]


def test_a_cancelled_queued_task_never_starts(daemon):
    daemon.call("daemon_pause")
    assert_cancelled(daemon, daemon.submit())
    daemon.call("daemon_resume")
    daemon.run()
    assert len(daemon.sim.starts) == 1


def test_a_task_may_be_cancelled_as_it_starts(daemon):
    for _ in range(5):
        assert_cancelled(daemon, daemon.submit(hang()))


def test_cancelling_during_start_up_sends_no_prompt(daemon):
    daemon.sim.configure(faults=silence("session/subscribe"))
    task_id = daemon.submit()
    wait_until(lambda: "session/subscribe" in daemon.sim.methods)
    assert_cancelled(daemon, task_id)
    assert daemon.sim.prompts == []


def test_cancelling_a_turn_ends_its_command(daemon):
    task_id = daemon.submit(shell("exec sleep 100", ask=False))
    command = daemon.sim.wait("spawn")["child"]
    assert_cancelled(daemon, task_id)
    assert not is_alive(command)
    assert "cancel_requested" in daemon.types(task_id)


def test_cancelling_at_a_request_grants_nothing(daemon):
    task_id = daemon.submit(shell("true"), hang())
    request_id = daemon.request(task_id)
    assert_cancelled(daemon, task_id)
    reply = {"task_id": task_id, "request_id": request_id, "decision": "allow"}
    assert daemon.code("interaction_reply", **reply) == "TASK_STATE"
    assert daemon.sim.children == []


def test_a_result_that_was_saved_first_wins(daemon, gate):
    daemon.sim.configure(faults=before("session/close", wait_for(gate)))
    task_id = daemon.submit(report(summary="In time"))
    daemon.event(task_id, "report_ready")
    with daemon.connect() as connection:
        connection.send("task_cancel", {"task_id": task_id})
        assert daemon.status(task_id)["status"] == "running"
        gate.touch()
        assert connection.receive()["status"] == "completed"
    assert daemon.finish(task_id)["summary"] == "In time"


def test_a_slow_stop_is_not_confirmed_and_still_goes_on(daemon):
    daemon.reconfigure(profile={"close_timeout": 1_000})
    daemon.sim.configure(faults=silence("session/close"))
    task_id = daemon.begin(hang())
    with daemon.connect() as connection:
        connection.send("task_cancel", {"task_id": task_id})
        wait_until(lambda: "session/close" in daemon.sim.methods)
        daemon.jump(1_100)
        with pytest.raises(Refusal, match=r"CANCEL_FAILED.*not confirmed"):
            connection.receive()
    assert daemon.finish(task_id)["status"] == "cancelled"
    assert not is_alive(daemon.sim.starts[0]["pid"])


@pytest.mark.parametrize("step", [report(), report(needs_master_decision=True), fail("No"), None])
def test_a_task_that_has_ended_cannot_be_cancelled(daemon, step):
    task_id = daemon.submit(step or hang())
    status = daemon.wait(task_id) if step else daemon.cancel(task_id)
    assert daemon.code("task_cancel", task_id=task_id) == "TASK_STATE"
    assert daemon.code("task_cancel", task_id=task_id, force=True) == "TASK_STATE"
    assert daemon.wait(task_id) == status


@pytest.mark.parametrize(
    ("fields", "limit", "warning"),
    [
        ({}, 3_600, 300),
        ({"timeout_ms": 400_000, "host": {"timeout_ms": 60_000}}, 400, 200),
        ({"host": {"timeout_ms": 602_000}}, 602, 300),
    ],
)
def test_an_attempt_is_warned_and_then_timed_out(daemon, fields, limit, warning):
    slack = 30  # for the real time that passes too
    task_id = daemon.begin(hang(), **fields)
    daemon.jump(limit - warning - slack)
    daemon.settle()
    assert "timeout_warning" not in daemon.types(task_id)
    daemon.jump(slack)
    details = daemon.details(task_id, "timeout_warning")
    assert details == {"timeout_ms": limit * 1000, "remaining_ms": warning * 1000}
    daemon.jump(warning - slack)
    daemon.settle()
    assert daemon.status(task_id)["observation"]["result"] == "absent"
    daemon.jump(slack)
    result = daemon.finish(task_id)
    assert (result["status"], result["error_code"]) == ("failed", "timeout")
    assert not is_alive(daemon.sim.starts[0]["pid"])


def test_the_limit_counts_neither_the_queue_nor_earlier_attempts(daemon, gate):
    daemon.call("daemon_pause")
    task_id = daemon.submit(hang(), timeout_ms=100_000)
    daemon.jump(1_000)
    daemon.call("daemon_resume")
    daemon.event(task_id, "turn_started", 2)
    daemon.jump(100)
    assert daemon.finish(task_id)["error_code"] == "timeout"
    daemon.proceed(task_id, wait_for(gate))
    daemon.event(task_id, "turn_started", 4)
    daemon.jump(50)
    gate.touch()
    assert daemon.finish(task_id)["status"] == "completed"


def test_the_limit_covers_start_up(daemon):
    daemon.reconfigure(profile={"bootstrap_timeout": 1_000})
    daemon.sim.configure(faults=silence("session/subscribe"))
    task_id = daemon.submit(timeout_ms=60_000)
    wait_until(lambda: "session/subscribe" in daemon.sim.methods)
    daemon.jump(60)
    assert daemon.finish(task_id)["error_code"] == "timeout"
