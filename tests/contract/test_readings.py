"""What is read from a runtime's figures and from the log: usage, activity and summaries."""

import msgspec
import pytest
from msgspec.structs import replace

from zsupervisor.contract.events import merge_output, new_event
from zsupervisor.contract.feedback import take_snapshot
from zsupervisor.contract.observation import Pulse, judge_activity
from zsupervisor.contract.usage import public_usage, read_usage


def usage(**reported):
    return read_usage(reported, runtime="zcode", session_id="s")


def test_counts_are_as_reported_and_never_computed():
    found = msgspec.to_builtins(usage(inputTokens=5, outputTokens=2, cacheReadTokens=0, odd="x"))
    del found["observed_at"]
    assert found == {
        "source": "zcode_runtime_turn",
        "scope": "session:s",
        "finality": "reported",
        "input_tokens": 5,
        "output_tokens": 2,
        "total_tokens": None,
        "cached_input_tokens": 0,
        "reasoning_tokens": None,
        "conflicts": [],
        "dropped_unknown_keys": 1,
    }


@pytest.mark.parametrize(
    "names",
    [("cacheReadTokens", "reasoningTokens"), ("cachedInputTokens", "reasoningOutputTokens")],
)
def test_each_runtime_has_its_own_names_for_two_counts(names):
    found = usage(**dict(zip(names, (3, 4), strict=True)))
    assert (found.cached_input_tokens, found.reasoning_tokens) == (3, 4)


def test_a_total_that_does_not_add_up_is_kept_and_flagged():
    assert usage(inputTokens=5, outputTokens=2, totalTokens=7).finality == "reported"
    odd = usage(inputTokens=5, outputTokens=2, totalTokens=8)
    assert (odd.total_tokens, odd.finality, odd.conflicts) == (8, "partial", ["total_mismatch"])


@pytest.mark.parametrize("value", ["5", True, -1, None, {"a": 1}])
def test_only_a_number_is_a_count(value):
    assert usage(inputTokens=value) is None


def test_only_token_and_cost_numbers_are_public():
    public = {"inputTokens": 1, "cost": 0.5}
    assert public_usage(public | {"totalTokens": "key", "accountId": 7}) == public


BUSY = Pulse(age_s=500, has_child=True, quiet_s=0, tool_open=False, waiting_for=None)
STALE = "heartbeat_alive_business_events_stale"


@pytest.mark.parametrize(
    ("pulse", "code", "reason"),
    [
        (
            {"waiting_for": "user", "quiet_s": 999},
            "waiting_for_user",
            "pending_interaction_request",
        ),
        ({"quiet_s": None, "age_s": 10}, "starting", "heartbeat_alive_no_business_event"),
        ({"quiet_s": None, "age_s": 10.001}, "unknown", "heartbeat_alive_no_business_event"),
        ({"quiet_s": 120}, "executing", "heartbeat_and_events_fresh"),
        ({"quiet_s": 120.001}, "stalled", STALE),
        ({"quiet_s": 999, "tool_open": True}, "executing", "heartbeat_and_events_fresh"),
        (
            {"quiet_s": None, "has_child": False, "age_s": 10},
            "starting",
            "within_worker_start_grace",
        ),
        ({"quiet_s": None, "has_child": False}, "unknown", "no_heartbeat_evidence"),
    ],
)
def test_the_first_matching_row_sets_the_activity(pulse, code, reason):
    pulse = replace(BUSY, **pulse)
    assert judge_activity("running", pulse) == (code, reason)
    assert judge_activity("queued", pulse) == ("starting", "queued_not_dispatched")
    assert judge_activity("waiting_for_master", pulse) == ("finalizing", "task_terminal")


def test_a_summary_has_2000_characters():
    assert new_event("error", "é" * 2_000).summary == "é" * 2_000
    cut = new_event("error", "é" * 2_001).summary
    assert (len(cut), cut.lstrip("é")) == (2_000, "…[output truncated]")


def test_merged_text_has_5000_characters():
    def merged(*lengths):
        (event,) = merge_output(new_event("model_output", "é" * each) for each in lengths)
        return event.summary

    assert merged(2_000, 2_000, 1_000) == "é" * 5_000
    assert merged(2_000, 2_000, 1_001).lstrip("é") == "…[output compacted]"


def test_a_snapshot_takes_no_level_from_the_request_and_names_a_tool_call():
    ids = {"provider_id": "acme", "model_id": "m1"}
    selection = new_event("model_selected", "", **ids, requested_reasoning_level="max")
    call = new_event("model_tool_call", "", tool_name="\x1bmy_Tool-1.x\n")
    snapshot = take_snapshot("t", 1, "running", selection=selection, tool=call, result=None)
    assert snapshot.model.reasoning_level is None
    assert snapshot.activity.kind == "tool_call"
    assert snapshot.activity.summary == "Tool request · my_Tool-1.x"
