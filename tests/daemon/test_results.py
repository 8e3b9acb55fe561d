"""How a turn becomes a result, and what never gets into one."""

import json
from datetime import datetime, timedelta

import pytest

from tests.support.simulator import (
    before,
    crash,
    end,
    event,
    fail,
    refuse,
    report,
    request,
    script_file,
    stderr,
    stdout,
    subagent,
    text,
    think,
    tool,
    write,
)

LIFE = [
    "queued",
    "workspace_ready",
    "zcode_starting",
    "worker_started",
    "app_server_started",
    "model_catalog",
    "model_selected",
    "session_ready",
    "worker_running",
    "turn_started",
    "turn_started",
    "model_tool_call",
    "tool_status",
    "interaction_requested",
    "interaction_reply_submitted",
    "interaction_replied",
    "tool_status",
    "tool_status",
    "model_output_started",
    "model_output",
    "turn_completed",
    "report_ready",
    "cleanup_verified",
    "task_finished",
]


def between(start, end):
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)) / timedelta(milliseconds=1)


@pytest.mark.parametrize("generation", ["new", "old"])
def test_a_task_from_end_to_end(daemon, tmp_path, generation):
    daemon.sim.configure(generation=generation)
    tests = [{"command": "make", "status": "passed", "details": "3 passed"}]
    task_id = daemon.submit(
        write("a.txt", content="é"),
        report(summary="Done", tests=tests, extra=1),
        workspace=tmp_path,
        model={"provider_id": "sim", "model_id": "m2", "reasoning_level": "max"},
    )
    daemon.request(task_id)
    assert not (tmp_path / "a.txt").exists()
    daemon.reply(task_id, "allow")
    result, status = daemon.finish(task_id), daemon.status(task_id)
    assert (tmp_path / "a.txt").read_text() == "é"
    types = [
        each for each in daemon.types(task_id) if not each.startswith(("runtime_", "desktop_"))
    ]
    assert sorted(types) == sorted(LIFE)
    assert (types[:10], types[-4:]) == (LIFE[:10], LIFE[-4:])
    finished = {"status": "completed", "needs_master_decision": False}
    assert daemon.details(task_id, "task_finished") == finished

    session = status["zcode_session_id"]
    usage, model, timing = map(result.pop, ["usage", "model", "timing"])
    assert json.loads(result.pop("zcode_output"))["extra"] == 1
    assert set(result.pop("verification").values()) == {None}
    assert result == finished | {
        "task_id": task_id,
        "attempt": 1,
        "summary": "Done",
        "files_changed": ["a.txt"],
        "tests": tests,
        "issues": [],
        "exit_code": 0,
        "session_id": session,
        "started_at": status["started_at"],
        "finished_at": status["finished_at"],
    }
    assert (usage["source"], usage["scope"]) == ("zcode_runtime_turn", f"session:{session}")
    assert (usage["input_tokens"], usage["total_tokens"]) == (100, 120)
    assert status["started_at"] < model.pop("effective_at") < status["finished_at"]
    assert model == {
        "executor": "zcode",
        "provider_id": "sim",
        "model_id": "m2",
        "requested_model": "sim/m2",
        "requested_reasoning_level": "max",
        "effective_reasoning_level": "max",
        "effective_reasoning_level_source": "runtime",
        "selection_source": "task",
        "session_id": session,
        "turn_id": daemon.details(task_id, "turn_completed")["turn_id"],
    }
    assert timing["queued_ms"] == between(status["created_at"], status["started_at"])
    assert timing["wall_ms"] == between(status["created_at"], status["finished_at"])
    assert timing["wall_ms"] == timing["queued_ms"] + timing["execution_ms"] + timing["finalize_ms"]
    assert 0 < timing["turn_ms"] < timing["execution_ms"]
    assert (status["worker_pid"], status["exit_code"]) == (None, 0)
    assert status["observation"]["result"] == "committed"
    assert status["observation"]["runtime"]["state"] == "exited"

    daemon.proceed(task_id, report(needs_master_decision=True))
    again = daemon.finish(task_id)
    assert (again["status"], again["session_id"]) == ("waiting_for_master", session)
    assert again["timing"]["wall_ms"] <= between(status["finished_at"], again["finished_at"])


@pytest.mark.parametrize(
    ("step", "code", "exit_code"),
    [
        (end(response="All done!"), "invalid_agent_report", 0),
        (end(resultType="error_max_turns"), "zcode_nonzero_exit", 1),
        (end(resultType=None), "unknown_turn_terminal", None),
        (fail("额度已用尽"), "zcode_usage_exhausted", None),
        (crash(0), "zcode_nonzero_exit", None),
        (stdout("not a frame\n"), "zcode_nonzero_exit", None),
    ],
)
def test_every_failure_has_one_shape(daemon, step, code, exit_code):
    result = daemon.run(report(files_changed=["a"]), step)
    status = daemon.status(result["task_id"])
    assert (result["status"], result["error_code"]) == ("failed", code)
    assert (status["error_code"], status["exit_code"]) == (code, exit_code)
    assert result["summary"] == f"{code}: {status['error']}"
    assert (result["issues"], result["exit_code"]) == ([status["error"]], exit_code)
    assert (result["files_changed"], result["tests"]) == ([], [])
    assert result["needs_master_decision"] is True
    assert daemon.details(result["task_id"], "error") == {"error_code": code}
    assert "report_ready" not in daemon.types(result["task_id"])


@pytest.mark.parametrize(
    ("profile", "code"),
    [
        ({"command": ["/nonexistent/zcode"]}, "runtime_not_found"),
        ({"provider_config": "missing.json"}, "provider_config_missing"),
        ({"env_file": "missing.env"}, "provider_config_invalid"),
    ],
)
def test_bad_set_up_fails_the_attempt_and_frees_its_place(daemon, profile, code):
    daemon.reconfigure(profile=profile)
    result = daemon.run()
    assert (result["error_code"], result["session_id"]) == (code, None)
    assert result["timing"]["turn_ms"] is None
    assert daemon.status(result["task_id"])["observation"]["cleanup"] == "verified"


@pytest.mark.parametrize(
    ("last", "summary"), [(report(summary="Later"), "Later"), (end(response="Noted."), "First")]
)
def test_the_last_valid_report_counts(daemon, last, summary):
    assert daemon.run(subagent([], then=[last]), report(summary="First"))["summary"] == summary


def test_long_summaries_are_cut_in_events_and_failures_only(daemon):
    result = daemon.run(report(summary="x" * 2_001))
    assert result["summary"] == "x" * 2_001
    assert daemon.event(result["task_id"], "report_ready")["summary"].endswith(
        "…[output truncated]"
    )
    result = daemon.run(report(tests=[{"command": "a", "status": "x" * 3_000}]))
    assert (result["error_code"], len(result["summary"])) == ("invalid_agent_report", 2_000)


SECRET = "plain0planted0value"  # of no shape that redaction could know
HEADERS = {"requestHeaders": {"x-custom": SECRET}}


@pytest.mark.parametrize(
    "ending",
    [
        end(usage={"inputTokens": 1, "cost": SECRET, SECRET: 1}, metadata=SECRET),
        end(resultType=SECRET),
        fail({"type": SECRET, "code": SECRET, "message": f"Quota exceeded for {SECRET}"}),
        stdout(f"{SECRET}\n"),
        crash(),
        refuse("session/setModel", message=SECRET),
        refuse("session/send", message=SECRET),
        before("session/setModel", stderr(f"The provider said {SECRET}\n"), crash()),
    ],
)
def test_a_planted_secret_is_in_no_event_status_result_or_daemon_log(daemon, tmp_path, ending):
    is_fault = "/" in next(iter(ending))
    daemon.sim.configure(faults=ending if is_fault else {})
    steps = [
        think(SECRET),
        tool("Read", input={"path": SECRET}, output=SECRET),
        tool("Read", error=SECRET),
        event("session.updated", payload=HEADERS),
        event(SECRET, payload={"text": SECRET}),
        request("interaction/requestProviderRuntimeHeaders", params={"providerId": SECRET}),
        request(SECRET, params=HEADERS),
        stderr(f"{SECRET}\n"),
        text("Visible"),
    ]
    objective = script_file(tmp_path / "steps", *steps, ending)
    task_id = daemon.run(objective=objective)["task_id"]
    calls = [daemon.call(f"task_{m}", task_id=task_id) for m in ("status", "result", "feedback")]
    public = json.dumps([calls, daemon.events(task_id), daemon.call("task_list", limit=1)])
    assert is_fault or "Visible" in public
    assert SECRET not in public + daemon.log


def test_a_failed_start_is_explained_without_the_profiles_secrets(daemon):
    daemon.reconfigure(profile={"env": {"ACME_API_KEY": SECRET}})
    daemon.sim.configure(startup=[stderr(f"cannot log in with {SECRET}\n"), crash()])
    result = daemon.run()
    private = daemon.call("task_logs", task_id=result["task_id"])
    assert "cannot log in" in result["summary"]
    assert "cannot log in" in private["lines"][0]
    assert SECRET not in json.dumps([result, private, daemon.events(result["task_id"]), daemon.log])
