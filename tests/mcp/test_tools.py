"""Every tool, through real stdio and a real daemon."""

import json
from pathlib import Path

from tests.support.simulator import hang, question, report, script, text, wait_for, write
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


def test_a_wait_blocks_no_other_call_and_may_be_cancelled(site, host):
    gate = site.root / "wait-gate"
    task_id = host.call("zcode_task", **site.task(wait_for(gate)))["task_id"]
    abandoned, kept = (host.begin("zcode_wait", task_ids=[task_id]) for _ in range(2))
    assert host.call("zcode_wait", task_ids=[task_id], wait_ms=1)["timed_out"]
    host.notify("notifications/cancelled", {"requestId": abandoned})
    gate.touch()
    assert host.receive(kept)["result"]["structuredContent"]["tasks"][0]["status"] == "completed"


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

    assert probe() == (False, 0)
    assert probe(_meta={"progressToken": 0}) == (True, 3)
    sent = [notification["params"] for notification in tuned_host.notifications]
    assert [(each["progressToken"], each["progress"], each["total"]) for each in sent] == [
        (0, step, 3) for step in (1, 2, 3)
    ]
