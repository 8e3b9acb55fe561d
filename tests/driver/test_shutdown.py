import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

from tests.driver.rig import DRIVE
from tests.support.processes import is_alive, parent_of, running_in, wait_until
from tests.support.simulator import (
    Simulator,
    crash,
    frame,
    hang,
    mark,
    refuse,
    shell,
    silence,
    stderr,
    stubborn,
    text,
)

DETACHED = shell("exec sleep 600", background=True, ask=False, then=None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_the_session_once_and_sweeps(rig, number):
    driver = rig.with_settings().type(rig.prompt(DETACHED, hang()), "held")
    tool = rig.sim.wait("spawn")["child"]
    driver.ready().process.send_signal(number)
    driver.exits(128 + number).wait(f"[driver] signal {number} received: ")
    assert rig.sim.methods.count("session/close") == 1
    assert not is_alive(tool)
    driver.wait("[driver] dropped 1 queued input(s)")


def test_a_killed_driver_leaves_no_process_and_the_next_removes_its_folder(rig):
    killed = rig.with_profile().type(rig.prompt(DETACHED, hang()))
    tool, child = rig.sim.wait("spawn")["child"], rig.sim.starts[0]["pid"]
    pids = [tool, child, parent_of(child)]
    [abandoned] = rig.temporary.iterdir()
    assert not any(b"key-acme" in p.read_bytes() for p in abandoned.rglob("*") if p.is_file())
    rig.with_profile().eof().exits(0)
    assert list(rig.temporary.iterdir()) == [abandoned]

    killed.process.kill()
    killed.process.wait()
    wait_until(lambda: not any(map(is_alive, pids)))
    rig.with_profile().eof().exits(0)
    assert list(rig.temporary.iterdir()) == []


def test_quit_ends_a_child_that_answers_nothing_or_resists(rig):
    # Two at once, because each takes three seconds.
    mute = Simulator(rig.folder, "mute", accept_settings=True, faults=silence("session/send"))
    unanswered = rig.with_settings("--bin", mute.executable(rig.folder / "mute")).ready()
    unanswered.type("one", "two", "/quit")

    rig.configure(faults=silence("session/close"), ignore=["EOF", "SIGTERM"])
    driver = rig.with_settings("--close-timeout", 0).ready().type(rig.prompt(stubborn()))
    orphan = rig.sim.wait("spawn")["child"]
    driver.type("/quit").exits(70)
    assert "[driver] /quit: closing session" in driver.lines
    assert "[driver] close NOT confirmed within timeout" in driver.lines
    assert "[driver] bye" not in driver.lines
    assert "SIGTERM" in [record["cause"] for record in rig.sim.records("shutdown")]
    assert not is_alive(orphan)
    assert not is_alive(rig.sim.starts[0]["pid"])

    unanswered.exits(0).wait("[driver] send ✗ unconfirmed: ")
    unanswered.wait("[driver] dropped 1 queued input(s)")
    assert mute.prompts == ["one"]


@pytest.mark.parametrize(("quit", "code"), [(["/quit"], 70), ([], 0)])
def test_a_refused_close_fails_only_a_quit(rig, quit, code):
    rig.configure(faults=refuse("session/close", 7, "no"))
    driver = rig.with_settings().ready().type(*quit).eof().exits(code)
    assert "[driver] close ✗ 7: no" in driver.lines
    assert "[driver] close NOT confirmed within timeout" in driver.lines


@pytest.mark.parametrize(
    ("step", "line"),
    [
        (crash(-9), "[driver] app-server stdout closed (child exited)"),
        (frame(17 << 20), "[driver] note: The runtime sent a frame of"),
    ],
)
def test_losing_the_child_exits_66(rig, step, line):
    driver = rig.with_profile().ready().type(rig.prompt(DETACHED, text("last words"), step))
    driver.exits(66).wait(line)
    assert "[model] last words" in driver.lines
    assert "NOT confirmed" not in driver.output
    assert not is_alive(rig.sim.children[0])


def test_survivors_are_named(rig):
    # Nothing that a test may start can resist SIGKILL, so the verdict is made up.
    unkillable = """
import sys
from zsupervisor.driver import main
from zsupervisor.process.contained import Cleanup, Contained
terminate = Contained.terminate
async def doubt(self):
    await terminate(self)
    return Cleanup(False, "", (4711,))
Contained.terminate = doubt
sys.exit(main(sys.argv[1:]))
"""
    driver = rig.with_settings(command=[sys.executable, "-c", unkillable]).quits()
    assert driver.lines[-2] == "[driver] WARNING: child pid 4711 did not exit after SIGKILL"


def test_a_stalled_reader_stops_nothing_and_a_lost_one_ends_the_worker(rig):
    ours, theirs = os.pipe()
    driver = rig.with_settings(stdout=theirs)
    os.close(theirs)
    driver.type(rig.prompt(stderr("x" * 399 + "\n", count=11_000), mark("flooded")))
    rig.sim.wait("mark")
    driver.type("/stop", "/status")
    wait_until(lambda: "session/stop" in rig.sim.methods)
    with open(ours) as output:
        assert any(line.startswith("[driver] skipped ") for line in output)
    driver.type("/status").exits(141)
    assert rig.sim.methods[-1] == "session/close"


def test_in_a_tmux_pane_that_is_killed(rig):
    if not shutil.which("tmux"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("tmux is not installed")
    gate = rig.gate()
    rig.configure(startup=[{"wait_for": gate}])
    argv = [*DRIVE, "--config", str(rig.config), "--profile", "glm"]

    # A socket's path is short, and pytest's folders need not be.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:

        def tmux(*words, check=True):
            command = ["tmux", "-u", "-f", os.devnull, "-S", f"{folder}/tmux", *words]
            options = {"env": rig.environment | {"SHELL": "/bin/sh"}, "cwd": rig.folder}
            return subprocess.run(command, capture_output=True, check=check, **options).stdout

        def type(line):
            tmux("send-keys", "-l", line, ";", "send-keys", "Enter")

        def shows(words):
            wait_until(lambda: words in tmux("capture-pane", "-pJS-").decode())

        try:
            tmux("new-session", "-d", "-x200", "-c", str(rig.work), f"exec {shlex.join(argv)}")
            type(rig.prompt(DETACHED, text("Typed early.\n")))
            type("/status")
            shows('[status] {"state": "starting"')
            assert rig.sim.prompts == []
            gate.touch()
            shows("[driver] READY model=acme/m1 verified mode=build drained=1")
            shows("[model] Typed early.")
            shows("[session] ? (prompt_completed)")
            type("/status")
            shows("[driver] read ✓ status=idle model=acme/m1")
            type(rig.prompt(text("A second turn.\n"), hang()))
            shows("[model] A second turn.")

            child = rig.sim.starts[0]["pid"]
            pids = [*rig.sim.children, child, parent_of(child), parent_of(parent_of(child))]
            assert all(map(is_alive, pids))
            tmux("kill-pane")
            wait_until(lambda: not any(map(is_alive, pids)))
        finally:
            tmux("kill-server", check=False)
    assert running_in(rig.work) == list(rig.temporary.iterdir()) == []
    assert rig.sim.methods[-1] == "session/close"
