"""The server and the daemon each outlive the other."""

import signal
import socket
from pathlib import Path

from tests.support.processes import wait_until
from tests.support.simulator import mark, report, wait_for, write


def test_killing_the_server_loses_nothing_and_a_bare_environment_finds_the_daemon(own_site):
    first = own_site.host()
    pid = wait_until(own_site.daemon_pid)  # started before any call
    task = own_site.task(write("a.txt", content="kept"))
    receipt = first.call("zcode_task", **task)
    [request_id] = first.wait(task["task_id"])["pending_requests"]
    first.process.kill()
    first.process.wait()

    second = own_site.host(bare=True)
    assert second.call("zcode_task", **task) == receipt
    second.call(
        "zcode_interaction_reply", task_id=task["task_id"], request_id=request_id, decision="allow"
    )
    assert second.wait(task["task_id"])["status"] == "completed"
    assert Path(task["workspace"], "a.txt").read_text() == "kept"
    assert (own_site.daemon_pid(), len(own_site.sim.prompts)) == (pid, 1)

    own_site.stop_daemon(signal.SIGKILL)
    assert second.call("zcode_task", **task) == receipt  # from a new daemon, on the same state
    assert own_site.daemon_pid() not in (None, pid)

    second.process.send_signal(signal.SIGINT)
    assert (second.process.wait(), second.stderr) == (-signal.SIGINT, "")


def test_one_server_sees_the_daemon_fail_start_stop_and_start_again(own_site):
    own_site.config.write_text("max_workers = 0")
    host = own_site.host()
    task = own_site.task(mark("working"), wait_for(own_site.root / "gate"), report(summary="Done"))
    task_id = task["task_id"]
    refusal = host.refusal("zcode_doctor")
    assert refusal.startswith("DAEMON_UNREACHABLE: the daemon cannot be started")
    assert f"{own_site.config}: max_workers" in refusal

    own_site.add_profiles()
    assert host.call("zcode_list") == {"tasks": []}
    host.call("zcode_task", **task)
    own_site.sim.wait("mark")
    own_site.stop_daemon()
    assert "no daemon is listening" in host.refusal("zcode_status", task_id=task_id)
    assert own_site.daemon_pid() is None  # a query does not undo the user's `stop`

    (own_site.root / "gate").touch()
    host.call("zcode_continue", task_id=task_id, feedback="Go on")
    status = host.wait(task_id)
    assert (status["status"], status["attempt"]) == ("completed", 2)

    own_site.stop_daemon()
    assert calls_that_reach_a_dying_daemon(own_site, host, task_id) == 1

    host.process.stdin.close()
    assert host.process.wait() == 0
    assert "Traceback" not in host.stderr


def calls_that_reach_a_dying_daemon(site, host, task_id):
    """Stands in for a daemon that reads a continuation and dies before it answers."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(site.socket)
        listener.listen()
        call = host.begin("zcode_continue", task_id=task_id, feedback="Once")
        request = b""
        while not request:  # the first connection only checks that something listens
            with listener.accept()[0] as peer:
                request = peer.recv(65536)
        assert "may have taken effect" in host.receive(call)["result"]["content"][0]["text"]
        return request.count(b"task_continue")
