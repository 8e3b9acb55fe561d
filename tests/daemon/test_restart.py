"""What a new daemon makes of what the last one left."""

import signal

import pytest

from tests.support.processes import is_alive, wait_until
from tests.support.simulator import before, fail, hang, report, shell, stubborn, wait_for

both_ways = pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])


@both_ways
def test_queued_tasks_run_and_interrupted_ones_are_lost_not_repeated(daemon, how):
    model = {"provider_id": "sim", "model_id": "m2"}
    daemon.call("set_default_model", **model)
    done = daemon.run()
    workspace = daemon.workspace(f"restart-{how}")
    lost = daemon.submit(stubborn(), shell("true"), hang(), workspace=workspace)
    daemon.request(lost)
    session = daemon.status(lost)["zcode_session_id"]
    package = daemon.task(workspace=workspace, after=[done["task_id"]])
    receipt = daemon.call("task_submit", **package)

    daemon.restart(how)

    status = daemon.status(lost)
    assert (status["status"], status["error_code"]) == ("failed", "worker_lost")
    assert (status["worker_pid"], status["pending_requests"]) == (None, [])
    assert status["observation"]["cleanup"] == "verified"
    (descendant,) = daemon.sim.children
    assert not is_alive(descendant)
    assert daemon.call("task_submit", **package) == receipt
    assert daemon.finish(package["task_id"])["status"] == "completed"
    assert daemon.finish(done["task_id"]) == done
    assert daemon.call("default_model")["model"] == model
    assert len(daemon.sim.prompts) == 3

    daemon.proceed(lost)
    result = daemon.finish(lost)
    assert (result["status"], result["session_id"]) == ("completed", session)


@both_ways
def test_an_outcome_saved_before_clean_up_survives(daemon, gate, how):
    daemon.reconfigure(profile={"close_timeout": 60}, max_workers=2)
    daemon.sim.configure(faults=before("session/close", wait_for(gate)))
    good, bad = daemon.submit(report(summary="Saved")), daemon.submit(fail("Quota exceeded"))
    queued = daemon.submit()
    wait_until(lambda: daemon.sim.methods.count("session/close") == 2)
    observation = daemon.status(good)["observation"]
    assert (observation["result"], observation["cleanup"]) == ("checkpointed", "pending")
    assert daemon.code("task_result", task_id=good) == "TASK_NOT_FINISHED"

    daemon.process.send_signal(how)
    if how == signal.SIGTERM:
        wait_until(lambda: daemon.call("daemon_status")["state"] == "stopping")
        gate.touch()
    daemon.process.wait()
    daemon.restart()

    result = daemon.finish(good)
    assert (result["status"], result["summary"]) == ("completed", "Saved")
    assert (result["usage"]["total_tokens"], result["model"]["model_id"]) == (120, "m1")
    assert daemon.finish(bad)["error_code"] == "zcode_usage_exhausted"
    assert daemon.wait(queued)["waiting_on"].startswith("hold: ")
    recovered = [event["details"] for event in daemon.events(good, "outcome_recovered")]
    assert recovered == [{"status": "completed", "cleanup_verified": True}] * (
        how == signal.SIGKILL
    )
