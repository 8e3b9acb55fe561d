import json
import os
import select
import signal
import time
from pathlib import Path

import pytest

from tests.support import simulator as s

PERMISSION = "interaction/requestPermission"
USER_INPUT = "interaction/requestUserInput"
STOP = {"commandId": "c1", "clientId": "test", "type": "stop", "payload": {}, "issuedAt": 1}


def summary(ending):
    return json.loads(ending["response"])["summary"]


@pytest.mark.parametrize("generation", ["new", "old"])
def test_a_prompt_without_a_script_gives_a_report(start, generation):
    host = start(generation=generation)
    host.open()
    host.call("session/send", content="Mail me@simple.example", inputId="in_1")
    ending = host.ending()
    assert (ending["resultType"], ending["inputId"]) == ("success", "in_1")
    assert json.loads(ending["response"])["needs_master_decision"] is False
    assert host.sim.model_requests == [("sim/m1", None)]
    assert host.sim.violations == []


def test_the_first_script_wins_over_later_ones_and_the_default(start, tmp_path):
    host = start(script=[s.report(summary="default")])
    host.open()
    inline = s.script(s.report(summary="inline"))
    filed = s.script_file(tmp_path / "steps.json", s.report(summary="filed"))
    for prompt, winner in (
        (f"{inline} {filed}", "inline"),
        (filed + inline, "filed"),
        ("Hi", "default"),
    ):
        host.call("session/send", content=prompt)
        assert summary(host.ending()) == winner


def test_a_faulty_script_fails_only_its_turn(start):
    host = start()
    for step in {"txet": "a"}, {"text": "a", "cuont": 2}, s.text(s.ref("nothing")):
        assert host.turn(step)["error"]["message"].startswith("Bad script")
    assert host.turn()["resultType"] == "success"


def test_a_flood_is_complete_and_numbered_without_gaps(start):
    host = start()
    host.turn(s.think("hm"), s.text("100% 好\ud83d", count=1000), s.end(response="raw"))
    deltas = [(each["kind"], each["delta"]) for each in host.payloads("model.streaming")]
    assert deltas == [("reasoning_delta", "hm")] + [("text_delta", "100% 好\ud83d")] * 1000
    live = [each["params"] for each in host.seen if each.get("method") == "session/event"]
    assert [event["seq"] for event in live] == list(range(1, len(live) + 1))
    assert host.call("session/events")["events"] == live


def test_a_paced_stream_is_never_early(start):
    host = start()
    began = time.monotonic()
    host.turn(s.text("x", count=6, every=0.02))
    assert time.monotonic() - began >= 0.1


def test_endings_can_have_any_shape(start):
    host = start()
    ending = host.turn(s.end(resultType=None, response="prose", usage={"totalTokens": 7}))
    assert "resultType" not in ending
    assert (ending["response"], ending["usage"]["totalTokens"]) == ("prose", 7)
    assert host.turn(s.fail("quota exceeded"))["error"] == "quota exceeded"
    host.turn({"end": {}, "linger": 60})
    assert host.send()["code"] == -32010


@pytest.mark.parametrize(
    ("mode", "asked", "made"),
    [
        ("plan", [], []),
        ("build", ["Write", "Bash"], []),
        ("edit", ["Bash"], ["a.txt"]),
        ("yolo", [], ["a.txt", "b.txt"]),
    ],
)
def test_the_mode_decides_what_asks_and_a_denial_holds(start, tmp_path, mode, asked, made):
    host = start()
    host.replies[PERMISSION] = {"decision": "deny"}
    host.open(mode=mode)
    ending = host.turn(s.write("a.txt"), s.shell("touch b.txt"), s.tool("Read"))
    assert [each["toolName"] for each in host.payloads("permission.requested")] == asked
    assert sorted(path.name for path in tmp_path.glob("*.txt")) == made
    assert len(json.loads(ending["response"])["issues"]) == 2 - len(made)


def test_a_permission_is_reannounced_until_any_of_its_ids_is_answered(start, tmp_path):
    host = start(reannounce=0.01)
    host.send(s.write("src/a.txt", content="好"))
    first, second = host.next(PERMISSION), host.next(PERMISSION)
    assert first["id"] != second["id"]
    assert first["params"] == second["params"]
    assert host.call("session/read")["runtime"]["pendingRequestIds"] == [
        first["params"]["requestId"]
    ]
    host.write({"id": first["id"], "result": {"decision": "allow"}})
    host.write({"id": second["id"], "result": {"decision": "deny"}})
    assert json.loads(host.ending()["response"])["files_changed"] == ["src/a.txt"]
    assert (tmp_path / "src/a.txt").read_text() == "好"
    assert host.sim.answers(PERMISSION) == [{"decision": "allow"}]


def test_a_malformed_approval_grants_nothing(start, tmp_path):
    host = start()
    host.replies[PERMISSION] = {"decision": "allow", "reason": None}
    host.turn(s.write("a.txt"))
    assert not (tmp_path / "a.txt").exists()
    assert host.sim.violations == [f"{PERMISSION}: result.reason is invalid"]


@pytest.mark.parametrize(("content", "approved"), [({"answer": "approve"}, True), ({}, False)])
def test_only_an_explicit_approval_ends_plan_mode(start, tmp_path, content, approved):
    host = start()
    host.replies[PERMISSION] = {"decision": "allow"}
    host.replies[USER_INPUT] = {"action": "accept", "content": content}
    host.open(mode="plan")
    host.turn(s.plan("Write a"), s.write("a.txt"))
    assert (tmp_path / "a.txt").exists() == approved


@pytest.mark.parametrize(
    ("reply", "goes_on"),
    [
        ({"action": "decline", "reason": "No"}, False),
        ({"action": "accept"}, False),
        ({"action": "accept", "content": {"answer": "Not so"}}, True),
    ],
)
def test_a_refused_plan_ends_the_turn_unless_it_has_feedback(start, reply, goes_on):
    host = start()
    host.replies[USER_INPUT] = reply
    host.open(mode="plan")
    ended = host.turn(s.plan("Write a"))
    assert (ended["resultType"], bool(ended["response"])) == ("success", goes_on)


def test_later_steps_can_use_results(start):
    host = start()
    host.replies[USER_INPUT] = {"action": "accept", "content": {"answers": {"Which?": "B"}}}
    host.replies["interaction/browserList"] = {"browsers": [{"id": "cdp:1"}]}
    host.turn(
        s.question("Which?", options=["A", "B"], save="answer"),
        s.request("interaction/browserList", save="list"),
        s.shell("echo hi", ask=False, save="output"),
        s.mark(
            [s.ref("answer"), s.ref("list.browsers.0.id"), s.ref("output"), s.repeated("ab", 2)]
        ),
    )
    assert host.sim.marks == [["B", "cdp:1", "hi\n", "abab"]]


def test_withheld_and_forged_events_reach_replay(start):
    host = start()
    forged = s.event("turn.completed", envelope={"sessionId": "other", "turnId": None})
    host.send(s.withhold(), s.text("quiet"), forged, s.withhold(False), s.text("loud"), s.hang())
    live = host.event("model.streaming")
    quiet, foreign, loud = host.call("session/events", afterSeq=live["seq"] - 3)["events"]
    assert (quiet["payload"]["delta"], loud) == ("quiet", live)
    assert (foreign["sessionId"], "turnId" in foreign) == ("other", False)
    assert host.call("session/events", limit=1)["events"] == [live]


def test_raw_output_is_exact(start):
    steps = [s.frame(5000), s.stdout("\xff", count=3), s.stderr("é\n", count=2), s.crash(-9)]
    process = start(startup=steps).process
    out, err = process.communicate()
    frame, rest = out.split(b"\n")
    assert (len(frame), rest, err) == (5000, b"\xff\xff\xff", "é\né\n".encode())
    assert "method" in json.loads(frame)
    assert process.returncode == -9


def test_a_tool_is_detached_and_a_stop_ends_it(start):
    host = start()
    host.send(s.shell("exec sleep 100", ask=False))
    host.event("turn.started")
    pid = host.sim.wait("spawn")["child"]
    assert os.getsid(pid) == pid
    assert host.send()["code"] == host.call("session/compact")["code"] == -32010
    host.post("session/stop")
    ending = host.ending()
    assert (ending["resultType"], ending["response"]) == ("cancelled", "")
    assert not Path(f"/proc/{pid}").exists()


def test_old_builds_stop_only_on_the_v4_command(start):
    host = start(generation="old")
    host.send(s.hang())
    assert host.call("session/stop") == {}
    assert host.call("session/read")["session"]["status"] == "running"
    host.post("v4/command", **STOP)
    assert host.ending()["resultType"] == "cancelled"
    assert host.call("v4/command", **STOP)["status"] == "duplicate"


def test_a_stubborn_descendant_outlives_the_simulator(start, tmp_path):
    host = start()
    host.turn(s.stubborn(tmp_path / "pid"))
    pid = int((tmp_path / "pid").read_text())
    handle = os.pidfd_open(pid)
    try:
        assert host.sim.children == [pid]
        assert os.getsid(pid) not in (pid, os.getsid(host.process.pid))
        assert Path(f"/proc/{pid}/environ").read_bytes() == b""
        assert os.readlink(f"/proc/{pid}/fd/1") == os.readlink(f"/proc/{host.process.pid}/fd/1")
        signal.pidfd_send_signal(handle, signal.SIGTERM)
        host.process.stdin.close()
        assert host.process.wait() == 0
        assert select.select([handle], [], [], 0.05)[0] == []
    finally:
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)


def test_a_subagent_outlives_its_turn_and_starts_another(start, tmp_path):
    host = start()
    host.replies[PERMISSION] = {"decision": "allow"}
    work = [s.wait_for(tmp_path / "go"), s.write("a.txt")]
    host.turn(s.subagent(work, then=[s.report(summary="second")]))
    [job] = host.call("session/read")["projection"]["backgroundJobs"]
    assert (job["taskKind"], job["status"]) == ("subagent", "running")
    (tmp_path / "go").touch()
    assert host.next(PERMISSION)["params"]["origin"]["parentSessionId"] == host.session
    assert host.event("turn.started")["payload"]["inputSource"] == "background_task"
    assert summary(host.ending()) == "second"
    updates = [each for each in host.payloads("session.updated") if "taskId" in each]
    assert [each["status"] for each in updates] == ["running", "completed"]


def test_close_ends_a_background_shell(start):
    host = start()
    host.turn(s.shell("exec sleep 100", ask=False, background=True))
    [job] = host.call("session/read")["projection"]["backgroundJobs"]
    assert (job["taskKind"], [job["pid"]]) == ("bash", host.sim.children)
    handle = os.pidfd_open(job["pid"])
    assert host.call("session/close") == {"closed": True}
    assert select.select([handle], [], [], 30)[0] == [handle]
    os.close(handle)


def test_an_absorbed_subagent_starts_no_turn(start):
    host = start()
    ending = host.turn(s.subagent([s.tool("Read")], absorb=True))
    assert ending["backgroundSubagentResultConsumed"] is True
    assert summary(host.turn(s.report(summary="next"))) == "next"
    assert [each.get("inputSource") for each in host.payloads("turn.started")] == [None, None]


def test_requests_are_served_during_a_flood(start):
    host = start()
    host.send(s.text("x", count=10**9))
    host.event("model.streaming")
    assert host.call("session/read")["session"]["status"] == "running"
    host.post("session/stop")
    assert host.ending()["resultType"] == "cancelled"
