import signal

from tests.support import simulator as sim
from tests.support.processes import is_alive, running_in, wait_until


def test_drain_waits_for_what_runs_and_the_pause_survives_a_restart(daemon):
    running = daemon.submit(sim.wait_for(go := daemon.root / "go"))
    daemon.sim.wait("prompt")
    with daemon.connect() as drain:
        drain.send("daemon_pause", {"drain": True})
        wait_until(lambda: daemon.call("daemon_status")["state"] == "paused")
        queued = daemon.submit()
        go.touch()
        drained = drain.receive()
    assert drained["workers"] == []
    assert (drained["counts"]["completed"], drained["counts"]["queued"]) == (1, 1)
    assert daemon.status(running)["status"] == "completed"

    daemon.restart(signal.SIGKILL)
    assert daemon.status(queued)["waiting_on"].startswith("paused")
    assert daemon.call("daemon_resume", profile="sim")["state"] == "paused"
    assert "TASK_INVALID" in daemon.refusal("daemon_resume", profile="misspelt")
    assert len(daemon.sim.starts) == 1
    assert daemon.call("daemon_resume")["state"] == "running"
    assert daemon.finish(queued)["status"] == "completed"


def test_reload_and_sighup_take_a_good_config_and_refuse_a_bad_one(start_daemon):
    daemon = start_daemon(max_workers=1)
    first, second = daemon.submit(sim.hang()), daemon.submit()

    daemon.configure(max_workers=0)
    refusal = daemon.refusal("daemon_reload")
    assert refusal.startswith(f"CONFIG_INVALID: {daemon.config}: max_workers")
    daemon.config.write_text("max_workers = [")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "not valid TOML" in daemon.log)
    assert daemon.call("daemon_status")["max_workers"] == 1
    assert daemon.status(second)["status"] == "queued"

    daemon.configure(max_workers=2)
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.finish(second)["status"] == "completed"
    assert daemon.status(first)["status"] == "running"


def test_sigterm_ends_all_workers_at_once_and_their_tasks_can_be_continued(start_daemon):
    # No worker closes until `go` exists, so one after another they would never all be asked.
    daemon = start_daemon(max_workers=3, profile={"close_timeout": 600})
    go = daemon.root / "go"
    daemon.sim.configure(faults=sim.before("session/close", sim.mark(), sim.wait_for(go)))
    tasks = [daemon.submit(sim.stubborn(), sim.mark(), sim.hang()) for _ in range(3)]
    queued = daemon.submit()
    daemon.sim.wait("mark", 3)

    daemon.process.terminate()
    daemon.sim.wait("mark", 6)
    assert daemon.call("daemon_status")["state"] == "stopping"
    go.touch()
    assert daemon.process.wait(60) == 0
    assert len(daemon.sim.children) == 3
    assert not any(map(is_alive, daemon.sim.children))
    assert running_in(daemon.root / "work") == []
    assert len(daemon.sim.starts) == 3

    daemon.restart()
    assert daemon.finish(queued)["status"] == "completed"
    lost = [daemon.finish(task_id) for task_id in tasks]
    assert {result["error_code"] for result in lost} == {"worker_lost"}
    daemon.proceed(tasks[0])
    again = daemon.finish(tasks[0])
    assert (again["status"], again["session_id"]) == ("completed", lost[0]["session_id"])
