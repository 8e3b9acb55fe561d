"""Looking at tasks: observation, the feedback snapshot, one wait for many, and the list."""

import select

import pytest

from tests.support.processes import wait_until
from tests.support.simulator import (
    fail,
    hang,
    plan,
    question,
    report,
    shell,
    silence,
    text,
    tool,
    wait_for,
)


def activity(daemon, task_id):
    observation = daemon.status(task_id)["observation"]
    assert observation["stalled"] == (observation["activity"]["code"] == "stalled")
    return observation["activity"]["code"], observation["activity"]["reason_code"]


def test_a_silent_start_is_never_executing(daemon):
    daemon.sim.configure(faults=silence("session/subscribe"))
    daemon.call("daemon_pause")
    task_id = daemon.submit()
    assert activity(daemon, task_id) == ("starting", "queued_not_dispatched")
    daemon.call("daemon_resume")
    daemon.event(task_id, "worker_started")
    assert activity(daemon, task_id) == ("starting", "heartbeat_alive_no_business_event")
    daemon.jump(10)
    assert activity(daemon, task_id) == ("unknown", "heartbeat_alive_no_business_event")
    daemon.cancel(task_id)
    assert activity(daemon, task_id) == ("finalizing", "task_terminal")


def test_a_stall_is_only_a_hint(daemon, gate):
    task_id = daemon.submit(tool("Read"), wait_for(gate), text("Back"), hang())
    last = daemon.event(task_id, "tool_status", 3)
    status = daemon.status(task_id)
    seen = status["observation"]
    assert status["worker_pid"] == daemon.sim.starts[0]["pid"]
    assert (seen["worker"]["state"], seen["runtime"]["state"]) == ("alive", "alive")
    assert (seen["schema_version"], seen["result"], seen["cleanup"]) == (1, "absent", "not_started")
    assert seen["evidence"] == {
        "heartbeat_age_ms": 0,
        "last_event_age_ms": pytest.approx(0, abs=30_000),
        "last_event_seq": last["seq"],
        "last_event_type": "tool_status",
        "session_id": status["zcode_session_id"],
        "turn_id": daemon.details(task_id, "turn_started", 2)["turn_id"],
        "attempt": 1,
        "status_updated_at": status["updated_at"],
    }
    daemon.jump(100)
    assert activity(daemon, task_id) == ("executing", "heartbeat_and_events_fresh")
    daemon.jump(20)
    assert activity(daemon, task_id) == ("stalled", "heartbeat_alive_business_events_stale")
    gate.touch()
    daemon.event(task_id, "model_output")
    assert activity(daemon, task_id)[0] == "executing"


def test_an_open_tool_call_is_never_stalled(daemon):
    task_id = daemon.submit(shell("exec sleep 100", ask=False))
    daemon.event(task_id, "tool_status", 2)
    daemon.jump(1_000)
    assert activity(daemon, task_id)[0] == "executing"


def test_the_daemons_own_long_test_is_no_stall(daemon):
    daemon.reconfigure(profile={"run_tests": True})
    task_id = daemon.submit(test_commands=["exec sleep 100"])
    daemon.event(task_id, "test_started")
    daemon.jump(1_000)
    assert activity(daemon, task_id) == ("executing", "executor_alive_no_fresh_heartbeat")
    seen = daemon.status(task_id)["observation"]
    assert (seen["runtime"]["state"], seen["evidence"]["heartbeat_age_ms"]) == ("exited", None)
    assert (seen["result"], seen["cleanup"]) == ("checkpointed", "pending")
    assert daemon.call("daemon_status")["workers"][0]["activity"] == "executing"


def test_a_pending_request_says_who_is_awaited(daemon):
    task_id = daemon.submit(shell("true"), question("Why?"), plan("This"), hang())
    for awaited, decision in ("permission", "deny"), ("user", "decline"), ("user", "decline"):
        daemon.request(task_id)
        daemon.jump(200)
        assert activity(daemon, task_id) == (
            f"waiting_for_{awaited}",
            "pending_interaction_request",
        )
        daemon.reply(task_id, decision)
    wait_until(lambda: len(daemon.sim.answers("interaction/requestUserInput")) == 2)
    assert activity(daemon, task_id)[0] == "executing"


def test_the_snapshot_shows_only_what_this_attempt_has_shown(daemon):
    def snapshot():
        return daemon.call("task_feedback", task_id=task_id)

    claims = {"summary": "Done", "issues": ["One"], "tests": [{"command": "a", "status": "failed"}]}
    task_id = daemon.submit(tool("mcp:x y" + "z" * 100, ask=True), report(**claims))
    daemon.request(task_id)
    blank = {
        "schema_version": "0.1",
        "task_id": task_id,
        **dict.fromkeys(["phase", "progress", "model", "activity", "result"]),
        "interaction": {"state": "not_observed", "kind": None},
    }
    model = {"provider_id": "sim", "model_id": "m1", "reasoning_level": "high", "source": "runtime"}
    assert snapshot() == blank | {
        "attempt": 1,
        "status": "running",
        "model": model,
        "activity": {
            "kind": "tool_update",
            "summary": "Tool update · mcpxy" + "z" * 75,
            "observed_at": daemon.event(task_id, "tool_status")["at"],
            "currentness": "last_observed",
        },
    }

    daemon.reply(task_id, "allow")
    status, events = daemon.wait(task_id), daemon.events(task_id)
    result = snapshot()["result"]
    assert result.pop("duration_ms") > 0
    times = {key: status[key] for key in ("started_at", "finished_at")}
    assert result == {"source": "agent_report", "files_changed": [], **claims, **times}
    assert (daemon.wait(task_id), daemon.events(task_id)) == (status, events)

    daemon.call("daemon_pause")
    daemon.proceed(task_id, fail("No"))
    assert snapshot() == blank | {"attempt": 2, "status": "queued"}
    daemon.call("daemon_resume")
    daemon.wait(task_id)
    assert snapshot() == blank | {"attempt": 2, "status": "failed", "model": model}


def outline(waited):
    return waited["timed_out"], [task["status"] for task in waited["tasks"]]


def test_a_wait_wakes_for_any_or_all_endings_and_for_nothing_less(daemon, gate):
    ids = [daemon.begin(wait_for(gate), text("Busy"), tool("Read"), hang()), daemon.begin(hang())]
    with daemon.connect() as one, daemon.connect() as every:
        one.send("task_wait", {"task_ids": ids, "wait_ms": 60_000})
        every.send("task_wait", {"task_ids": ids, "wait_ms": 60_000, "until": "all"})
        gate.touch()
        daemon.event(ids[0], "tool_status", 3)
        daemon.cancel(ids[1])
        assert outline(one.receive()) == (False, ["running", "cancelled"])
        daemon.cancel(ids[0])
        waited = every.receive()
    assert outline(waited) == (False, ["cancelled", "cancelled"])
    assert "observation" not in waited["tasks"][0]


def test_a_pending_request_ends_even_a_wait_for_all(daemon):
    ids = [daemon.submit(hang()), daemon.submit(shell("true"))]
    waited = daemon.call("task_wait", task_ids=ids, until="all")
    assert not waited["timed_out"]
    assert [len(task["pending_requests"]) for task in waited["tasks"]] == [0, 1]


def test_a_wait_for_all_ends_when_the_rest_are_queued_behind_a_decision(daemon):
    ids = [daemon.submit(report(needs_master_decision=True))]
    for _ in range(2):
        ids.insert(0, daemon.submit(after=ids[:1]))
    waited = daemon.call("task_wait", task_ids=ids, until="all")
    assert outline(waited) == (False, ["queued", "queued", "waiting_for_master"])
    assert daemon.cli("wait", *ids).returncode == 3
    busy = daemon.submit(hang())
    assert daemon.call("task_wait", task_ids=[*ids, busy], until="all", wait_ms=0)["timed_out"]


def test_a_wait_times_out_after_25_s_unless_told_otherwise(daemon):
    ids = [daemon.begin(hang())]
    assert outline(daemon.call("task_wait", task_ids=ids, wait_ms=0)) == (True, ["running"])
    with daemon.connect() as waiting:
        waiting.send("task_wait", {"task_ids": ids})
        daemon.settle()
        daemon.jump(15)
        daemon.settle()
        assert not select.select([waiting], [], [], 0)[0]
        daemon.jump(10)
        assert select.select([waiting], [], [], 10)[0]
        assert outline(waiting.receive()) == (True, ["running"])
    assert daemon.code("task_wait", task_ids=[*ids, "nobody"]) == "TASK_NOT_FOUND"
    assert daemon.code("task_wait", task_ids=[]) == "TASK_INVALID"


def test_the_list_is_newest_first_filtered_and_paged(daemon):
    def ids(**query):
        listed = daemon.call("task_list", **{"since": since, **query})
        return [task["task_id"] for task in listed["tasks"]], listed.get("next_cursor")

    daemon.run()
    workspace = daemon.workspace("listed")
    done = daemon.run(report(summary="Long\n" * 500), workspace=workspace)["task_id"]
    since = daemon.status(done)["created_at"]
    daemon.call("daemon_pause")
    older, newer = daemon.submit(), daemon.submit()

    assert ids() == ids(limit=3) == ([newer, older, done], None)
    first, cursor = ids(limit=2)
    daemon.submit()  # which does not shift the next page
    assert (first, ids(limit=2, cursor=cursor)) == ([newer, older], ([done], None))
    assert ids(since="2999-01-01T00:00:00+02:00") == ids(status="failed") == ([], None)
    (entry,) = daemon.call("task_list", status="completed", since=since)["tasks"]
    assert entry.items() >= daemon.wait(done).items()
    assert (entry["profile"], entry["workspace"]) == ("sim", str(workspace))
    assert entry["objective"].startswith("Do it.")
    assert entry["summary"].startswith("Long Long")
    assert len(entry["objective"]) + len(entry["summary"]) <= 400


@pytest.mark.parametrize(
    "query",
    [
        {"limit": 0},
        {"status": "done"},
        {"cursor": "x"},
        {"since": "2030-01-01T00:00:00"},
        {"since": "0001-01-01T00:00:00+10:00"},
        {"since": "9999-12-31T23:00:00-10:00"},
    ],
)
def test_a_bad_list_query_is_refused(daemon, query):
    assert daemon.code("task_list", **query) == "TASK_INVALID"
