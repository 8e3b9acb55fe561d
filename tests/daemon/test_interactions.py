"""Permissions, questions and plans: nothing is granted but by an answer or a standing rule."""

import hashlib
import json
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.processes import wait_until
from tests.support.simulator import (
    hang,
    mark,
    plan,
    question,
    repeated,
    request,
    shell,
    wait_for,
    write,
)
from zsupervisor.contract.errors import Refusal

PERMISSION, USER_INPUT = "interaction/requestPermission", "interaction/requestUserInput"
OPTIONS = [{"kind": "allow_once"}, {"kind": "deny"}]
MIB = 1024 * 1024


def ask(wait=True, **params):
    """A permission request that holds only what is given here."""
    usual = {"requestId": "r", "sessionId": None, "toolName": "Bash", "options": OPTIONS}
    return request(PERMISSION, params=usual | params, wait=wait)


def stringify(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def exported(daemon, task_id):
    (file,) = (daemon.state / "tasks" / task_id).rglob("*.json")
    return file


def decisions(daemon):
    return [answer["decision"] for answer in daemon.sim.answers(PERMISSION)]


def code(daemon, task_id, decision, request_id="1:r", **fields):
    ids = {"task_id": task_id, "request_id": request_id}
    return daemon.code("interaction_reply", **ids, decision=decision, **fields)


def test_a_request_is_published_exported_and_answered_once(daemon):
    params = {
        "toolCallId": "c1",
        "toolName": "Bash",
        "reason": "Why é",
        "input": {"z": '😀 "\u2028\x01', "a": [1.5, None]},
        "options": OPTIONS,
    }
    task_id = daemon.submit(ask(**params, requestHeaders={"a": "b"}), hang())
    assert daemon.request(task_id) == "1:r"
    names = {"request_id": "1:r", "method": PERMISSION}
    shown = {key: value for key, value in params.items() if key != "toolCallId"}
    assert daemon.details(task_id, "interaction_requested") == names | shown | {
        "tool_call_id": "c1"
    }

    file = exported(daemon, task_id)
    assert (file.stat().st_mode & 0o777, daemon.state.stat().st_mode & 0o777) == (0o600, 0o700)
    record = json.loads(file.read_bytes())
    assert record == names | {
        "params": params,
        "state": "pending",
        "created_at": record["created_at"],
        "params_bytes": len(stringify(params)),
        "params_sha256": hashlib.sha256(stringify(params)).hexdigest(),
    }

    answered = {"task_id": task_id, "request_id": "1:r", "state": "answered"}
    assert daemon.reply(task_id, "allow") == answered
    assert daemon.status(task_id)["pending_requests"] == []
    assert daemon.details(task_id, "interaction_reply_submitted") == names | {"decision": "allow"}
    assert daemon.details(task_id, "interaction_replied") == names
    record = json.loads(file.read_bytes())
    assert (record["state"], record["answer"]) == ("answered", {"decision": "allow"})
    assert record["answered_at"] >= record["created_at"]
    assert code(daemon, task_id, "deny") == code(daemon, task_id, "allow") == "TASK_STATE"
    assert wait_until(lambda: daemon.sim.answers(PERMISSION)) == [{"decision": "allow"}]


def test_a_reply_that_does_not_fit_leaves_the_request_waiting(daemon):
    task_id = daemon.submit(ask(options=[{"kind": "deny"}, {"kind": "disallow"}]))
    daemon.request(task_id)
    for decision in "allow", "accept", "decline", "yes":
        assert code(daemon, task_id, decision) == "TASK_INVALID"
    assert code(daemon, task_id, "deny", reason="x" * 2_001) == "TASK_INVALID"
    for request_id in "", "x" * 513:
        assert code(daemon, task_id, "deny", request_id) == "TASK_INVALID"
    for request_id in "r", "2:r", "x" * 512:
        assert code(daemon, task_id, "deny", request_id) == "TASK_NOT_FOUND"
    daemon.reply(task_id, "deny", reason="x" * 2_000)
    daemon.finish(task_id)
    assert daemon.sim.answers(PERMISSION) == [{"decision": "deny", "reason": "x" * 2_000}]


def test_only_the_current_attempts_ids_work(daemon):
    task_id = daemon.submit(ask())
    daemon.reply(task_id, "allow")
    daemon.finish(task_id)
    daemon.proceed(task_id, ask(), ask(requestId=None), ask(requestId="../" * 300))
    assert daemon.request(task_id) == "2:r"
    assert code(daemon, task_id, "allow", "1:r") == "TASK_NOT_FOUND"
    daemon.reply(task_id, "deny")
    assert daemon.reply(task_id, "deny")["request_id"].startswith("2:rpc-")
    daemon.reply(task_id, "deny")
    daemon.finish(task_id)
    assert decisions(daemon) == ["allow", "deny", "deny", "deny"]


def test_requests_wait_side_by_side_and_repeats_share_an_answer(daemon):
    daemon.sim.configure(reannounce=0.001)
    task_id = daemon.submit(ask(requestId="other", wait=False), ask(), ask(), hang())
    daemon.event(task_id, "interaction_requested", 2)
    assert sorted(daemon.status(task_id)["pending_requests"]) == ["1:other", "1:r"]
    assert code(daemon, task_id, "allow") is None
    wait_until(lambda: decisions(daemon) == ["allow", "allow"])
    assert daemon.status(task_id)["pending_requests"] == ["1:other"]
    assert daemon.types(task_id).count("interaction_requested") == 2


@pytest.mark.parametrize("change", [{"input": "other"}, {"requestId": "s", "sessionId": "sess_x"}])
def test_a_reused_id_or_another_session_is_declined(daemon, change):
    task_id = daemon.submit(ask(input="first"), ask(**change))
    daemon.reply(task_id, "allow")
    daemon.finish(task_id)
    assert decisions(daemon) == ["allow", "deny"]
    assert daemon.details(task_id, "interaction_request_conflict")["method"] == PERMISSION


def test_a_request_that_its_turn_left_behind_is_withdrawn(daemon, gate):
    task_id = daemon.submit(ask(wait=False), wait_for(gate))
    daemon.request(task_id)
    gate.touch()
    daemon.event(task_id, "task_finished")
    assert daemon.status(task_id)["pending_requests"] == []
    assert code(daemon, task_id, "allow") == "TASK_STATE"


def test_questions_are_answered_by_their_text_or_declined(daemon):
    nested = {"requestId": "n", "input": {"questions": [{"question": "Which?"}]}}
    task_id = daemon.submit(request(USER_INPUT, params=nested), question("Why?"))
    daemon.request(task_id)
    assert daemon.details(task_id, "interaction_requested")["questions"] == [{"question": "Which?"}]
    for fields in {}, {"answers": {"Which": "This"}}, {"answers": {"Which?": 1}}:
        assert code(daemon, task_id, "accept", "1:n", **fields) == "TASK_INVALID"
    assert code(daemon, task_id, "allow", "1:n") == "TASK_INVALID"
    daemon.reply(task_id, "accept", answers={"Which?": "This"})
    daemon.reply(task_id, "decline")
    daemon.finish(task_id)
    assert daemon.sim.answers(USER_INPUT) == [
        {"action": "accept", "content": {"answers": {"Which?": "This"}}},
        {"action": "decline"},
    ]


def test_plan_mode_denies_every_permission_until_a_plan_is_approved(daemon):
    daemon.reconfigure(profile={"mode": "plan", "approve": [{"tool": "Bash", "commands": [":"]}]})
    allowed = shell(":", ask=True)
    task_id = daemon.submit(
        *(allowed, question("Why?"), allowed, plan("First"), allowed, plan("Second"), allowed)
    )
    daemon.reply(task_id, "accept", answers={"Why?": "Because"})
    daemon.reply(task_id, "decline")
    daemon.reply(task_id, "accept")
    daemon.finish(task_id)
    assert decisions(daemon) == ["deny", "deny", "deny", "allow"]
    assert daemon.sim.answers(USER_INPUT)[-1] == {
        "action": "accept",
        "content": {"answer": "approve"},
    }
    assert daemon.types(task_id).count("plan_mode_denied") == 3


def test_a_request_of_1_mib_is_previewed_and_a_larger_one_declined(daemon):
    room = MIB - len(stringify({"toolName": "Bash", "input": "", "options": OPTIONS}))
    task_id = daemon.submit(
        ask(requestId="big", input=repeated("x", room + 1)), ask(input=repeated("x", room))
    )
    assert daemon.request(task_id) == "1:r"
    assert daemon.details(task_id, "interaction_request_oversized") == {
        "error_code": "interaction_params_over_limit",
        "request_id": "1:big",
        "method": PERMISSION,
        "actual_bytes": MIB + 1,
        "limit_bytes": MIB,
    }
    assert "split" in daemon.sim.answers(PERMISSION)[0]["reason"]
    full = daemon.details(task_id, "interaction_requested")["full_request"]
    params = stringify(json.loads(Path(full["file"]).read_bytes())["params"])
    assert (full["bytes"], full["sha256"]) == (MIB, hashlib.sha256(params).hexdigest())
    daemon.reply(task_id, "allow")
    daemon.finish(task_id)
    assert decisions(daemon) == ["deny", "allow"]


def replace(file, **changes):
    """As an editor would: another layout, in a new file that takes the old one's name."""
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(json.loads(file.read_bytes()) | changes, indent=2))
    draft.replace(file)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (Path.unlink, "missing"),
        (lambda file: file.write_text('{"request_id":'), "unreadable"),
        (lambda file: replace(file, params={"toolName": "Read"}), "mismatch"),
        (lambda file: replace(file, state="answered", answer={"decision": "allow"}), "mismatch"),
    ],
)
def test_a_damaged_record_is_declined_instead_of_hanging(daemon, damage, fault):
    task_id = daemon.submit(ask(), hang())
    daemon.request(task_id)
    replace(exported(daemon, task_id))  # which is no damage, but must not end the watch
    damage(exported(daemon, task_id))
    assert daemon.details(task_id, "interaction_request_undeliverable") == {
        "error_code": f"interaction_record_{fault}",
        "request_id": "1:r",
        "method": PERMISSION,
    }
    assert code(daemon, task_id, "allow") == "TASK_STATE"
    assert wait_until(lambda: decisions(daemon)) == ["deny"]


def test_granting_checks_the_record_again(daemon):
    task_id = daemon.submit(ask(input="aaaa"))
    daemon.request(task_id)
    file = exported(daemon, task_id)
    assert code(daemon, task_id, "accept") == "TASK_INVALID"  # by now the file has been read
    with file.open("r+b", buffering=0) as unclosed:  # so that the change is not announced
        unclosed.write(file.read_bytes().replace(b"aaaa", b"bbbb"))
        assert code(daemon, task_id, "allow") == "TASK_STATE"
    daemon.event(task_id, "task_finished")
    assert decisions(daemon) == ["deny"]


def test_a_request_that_cannot_be_exported_is_declined(daemon, gate):
    task_id = daemon.begin(wait_for(gate), ask())
    (daemon.state / "tasks" / task_id / "1/requests").touch()
    gate.touch()
    daemon.finish(task_id)
    details = daemon.details(task_id, "interaction_request_undeliverable")
    assert (details["error_code"], decisions(daemon)) == ("interaction_persist_failed", ["deny"])


def test_an_answer_that_is_stored_too_late_is_reported(daemon, gate):
    task_id = daemon.submit(ask(wait=False), wait_for(gate))
    reply = {"task_id": task_id, "request_id": daemon.request(task_id), "decision": "deny"}
    with daemon.connect() as slow, closing(sqlite3.connect(daemon.state / "state.sqlite")) as db:
        db.execute("BEGIN IMMEDIATE")
        slow.send("interaction_reply", reply)
        wait_until(lambda: not daemon.call("daemon_status")["requests"])
        daemon.process.terminate()
        wait_until(lambda: daemon.call("daemon_status")["state"] == "stopping")
        db.rollback()
        with pytest.raises(Refusal, match="TASK_STATE"):
            slow.receive()
    daemon.restart()
    assert daemon.details(task_id, "interaction_reply_failed")["request_id"] == "1:r"


def test_standing_rules_answer_what_they_cover_and_each_use_is_an_event(daemon):
    rules = [{"tool": "Bash", "commands": ["echo *"]}, {"tool": "Write", "paths": ["src/**"]}]
    daemon.reconfigure(profile={"approve": rules})
    uncovered = [
        shell("echo a; echo b"),
        write("src/../b"),
        shell("echo a", ask={"options": [{"kind": "deny"}]}),
    ]
    workspace = daemon.workspace("standing")
    task_id = daemon.submit(shell("echo a"), write("src/a"), *uncovered, workspace=workspace)
    for _ in uncovered:
        daemon.reply(task_id, "deny")
    assert daemon.finish(task_id)["files_changed"] == ["src/a"]
    used = daemon.events(task_id, "standing_approval_used")
    assert [event["details"]["rule"] for event in used] == rules
    assert used[0]["summary"] == "Bash: echo a"


def test_no_rule_covers_the_daemons_own_files(daemon):
    (daemon.root / "keys").touch()
    daemon.reconfigure(
        profile={"approve": [{"tool": "Write", "paths": ["**"]}], "env_file": "keys"}
    )
    ours = write("config.toml"), write("state/new"), write("keys")
    task_id = daemon.submit(write("plain"), *ours, workspace=daemon.root)
    for _ in ours:
        daemon.reply(task_id, "deny")
    assert daemon.finish(task_id)["files_changed"] == ["plain"]


def test_approval_timeout_denies_what_nobody_answered(daemon):
    daemon.reconfigure(profile={"approval_timeout": 600})
    task_id = daemon.submit(ask(), mark("went on"))
    daemon.request(task_id)
    daemon.jump(570)
    daemon.settle()
    assert daemon.status(task_id)["pending_requests"] == ["1:r"]
    daemon.jump(30)
    daemon.event(task_id, "approval_timed_out")
    daemon.event(task_id, "task_finished")
    assert (decisions(daemon), daemon.sim.marks) == (["deny"], ["went on"])


INSIDER = """
import json, sys
from zsupervisor.contract.errors import Refusal
from zsupervisor.control.connection import Connection
with Connection(sys.argv[1]) as connection:
    for method, params in json.load(open("calls")).items():
        try:
            connection.call(method, params)
        except Refusal as refusal:
            print(method, refusal.code)
"""


def test_a_process_inside_a_worker_may_read_but_change_nothing(daemon, tmp_path):
    me, done = {"task_id": "insider"}, daemon.run()["task_id"]
    reads = {"task_status": me, "task_events": me, "daemon_status": {}}
    changes = {
        "interaction_reply": me | {"request_id": "1:r", "decision": "allow"},
        "task_submit": daemon.task(),
        "task_continue": {"task_id": done, "feedback": "More"},
        "task_cancel": me,
        "set_default_model": {"provider_id": "sim", "model_id": "m2"},
        "clear_default_model": {},
        **{name: {} for name in ("daemon_pause", "daemon_resume", "daemon_reload", "prune")},
    }
    (tmp_path / "calls").write_text(json.dumps(reads | changes))
    command = shlex.join([sys.executable, "-c", INSIDER, daemon.socket]) + " > said"
    steps = ask(wait=False), shell(command, ask=False), mark(), hang()
    daemon.submit(*steps, workspace=tmp_path, **me)
    daemon.sim.wait("mark")
    assert (tmp_path / "said").read_text().splitlines() == [f"{m} FORBIDDEN" for m in changes]
    assert (daemon.request("insider"), decisions(daemon)) == ("1:r", [])
