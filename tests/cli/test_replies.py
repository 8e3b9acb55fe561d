from tests.support import simulator as sim
from tests.support.simulator import script


def test_a_request_too_large_for_an_event_is_shown_whole(zs):
    command = "echo start " + "x" * 70_000 + "; touch end"
    request = zs.asking("huge", sim.script_file(zs.home / "huge.json", sim.shell(command)))
    terminal = zs.terminal("approve", "huge", request, env={"NO_COLOR": "1"})
    terminal.expect("scroll up")
    terminal.reply("[y/n]", "n")
    assert terminal.finish() == 1
    assert "echo start" in terminal.text
    assert command[11:] in terminal.text.replace("\n  ┊ ", "")
    zs.ended("huge")
    assert not (zs.project / "end").exists()


def test_padding_hides_no_part_of_a_command(zs):
    zs.asking("padded", script(sim.shell("ls" + " " * 2_000 + "; touch hidden")))
    assert "ls ; touch hidden" in zs("status").out
    assert "touch hidden" in zs("status", "padded").out
    zs("cancel", "padded")


def test_a_request_is_found_behind_many_events(zs):
    asked = {"toolCallId": "c", "toolName": "Bash", "input": {"command": "needle"}}
    steps = script(
        sim.request("interaction/requestPermission", params=asked, wait=False),
        sim.event("tool.updated", payload={"kind": "started", "toolCallId": "d"}, count=450),
        sim.text("all said"),
        sim.hang(),
    )
    zs.asking("chatty", steps)
    zs.terminal("events", "-f", "chatty").expect("all said")
    assert "needle" in zs("status", "chatty").out
    zs("cancel", "chatty")


def test_answering_with_flags(zs):
    asks = sim.question("Which?", options=["red", "green"], save="it")
    request = zs.asking("asked", script(asks, sim.report(summary=sim.ref("it"))))
    hint = f"zsupervisor answer asked {request} -a TEXT"
    for told in (zs.refused("approve", "asked"), zs("status").out, zs("status", "asked").out):
        assert hint in told
    assert "2) green" in zs("answer", "asked", code=64).err
    assert request in zs.refused("answer", "asked", "1:other", "-a", "red")
    zs("answer", "asked", "-a", "2")
    assert "green" in zs.ended("asked")["summary"]
    assert "not asking" in zs.refused("deny", "asked", code=1)


def test_a_plan_is_shown_and_approved(zs):
    steps = script(sim.plan("1. Look\n2. Leap"), sim.write("leapt", ask=False))
    zs.asking("planned", steps, "--mode", "plan")
    assert "│ 2. Leap" in zs("approve", "planned").out
    assert zs.ended("planned")["files_changed"] == ["leapt"]
