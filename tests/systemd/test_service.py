import json
import os
import signal
import sys

from tests.support import simulator as sim
from tests.support.processes import is_alive, parent_of, running_in, wait_until
from tests.support.systemd import SERVICE, SOCKET


def start_stubborn_task(service):
    """Returns its id, and the pids of its keeper, its app-server and what that left behind."""
    earlier = len(service.sim.marks)
    pid_file = service.root / f"stubborn-{earlier}"
    task_id = service.submit(sim.stubborn(pid_file), sim.mark(), sim.hang())
    worker = service.sim.wait("mark", earlier + 1)["pid"]
    return task_id, [parent_of(worker), worker, int(pid_file.read_text())]


def test_a_client_without_xdg_variables_activates_it_and_stop_stops_both_units(service):
    service.systemctl("stop", SERVICE)
    status = json.loads(service.cli("status", "--json", env=service.stripped))
    assert status["pid"] == service.pid

    task_id, pids = start_stubborn_task(service)
    service.cli("stop", env=service.stripped)
    assert not any(map(is_alive, [status["pid"], *pids]))
    assert service.show("ActiveState") == service.show("ActiveState", SOCKET) == "inactive"
    service.cli("status", env=service.stripped, code=69)

    service.cli("submit", "wake up", env=service.stripped)
    assert service.call("daemon_status")["pid"] == service.pid
    assert service.finish(task_id)["error_code"] == "worker_lost"
    service.proceed(task_id, sim.report(summary="Carried on"))
    assert service.finish(task_id)["summary"] == "Carried on"


def test_stop_does_not_wake_the_daemon_that_it_is_to_stop(service):
    service.systemctl("stop", SERVICE)
    assert service.cli("stop") == "No daemon was running.\n"
    assert service.show("ActiveState", SOCKET) == "inactive"


def test_sigkill_leaves_no_process_and_loses_no_task(login):
    login.configure(max_workers=1)
    login.cli("service", "install")
    task_id, pids = start_stubborn_task(login)
    queued = [login.submit(), login.submit()]
    os.kill(login.pid, signal.SIGKILL)

    login.until("NRestarts", "1")  # no client has asked for it
    assert login.finish(task_id)["error_code"] == "worker_lost"
    assert login.status(task_id)["observation"]["cleanup"] == "verified"
    assert not any(map(is_alive, pids))
    assert [login.finish(each)["status"] for each in queued] == ["completed"] * 2
    assert len(login.sim.prompts) == 3
    assert running_in(login.root / "work") == []

    _, (_, worker, _) = start_stubborn_task(login)
    assert login.cgroup_of(worker).name.startswith("worker-")
    assert login.cgroup_of(worker).parent.name == SERVICE


def test_each_worker_has_a_cgroup_and_nothing_else_of_systemds(service):
    (first, pids), (_, others) = start_stubborn_task(service), start_stubborn_task(service)
    keeper, worker, stubborn = map(service.cgroup_of, pids)
    assert keeper == service.cgroup_of(service.pid) == worker.parent / "supervisor"
    assert worker == stubborn != service.cgroup_of(others[1])
    assert (service.show("OOMPolicy"), service.show("KillMode")) == ("continue", "mixed")

    theirs = ("NOTIFY", "LISTEN", "WATCHDOG", "JOURNAL", "INVOCATION", "SYSTEMD", "MANAGER", "DBUS")
    ours = ("ZSUPERVISOR", "PYTHONFAULTHANDLER")
    assert [name for name in service.sim.starts[0]["env"] if name.startswith(theirs + ours)] == []
    given = {os.readlink(f"/proc/{service.pid}/fd/{number}") for number in (1, 2, 3)}
    assert all(name.startswith("socket:") for name in given)  # the journal and the listener
    for pid in pids[:2]:
        assert not given & {os.readlink(entry) for entry in os.scandir(f"/proc/{pid}/fd")}

    service.call("task_cancel", task_id=first)
    assert not worker.exists()
    assert all(map(is_alive, others))


def test_memory_max_is_enforced_or_an_error(login):
    login.configure(profile={"memory_max": "100M", "mode": "yolo"})
    login.override("MemorySwapMax=0")
    login.cli("service", "install")
    login.systemctl("restart", SERVICE)
    login.systemctl("reload", SERVICE)
    daemon = login.pid
    hog = f"{sys.executable} -c 'b\"x\" * (300 << 20)'; echo $? > exit"
    result = login.run(sim.shell(hog), workspace=(workspace := login.workspace("hog")))
    checks = {check["name"]: check["status"] for check in login.call("doctor")["checks"]}
    if "memory" in (login.cgroup / "cgroup.controllers").read_text().split():
        assert (workspace / "exit").read_text() == "137\n"
        assert "sim.memory_max" not in checks
    else:
        assert result["error_code"] == "spawn_failed"
        assert "memory_max" in result["summary"]
        assert login.sim.starts == []
        assert checks["sim.memory_max"] == "error"
    assert login.pid == daemon


def test_the_status_line_reload_and_the_journal(service):
    daemon = service.pid
    assert service.show("StatusText") == "0 running, 0 queued"
    service.configure(max_workers=1)
    service.systemctl("reload", SERVICE)
    asking, failing = service.submit(sim.shell("true")), service.submit(sim.fail("no"))
    service.until("StatusText", "1 running, 1 queued, 1 awaiting an answer")
    service.reply(asking, "allow")
    service.finish(failing)
    service.call("daemon_pause")
    service.until("StatusText", "0 running, 0 queued, paused")

    service.configure(max_wrokers=2)
    service.systemctl("reload", SERVICE, code=1)
    status = service.call("daemon_status")
    assert (status["pid"], status["max_workers"]) == (daemon, 1)
    wait_until(lambda: any(p == 3 and "max_wrokers" in text for p, text in service.journal))
    assert (6, f"task {asking} attempt 1 completed") in service.journal
    assert (4, f"task {failing} attempt 1 failed: zcode_nonzero_exit") in service.journal


def test_a_bad_config_is_explained_to_the_client_and_not_retried(service):
    service.systemctl("stop", SERVICE)
    service.configure(max_wrokers=2)
    assert "max_wrokers" in service.cli("status", code=64)
    service.until("ActiveState", "failed")  # with a restart ahead, it would be "activating"
    assert (service.show("ExecMainStatus"), service.show("NRestarts")) == ("64", "0")
    assert "max_wrokers" in service.show("StatusText")
    assert service.show("SubState", SOCKET) == "listening"
    checks = json.loads(service.cli("doctor", "--json", code=1))["checks"]
    assert [check["name"] for check in checks if check["status"] == "error"] == ["config", "daemon"]
    service.until("ActiveState", "failed")
    service.configure(max_workers=2)
    assert service.call("daemon_status")["max_workers"] == 2


def test_the_watchdog_is_fed_and_replaces_a_stuck_daemon(login):
    login.override("WatchdogSec=1.5\nRestartSec=0\nLimitCORE=0")
    login.cli("service", "install")
    meals = set()

    def was_fed_again():
        meals.add((pid := login.pid, login.show("WatchdogTimestampMonotonic")))
        return sum(each == pid for each, _ in meals) > 2 and pid

    stuck = wait_until(was_fed_again)
    os.kill(stuck, signal.SIGSTOP)
    wait_until(lambda: not is_alive(stuck))
    assert login.call("daemon_status")["pid"] == login.pid
    wait_until(lambda: "most recent call first" in login.log)


def test_a_long_check_of_the_database_is_not_cut_short(service):
    assert service.show("TimeoutStartUSec") == "infinity"


def test_a_slow_teardown_outlasts_the_units_stop_timeout(login):
    login.override("TimeoutStopSec=2")
    login.configure(profile={"kill_timeout": 2.5})
    login.cli("service", "install")
    _, pids = start_stubborn_task(login)
    login.systemctl("stop", SERVICE)
    assert login.show("Result") == "success"
    assert not any(map(is_alive, pids))
