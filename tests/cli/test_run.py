import json

import pytest

from tests.support import simulator as sim
from tests.support.processes import is_alive
from tests.support.simulator import script

GENERATIONS = pytest.mark.parametrize("profile", ["new", "old"])


@GENERATIONS
def test_on_a_terminal_it_asks_and_obeys(zs, profile):
    steps = script(
        sim.text("先看看。"),
        sim.shell("touch yes"),
        sim.shell("touch no"),
        sim.question("Which colour?", options=["red", "green"], save="colour"),
        sim.report(summary=sim.ref("colour"), files_changed=["yes"]),
    )
    terminal = zs.terminal("run", "--profile", profile, steps)
    terminal.expect("│ 先看看。")
    terminal.expect("touch yes")
    terminal.reply("[y/n]", "")
    terminal.reply("[y/n]", "y")
    terminal.expect("touch no")
    terminal.reply("[y/n]", "n")
    terminal.reply("Your answer", "2")
    terminal.expect(": completed")
    terminal.expect("green")
    assert terminal.finish() == 0
    assert (zs.project / "yes").exists()
    assert not (zs.project / "no").exists()
    assert "needs_master_decision" not in terminal.text


@GENERATIONS
def test_ctrl_c_leaves_the_task_running_and_says_so(zs, profile):
    task, pid_file = f"interrupted-{profile}", zs.project / "pid"
    steps = script(sim.stubborn(pid_file), sim.shell("touch late"))
    terminal = zs.terminal("run", "--id", task, "--profile", profile, steps)
    terminal.expect("[y/n]")
    terminal.type("\x03")
    assert terminal.finish() == 130
    assert "NOT cancelled" in terminal.text
    assert f"zsupervisor cancel {task}" in terminal.text
    assert zs.call("task_status", task_id=task)["pending_requests"]

    again = zs.terminal("wait", "--follow", task)
    again.expect("[y/n]")
    assert "No process of it is left" in zs("cancel", task).out
    assert not is_alive(int(pid_file.read_text()))
    assert again.finish() == 4
    assert not (zs.project / "late").exists()


def test_what_was_typed_ahead_approves_nothing(zs):
    go = zs.home / "typed"
    terminal = zs.terminal("run", script(sim.wait_for(go), sim.shell("touch sneaked")))
    terminal.type("y\n")
    terminal.expect("y\n")
    go.touch()
    terminal.reply("[y/n]", "n")
    assert terminal.finish() == 0
    assert not (zs.project / "sneaked").exists()


def test_without_a_terminal_a_request_is_exit_5(zs):
    done = zs("run", "--id", "alone", "--json", script(sim.shell("touch made")), code=5)
    [request] = json.loads(done.out)["pending_requests"]
    assert f"zsupervisor approve alone {request}" in done.err
    zs("approve", "alone", request)
    assert "alone: completed" in zs("wait", "alone").out
    assert (zs.project / "made").exists()


def test_stay_waits_for_a_reply_from_elsewhere(zs):
    terminal = zs.terminal("run", "--id", "stays", "--stay", script(sim.shell("true")))
    terminal.expect("[y/n]")
    terminal.type("\x04")
    terminal.expect("zsupervisor deny stays")
    zs("deny", "stays", "--reason", "not today")
    assert terminal.finish() == 0
    assert zs.sims["new"].answers()[-1] == {"decision": "deny", "reason": "not today"}


def test_exit_codes_and_continuing(zs):
    undecided = script(sim.report(needs_master_decision=True, issues=["A or B?"]))
    done = zs("run", "--id", "twice", undecided, code=3)
    assert "A or B?" in done.out
    zs("wait", "twice", code=3)
    failure = script(sim.fail({"message": "boom"}))
    assert "zsupervisor logs twice" in zs("continue", "-f", "twice", failure, code=1).out
    zs("wait", "twice", code=1)
    assert "boom" in zs("logs", "twice").out
    assert zs.json("result", "twice", "--attempt", 1)["status"] == "waiting_for_master"


def test_the_same_id_runs_once(zs):
    words = ("run", "--id", "once", "--json", "Do it")
    first = zs(*words)
    prompts = len(zs.sims["new"].prompts)
    second = zs(*words)
    assert second.out == first.out
    assert "submitted before" in second.err
    assert "submitted before" not in first.err
    assert len(zs.sims["new"].prompts) == prompts
    assert "TASK_ID_CONFLICT" in zs.refused("run", "--id", "once", "Do something else")


def test_a_contradiction_comes_first_and_last(zs):
    lies = script(
        sim.write("secret.txt", content="x"),
        sim.report(files_changed=["a.py"], tests=[{"command": "false", "status": "passed"}]),
    )
    flags = ("--profile", "checked", "--mode", "edit", "--test", "false")
    lines = zs("run", "--id", "liar", *flags, "--forbid-path", "secret.txt", lies).out.splitlines()
    assert "CONTRADICTED" in lines[0]
    assert lines[-9:] == [
        "!! CONTRADICTED by what the daemon saw",
        "!! Changed, though the task's paths do not allow it:",
        "!!   secret.txt",
        "!! Changed, but not in the agent's report:",
        "!!   secret.txt",
        "!! Reported as changed, but not changed:",
        "!!   a.py",
        "!! Reported as passed, but did not pass when the daemon ran it:",
        "!!   false (exit 1)",
    ]
    assert "CONTRADICTED" in zs("result", "liar", "--json").err
    assert "CONTRADICTED" in zs("wait", "liar").out
    assert "false (exit 1)" in zs("feedback", "liar", "--full").out


def test_a_hold_is_exit_5_until_resumed(zs):
    go = zs.home / "spent"
    spent = script(sim.wait_for(go), sim.fail({"message": "quota exceeded"}))
    zs("submit", "--id", "spender", "--profile", "spare", spent)
    zs("submit", "--id", "held", "--profile", "spare", "Later")
    zs("wait", "held", "--timeout", "0", code=124)
    go.touch()
    assert "resume" in zs("wait", "held", code=5).out
    assert "resume" in zs("wait", "--follow", "held", code=5).err
    assert "zsupervisor resume --profile spare" in zs("status").out
    zs("resume", "--profile", "spare")
    zs("wait", "held")
    zs("wait", "held", "spender", code=1)


def test_events_follow_to_the_end(zs):
    go = zs.home / "followed"
    zs("submit", "--id", "followed", script(sim.text("early"), sim.wait_for(go)))
    terminal = zs.terminal("events", "-f", "followed")
    terminal.expect("model_output: early")
    go.touch()
    terminal.expect("task_finished")
    assert terminal.finish() == 0
    events = map(json.loads, zs("events", "followed", "--json", "--after", 2).out.splitlines())
    seqs = [event["seq"] for event in events]
    assert seqs == list(range(3, seqs[-1] + 1))


def test_an_attempt_out_of_time_is_exit_124(daemon):
    task_id = daemon.submit(sim.hang(), timeout_ms=60_000)
    daemon.sim.wait("prompt")
    daemon.jump(61)
    assert daemon.cli("wait", "--follow", task_id).returncode == 124
    assert daemon.cli("wait", task_id).returncode == 1
