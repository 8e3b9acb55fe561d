import json

import pytest
import trio
from msgspec import Raw

from tests.support import simulator as sim
from tests.support.processes import is_alive
from tests.zcode.rig import both_generations, summaries
from zsupervisor.contract.errors import AttemptError
from zsupervisor.runtimes.zcode.failure import classify

SUCCESS = {"resultType": "success", "response": "stale"}


def delta(text, **envelope):
    payload = {"kind": "text_delta", "delta": text}
    return sim.event("model.streaming", payload=payload, envelope=envelope)


@both_generations
async def test_a_turn_publishes_text_and_tool_states_only(rig, generation):
    rig.sim.configure(generation=generation)
    unnamed = {"kind": "progress", "toolCallId": "c", "stdoutTail": "PLANTED"}
    turn = await rig.run(
        sim.think("PLANTED"),
        sim.text("Héllo "),
        sim.tool("Read", input={"path": "PLANTED"}, output="PLANTED"),
        sim.tool("Grep", error="PLANTED"),
        sim.event(
            "tool.updated", payload={"kind": "scheduled", "toolCallId": "c", "toolName": "X"}
        ),
        sim.event("tool.updated", payload=unnamed),
        sim.event("tool.updated", payload={"kind": "batch", "toolCallIds": ["c"]}),
        sim.event("session.updated", payload={"requestHeaders": {"x-api-key": "PLANTED"}}),
        sim.event("session.updated", payload={"usage": {"totalTokens": 50}}),
        sim.event("session.updated", payload={"type": "network", "usage": {"totalTokens": 50}}),
        sim.notify("state.updated", params={"reason": "PLANTED", "patch": {"status": "PLANTED"}}),
        sim.end(response="Done", usage={"note": "PLANTED"}),
    )
    assert "PLANTED" not in rig.host.public + repr(turn)
    assert rig.host.said == ["Héllo "]
    assert (turn.responses, turn.error, turn.exit_code) == (["Done"], None, 0)
    assert [each["tool_name"] for each in rig.host.details("model_tool_call")] == ["Read", "Grep"]
    assert [f"{each['tool_name']} {each['state']}" for each in rig.host.details("tool_status")] == [
        *("Read scheduled", "Read started", "Read result"),
        *("Grep scheduled", "Grep started", "Grep error"),
        *("X scheduled", "X progress"),
    ]
    acknowledged, started = rig.host.details("turn_started")
    assert (acknowledged, started["turn_id"]) == ({"rpc_accepted": True}, turn.turn_id)
    assert rig.host.details("model_output_started") == [{"selected_model": "sim/m1"}]
    [completed] = rig.host.details("turn_completed")
    assert (completed["token_count"], completed["tool_call_count"]) == (120, 2)
    assert completed["usage"]["inputTokens"] == turn.usage["inputTokens"] == 100
    assert "note" in turn.usage
    assert rig.host.tokens == [50, 120]
    assert "runtime_state" in rig.host.types


async def test_events_of_another_session_turn_or_time_do_not_count(rig):
    turn = await rig.run(
        sim.text("ours"),
        delta("other session", sessionId="other", seq=1000),
        delta("other turn", turnId="other"),
        delta("repeated", seq=1),
        sim.event("turn.completed", payload=SUCCESS, envelope={"sessionId": "other"}),
        sim.event("turn.completed", payload=SUCCESS, envelope={"turnId": "other"}),
        sim.event("turn.completed", payload=SUCCESS, envelope={"seq": 1}),
        sim.event("turn.completed", payload=SUCCESS | {"inputId": "other"}),
        sim.event("turn.started", envelope={"turnId": "other"}),
        sim.notify("state.updated", params={"sessionId": "other", "reason": "prompt_failed"}),
        sim.event("model.streaming", payload={"kind": 1}),
        sim.end(response="fresh"),
    )
    assert (rig.host.said, turn.responses) == (["ours"], ["fresh"])


@pytest.mark.parametrize("missing", ["sessionId", "seq", "turnId"])
async def test_a_missing_field_skips_only_its_own_check(rig, missing):
    rig.sim.configure(generation="old", envelope={missing: None})
    wrong = {"sessionId": "other", "seq": 1, "turnId": "other"}
    strays = [delta("stray", **{key: value}) for key, value in wrong.items() if key != missing]
    turn = await rig.run(*strays, sim.text("ours"), sim.end(response="fresh"))
    assert (rig.host.said, turn.responses) == (["ours"], ["fresh"])


async def test_with_history_nothing_counts_before_the_turn_starts(rig):
    await rig.run()
    stale = [delta("stale"), sim.event("turn.completed", payload=SUCCESS)]
    rig.sim.configure(faults=sim.before("session/send", *stale))
    turn = await rig.run(sim.end(response="fresh"), resume=rig.ready.session_id)
    assert turn.responses == ["fresh"]
    assert "stale" not in rig.host.said


@pytest.mark.parametrize("origin", [{"inputId": "other"}, {"inputSource": "background_task"}])
async def test_a_turn_that_our_prompt_did_not_start_is_not_ours(rig, origin):
    other = {"turnId": "other"}
    started = sim.event("turn.started", payload=origin, envelope=other)
    completed = sim.event("turn.completed", payload=SUCCESS, envelope=other)
    rig.sim.configure(faults=sim.before("session/send", started, completed))
    assert (await rig.run(sim.end(response="fresh"))).responses == ["fresh"]


async def test_a_new_session_may_end_a_turn_that_it_never_announced(rig):
    ending = [sim.event("turn.completed", payload=SUCCESS)]
    rig.sim.configure(faults={"session/send": {"result": {"accepted": True}, "after": ending}})
    assert (await rig.run()).responses == ["stale"]
    assert "turn_binding_compat" in rig.host.types


async def test_a_prompt_may_fail_without_any_event(rig):
    failing = [sim.notify("state.updated", params={"reason": "prompt_failed"})]
    rig.sim.configure(faults={"session/send": {"result": {"accepted": True}, "after": failing}})
    assert (await rig.run()).error.code == "zcode_nonzero_exit"


@pytest.mark.parametrize("fault", [{"result": {"accepted": False}}, {"error": {"code": -32010}}])
async def test_a_refused_prompt_is_no_turn(rig, fault):
    rig.sim.configure(faults={"session/send": fault})
    with pytest.raises(AttemptError, match="zcode_nonzero_exit"):
        await rig.run()
    assert "turn_started" not in rig.host.types


@pytest.mark.parametrize(
    ("result", "code", "exit_code"),
    [
        ("error_max_turns", "zcode_nonzero_exit", 1),
        ("PLANTED", "zcode_nonzero_exit", 1),
        (None, "unknown_turn_terminal", None),
        (7, "unknown_turn_terminal", None),
    ],
)
async def test_only_success_is_success(rig, result, code, exit_code):
    turn = await rig.run(sim.end(resultType=result))
    assert (turn.error.code, turn.exit_code) == (code, exit_code)
    assert "PLANTED" not in rig.host.public + turn.error.message


@pytest.mark.parametrize(
    ("source", "code", "key_rejected"),
    [
        ({"providerErrorCode": "1308", "statusCode": 429}, "zcode_usage_exhausted", False),
        ({"providerErrorCode": "1302", "statusCode": 429}, "zcode_nonzero_exit", False),
        ({"providerErrorCode": "1002", "statusCode": 401}, "zcode_nonzero_exit", True),
        (
            {"providerErrorCode": "1006", "statusCode": 403, "reason": "auth_failed"},
            "zcode_nonzero_exit",
            True,
        ),
    ],
)
async def test_a_providers_details_go_only_to_the_private_log(rig, source, code, key_rejected):
    turn = await rig.run(sim.fail({"type": "E", "message": "PLANTED", "attribution": source}))
    assert (turn.error.code, turn.key_rejected, turn.exit_code) == (code, key_rejected, None)
    assert rig.host.details("turn_failed") == [{"error_code": code}]
    public = json.dumps([turn.error.message, rig.host.events[-1]])
    for detail in ("PLANTED", source["providerErrorCode"], f"HTTP {source['statusCode']}"):
        assert detail not in public
        assert detail in rig.host.notes[-1]


async def test_the_cause_under_a_general_message_is_logged(rig):
    error = {"message": "Model request failed.", "underlyingErrorMessage": "ENOTFOUND llm.example"}
    turn = await rig.run(sim.fail(error))
    assert "ENOTFOUND llm.example" in rig.host.notes[-1]
    assert "ENOTFOUND" not in rig.host.public + turn.error.message


async def is_quota(error):
    return (await classify(Raw(json.dumps(error).encode()))).error.code == "zcode_usage_exhausted"


async def test_quota_needs_an_explicit_marker():
    codes = [1005, 1113, 1308, 1310, 1313, *range(1316, 1322), 2056, 20097]
    assert [code for code in range(21_000) if await is_quota({"code": code})] == codes
    markers = [
        *("insufficient_quota", "credit_balance_exhausted", "exceeded_current_quota_error"),
        *("organization_spend_limit_exceeded", "project_spend_limit_exceeded"),
        *("organization_usage_limit_exceeded", "Your QUOTA has been exhausted", "quota-depleted"),
        *("token limit reached", "Out of credits", "no remaining credit", "insufficient credits"),
        *("credits depleted", "Billing hard limit reached", "ｑｕｏｔａ exceeded", "[1308][Limit]"),
        *("您的额度已用完", "超出配额", "用量不足", " " * 2034 + "quota exceeded"),
    ]
    for marker in markers:
        fields = [{name: marker} for name in ("code", "type", "message")]
        shapes = [marker, *fields, {"attribution": {"providerErrorCode": marker}}]
        assert all([await is_quota(shape) for shape in shapes]), marker
    for other in [
        *("Rate limit exceeded", "429", "took 1308 ms", "quota is fine", "请求频率超过限制"),
        *(" " * 2035 + "quota exceeded", {"stack": "quota exceeded"}, None, [], 1.5),
        {"attribution": {"statusCode": 429, "reason": "rate_limited"}},
    ]:
        assert not await is_quota(other), other


@pytest.mark.parametrize("extra", [0, 1])
async def test_the_answer_is_captured_up_to_its_limit(rig, extra):
    turn = await rig.run(sim.end(response=sim.repeated("é", 2_000_000 + extra)))
    [response] = turn.responses
    assert (len(response), turn.truncated) == (2_000_000, bool(extra))
    assert response.endswith("[truncated]" if extra else "é")


async def test_the_limit_covers_all_turns_and_keeps_the_newest(rig):
    long = sim.end(response=sim.repeated("x", 2_000_000))
    turn = await rig.run(sim.subagent([], then=[sim.report(summary="last")]), long)
    assert (summaries(turn), turn.truncated) == (["last"], True)


@both_generations
async def test_subagents_and_their_turns_are_waited_for(rig, generation):
    async def release_after_the_first_turn():
        await trio.to_thread.run_sync(rig.sim.wait, "mark")
        (rig.work / "go").touch()

    rig.sim.configure(
        generation=generation, faults={"session/read": {"skip": 1, "after": [sim.mark()]}}
    )
    late = [sim.wait_for(str(rig.work / "go")), sim.write("late")]
    nested = sim.subagent([], then=[sim.report(summary="third")], gap=0.05)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(release_after_the_first_turn)
        turn = await rig.run(
            sim.subagent(late, then=[nested, sim.report(summary="second")]),
            sim.report(summary="first"),
        )
    assert summaries(turn) == ["first", "second", "third"]
    assert (rig.work / "late").exists()
    assert [request.foreign for request in rig.host.requests] == [False]
    assert "Write" in [each["tool_name"] for each in rig.host.details("tool_status")]
    assert turn.usage["totalTokens"] == rig.host.tokens[-1] == 360
    assert turn.turn_id == rig.host.details("turn_started")[1]["turn_id"]


async def test_a_failed_background_turn_fails_the_attempt(rig):
    turn = await rig.run(sim.subagent([], then=[sim.fail("quota exceeded")]))
    assert turn.error.code == "zcode_usage_exhausted"


async def test_a_background_shell_job_is_not_waited_for(rig):
    turn = await rig.run(sim.shell("sleep 100", background=True))
    assert turn.error is None
    assert not is_alive(*rig.sim.children)


@both_generations
async def test_a_cancelled_turn_is_stopped_before_its_session_closes(rig, generation):
    rig.sim.configure(generation=generation)
    rig.profile["close_timeout"] = 60
    async with rig.running() as worker, trio.open_nursery() as nursery:
        await worker.bootstrap()
        nursery.start_soon(worker.run_turn, rig.prompt(sim.shell("sleep 100")))
        await rig.sim.until("spawn")
        nursery.cancel_scope.cancel()
    assert sorted(rig.sim.methods[-3:-1]) == ["session/stop", "v4/command"]
    assert rig.sim.methods[-1] == "session/close"
    assert "the turn ended as cancelled" in rig.host.notes
    assert worker.closed_cleanly
    assert rig.sim.violations == []


async def test_a_child_that_will_not_close_is_ended_anyway(rig):
    rig.sim.configure(faults=sim.silence("session/close"), ignore=["EOF", "SIGTERM"])
    rig.profile |= {"close_timeout": 0.05, "kill_timeout": 0.05}
    assert (await rig.run(sim.stubborn())).error is None
    assert not rig.worker.closed_cleanly
    assert not is_alive(*rig.sim.children)


@pytest.mark.parametrize(("code", "words"), [(3, "exited 3"), (-9, "killed by signal 9")])
async def test_a_crash_fails_the_turn(rig, code, words):
    with pytest.raises(AttemptError, match=f"zcode_nonzero_exit.*{words}"):
        await rig.run(sim.crash(code))


async def test_a_crash_after_the_turn_does_not_lose_it(rig):
    turn = await rig.run(
        sim.tool("Read"), sim.event("turn.completed", payload=SUCCESS), sim.crash()
    )
    assert (turn.responses, turn.error) == (["stale"], None)


async def test_a_broken_frame_is_reported_without_its_content(rig):
    with pytest.raises(AttemptError, match="zcode_nonzero_exit") as caught:
        await rig.run(sim.stdout("PLANTED\n"), sim.hang())
    assert rig.host.details("protocol_error") == [
        {"error_code": "invalid_frame", "frame_bytes": 7, "limit_bytes": 16 * 1024 * 1024}
    ]
    assert "PLANTED" not in rig.host.public + caught.value.message
