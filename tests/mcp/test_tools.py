"""Every tool, through real stdio and a real daemon."""

import json
import time
from pathlib import Path

from tests.support.simulator import hang, question, report, script, text, tool, wait_for, write
from zsupervisor.contract.operations import WAIT
from zsupervisor.contract.task import HostOptions


def test_a_task_from_submission_to_its_second_result(site, host):
    task = site.task(text("写 it"), write("a.txt", content="hi"), report(summary="Wrote a.txt"))
    task_id = task["task_id"]
    receipt = host.call("zcode_task", **task)
    assert host.call("zcode_task", **dict(reversed(task.items()))) == receipt
    assert host.refusal("zcode_task", **task, context="x").startswith("TASK_ID_CONFLICT")

    [request_id] = host.wait(task_id)["pending_requests"]
    assert host.details(task_id, "interaction_requested")["request_id"] == request_id
    status = host.call("zcode_status", task_id=task_id)
    assert status["observation"]["activity"]["code"] == "waiting_for_permission"
    assert host.refusal("zcode_result", task_id=task_id).startswith("TASK_NOT_FINISHED")
    assert not Path(task["workspace"], "a.txt").exists()

    request = {"task_id": task_id, "request_id": request_id}
    answered = host.call("zcode_interaction_reply", **request, decision="allow")
    assert answered == request | {"state": "answered"}
    assert host.wait(task_id)["status"] == "completed"
    assert host.call("zcode_result", task_id=task_id)["files_changed"] == ["a.txt"]
    assert Path(task["workspace"], "a.txt").read_text() == "hi"
    page = host.call("zcode_events", task_id=task_id, view="summary")
    assert any(event["summary"].startswith("写 it") for event in page["events"])

    failed, card, snapshot = host.raw("zcode_feedback", task_id=task_id)
    assert not failed
    assert card.startswith(f"▣ ZCode · {task_id} · COMPLETED")
    assert "Wrote a.txt" in card
    assert (snapshot["phase"], snapshot["result"]["summary"]) == (None, "Wrote a.txt")

    again = {"task_id": task_id, "feedback": script(report(summary="Again")), "operation_id": "1"}
    assert host.call("zcode_continue", **again) == host.call("zcode_continue", **again)
    host.wait(task_id)
    result = host.call("zcode_result", task_id=task_id)
    assert (result["attempt"], result["summary"]) == (2, "Again")
    [newest] = host.call("zcode_list", limit=1, since=receipt["created_at"])["tasks"]
    assert (newest["task_id"], newest["summary"]) == (task_id, "Again")


def test_answering_a_question_and_cancelling(site, host):
    task = site.task(question("Tabs or spaces?"), hang())
    task_id = host.call("zcode_task", **task)["task_id"]
    [request_id] = host.wait(task_id)["pending_requests"]
    reply = {"task_id": task_id, "request_id": request_id, "decision": "accept"}
    assert host.refusal("zcode_interaction_reply", **reply).startswith("TASK_INVALID")
    host.call("zcode_interaction_reply", **reply, answers={"Tabs or spaces?": "Tabs"})

    status = host.call("zcode_cancel", task_id=task_id)
    assert status["status"] == "cancelled"
    assert "observation" not in status
    assert host.call("zcode_result", task_id=task_id)["status"] == "cancelled"
    assert host.refusal("zcode_cancel", task_id=task_id).startswith("TASK_STATE")


def test_a_deeply_nested_request_leaves_the_events_readable(site, host):
    given = json.loads("[" * 300 + "]" * 300)
    task_id = site.submit(tool("Odd", input=given, ask=True))
    site.request(task_id)
    file = host.details(task_id, "interaction_requested")["full_request"]["file"]
    assert json.loads(Path(file).read_text())["params"]["input"] == given
    site.cancel(task_id)


def test_a_wait_blocks_no_other_call_and_may_be_cancelled(site, host):
    gate = site.root / "wait-gate"
    task_id = host.call("zcode_task", **site.task(wait_for(gate)))["task_id"]
    abandoned, kept = (host.begin("zcode_wait", task_ids=[task_id]) for _ in range(2))
    assert host.call("zcode_wait", task_ids=[task_id], wait_ms=1)["timed_out"]
    host.notify("notifications/cancelled", {"requestId": abandoned})
    gate.touch()
    assert host.receive(kept)["result"]["structuredContent"]["tasks"][0]["status"] == "completed"


def test_a_chain_of_tasks_needs_one_wait_and_is_listed_by_pages(site, host):
    first = site.task(report(summary="Which?", needs_master_decision=True))
    second = site.task(report(summary="Second"), after=[first["task_id"]])
    ids = [first["task_id"], second["task_id"]]
    since = host.call("zcode_task", **first)["created_at"]
    host.call("zcode_task", **second)
    asking, queued = host.call("zcode_wait", task_ids=ids, wait_ms=50_000)["tasks"]
    assert (asking["status"], queued["status"]) == ("waiting_for_master", "queued")
    assert queued["waiting_on"].startswith(f"dependency: {ids[0]}")
    [listed] = host.call("zcode_list", since=since, status="queued")["tasks"]
    assert (listed["task_id"], listed["workspace"]) == (ids[1], second["workspace"])

    host.call("zcode_continue", task_id=ids[0], feedback=script(report(summary="First")))
    waited = host.call("zcode_wait", task_ids=ids, until="all", wait_ms=50_000)
    assert [task["status"] for task in waited["tasks"]] == ["completed"] * 2

    page = host.call("zcode_list", since=since, limit=1)
    rest = host.call("zcode_list", since=since, cursor=page["next_cursor"])
    assert [task["summary"] for task in page["tasks"] + rest["tasks"]] == ["Second", "First"]
    assert "next_cursor" not in rest


def test_a_wait_for_a_day_is_answered_long_before(site, host):
    undecided = site.run(report(needs_master_decision=True))["task_id"]
    task_id = site.submit(after=[undecided])
    call = host.begin("zcode_wait", task_ids=[task_id], wait_ms=86_400_000)
    for _ in range(500):  # nothing shows when the wait has reached the daemon
        host.call("zcode_status", task_id=task_id)
        if host.has_answered(call):
            break
        site.jump(50)
    assert host.has_answered(call)
    assert host.receive(call)["result"]["structuredContent"]["timed_out"]
    host.call("zcode_cancel", task_id=task_id)


def test_a_wait_ends_before_a_host_would_give_up():
    from zsupervisor.mcp.tools import Tool

    def wait_ms(**arguments):
        return Tool("wait", WAIT).parse({"task_ids": ["a"], **arguments}, HostOptions()).wait_ms

    assert wait_ms() == 25_000
    assert [wait_ms(wait_ms=n) for n in (49_999, 50_001, 3_600_000)] == [49_999, 50_000, 50_000]


def test_the_model_tools(site, host):
    catalog = host.call("zcode_model_catalog", workspace=str(site.root))
    assert [model["model_id"] for model in catalog["models"]] == ["m1", "m2", "m3", "m4"]
    refusal = host.refusal("zcode_model_catalog", workspace="relative")
    assert refusal.startswith("PROVIDER_CONFIG_INVALID")

    unset = {"configured": False, "model": None}
    stored = {"configured": True, "model": {"provider_id": "sim", "model_id": "m2"}}
    assert host.call("zcode_default_model") == unset
    assert host.call("zcode_set_default_model", provider_id=" sim ", model_id="m2") == stored
    assert host.call("zcode_default_model") == stored
    assert host.call("zcode_clear_default_model") == unset


def test_the_doctor(host):
    diagnosis = host.call("zcode_doctor")
    assert diagnosis["execution_mode"] == "build"
    assert any(check["status"] == "warning" for check in diagnosis["checks"])  # the yolo profile


def test_the_progress_probe(tuned_host):
    def probe(**meta):
        call = tuned_host.send("tools/call", {"name": "zcode_progress_probe", **meta})
        outcome = json.loads(tuned_host.receive(call)["result"]["content"][0]["text"])
        assert outcome["experiment"] == "mcp-progress-display"
        return outcome["progress_token_received"], outcome["notifications_sent"]

    tuned_host.violation("zcode_progress_probe", steps=1)
    assert probe() == (False, 0)
    began = time.monotonic()
    assert probe(_meta={"progressToken": 0}) == (True, 3)
    assert time.monotonic() - began >= 2  # they are a second apart
    sent = [notification["params"] for notification in tuned_host.notifications]
    assert [(each["progressToken"], each["progress"], each["total"]) for each in sent] == [
        (0, step, 3) for step in (1, 2, 3)
    ]
