"""The event log, its pages and its limits."""

import json
import re
import select

import pytest

from tests.support.simulator import hang, repeated, request, text, tool, wait_for

MIB = 1024 * 1024


def size(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def page(daemon, task_id, **query):
    return daemon.call("task_events", task_id=task_id, **query)


@pytest.fixture(scope="module")
def talker(reused_daemon):
    """A finished task that said 2,000 + 2,000 + 2,000 + 1 characters, then used 30 tools."""
    return reused_daemon.run(text("é\0😀" * 2_000 + "!"), *[tool("Read")] * 30)["task_id"]


def test_text_is_split_not_cut(daemon, talker):
    *said, _report = (event["summary"] for event in daemon.events(talker, "model_output"))
    assert list(map(len, said)) == [2_000, 2_000, 2_000, 1]
    assert "".join(said) == "é\0😀" * 2_000 + "!"


def test_the_cursor_walks_every_event_once(daemon, talker):
    events = daemon.events(talker)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    for event in events:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event["at"])
    last = len(events)
    for query, start, stop in [
        ({}, 0, 100),
        ({"limit": 1, "after_seq": 5}, 5, 6),
        ({"limit": last - 1}, 0, last - 1),
        ({"limit": last}, 0, last),
        ({"after_seq": last, "wait_ms": 25_000}, last, last),
    ]:
        found = page(daemon, talker, **query)
        assert found["events"] == events[start:stop]
        assert (found["next_seq"], found["has_more"]) == (stop, stop < last)
        assert (found["task_id"], found["status"]) == (talker, "completed")
        assert found["observation"]["evidence"]["last_event_seq"] == last


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ("after_seq", [0, 2**53 - 1], [-1, 2**64]),
        ("limit", [1, 200], [0, 201]),
        ("wait_ms", [0, 25_000], [-1, 25_001]),
        ("view", ["raw", "summary"], ["full"]),
        ("max_bytes", [1_024, 33_554_432], [1_023, 33_554_433]),
    ],
)
def test_the_query_has_limits(daemon, talker, field, good, bad):
    codes = [daemon.code("task_events", task_id=talker, **{field: each}) for each in good + bad]
    assert codes == [None] * len(good) + ["TASK_INVALID"] * len(bad)


def test_the_summary_view_merges_adjacent_text_within_the_page(daemon, talker):
    first, second, _, fourth, _ = daemon.events(talker, "model_output")
    query = {"after_seq": first["seq"] - 1, "view": "summary"}
    pair = page(daemon, talker, limit=2, **query)
    assert pair["events"] == [second | {"summary": first["summary"] + second["summary"]}]
    assert (pair["omitted_events"], pair["next_seq"]) == (1, second["seq"])
    whole = page(daemon, talker, limit=200, **query)
    assert whole["omitted_events"] == 3
    assert whole["events"][0]["seq"] == fourth["seq"]
    assert whole["events"][0]["summary"].endswith("…[output compacted]")
    assert "omitted_events" not in page(daemon, talker)


@pytest.mark.parametrize("max_bytes", [1_024, 3_000, 20_000])
def test_max_bytes_caps_a_page_but_never_empties_it(daemon, talker, max_bytes):
    seen, found = [], {"has_more": True, "next_seq": 0}
    while found["has_more"]:
        found = page(daemon, talker, after_seq=found["next_seq"], max_bytes=max_bytes, limit=200)
        assert size(found) <= max_bytes or len(found["events"]) == 1
        seen.append(found["events"])
    assert all(seen)
    assert [event for events in seen for event in events] == daemon.events(talker)
    assert len(seen[0]) > 1 or max_bytes == 1_024


def test_a_long_poll_ends_at_its_limit_or_on_the_first_event(daemon, gate):
    task_id = daemon.begin(wait_for(gate), text("Hello"), hang())
    daemon.settle()
    seq = daemon.events(task_id)[-1]["seq"]
    query = {"task_id": task_id, "after_seq": seq, "wait_ms": 25_000}
    with daemon.connect() as poll:
        poll.send("task_events", query)
        daemon.settle()
        daemon.jump(25)
        idle = poll.receive()
        assert (idle["events"], idle["next_seq"], idle["has_more"]) == ([], seq, False)
        poll.send("task_events", query)
        daemon.settle()
        gate.touch()
        assert poll.receive()["events"][0]["type"] == "model_output_started"


def test_text_is_stored_within_50_ms(daemon):
    task_id = daemon.submit(text("Hello"), hang())
    daemon.event(task_id, "model_output_started")
    daemon.jump(0.05)
    daemon.settle()
    assert [event["summary"] for event in daemon.events(task_id, "model_output")] == ["Hello"]


def test_a_long_poll_past_the_end_returns_when_the_task_ends(daemon):
    task_id = daemon.begin(hang())
    with daemon.connect() as poll:
        poll.send("task_events", {"task_id": task_id, "after_seq": 999, "wait_ms": 25_000})
        daemon.cancel(task_id)
        assert select.select([poll], [], [], 20)[0]
        assert poll.receive()["status"] == "cancelled"


def test_small_deltas_are_merged_and_keep_their_place_among_other_events(daemon):
    task_id = daemon.run(text("a", count=1_000), tool("Read"), text("b"))["task_id"]
    events = daemon.events(task_id)
    assert len(events) < 200
    marks = {"model_tool_call": "<tool>"}
    story = [e["summary"] if e["type"] == "model_output" else marks.get(e["type"]) for e in events]
    assert "".join(filter(None, story)).startswith("a" * 1_000 + "<tool>b")


def test_no_event_is_larger_than_64000_bytes(daemon):
    daemon.sim.configure(models=["sim/m1", *(f"sim/{n}{'😀' * 200}" for n in range(99))])
    task_id = daemon.run()["task_id"]
    details = daemon.details(task_id, "model_catalog")
    assert (details["truncated"], details["requested_model"]["model_id"]) == (True, "m1")
    assert max(map(size, daemon.events(task_id))) <= 64_000


def test_a_full_log_drops_text_but_keeps_a_reserve_for_requests_and_the_ending(daemon):
    params = {"options": [{"kind": "allow_once"}], "input": repeated("x", 55_000)}
    asks = [request("interaction/requestPermission", params=params)] * 5
    task_id = daemon.submit(text(repeated("x", 100_000), count=105), tool("Read"), *asks)
    for _ in range(4):
        daemon.reply(task_id, "allow")
    assert daemon.finish(task_id)["status"] == "completed"
    assert daemon.sim.answers()[-1]["decision"] == "deny"

    events = daemon.events(task_id)
    types = [event["type"] for event in events]
    full = types.index("event_log_full")
    assert 9.9 * MIB < sum(map(size, events[:full])) <= 10 * MIB
    assert sum(map(size, events)) <= 10 * MIB + 256 * 1024
    assert not {"model_output", "model_tool_call", "tool_status"} & set(types[full:])
    refused = events[types.index("interaction_request_undeliverable")]
    assert refused["details"]["error_code"] == "interaction_publish_failed"
    assert types[-1] == "task_finished"

    daemon.proceed(task_id, text("x" * 2_000))
    daemon.finish(task_id)
    later = [event["type"] for event in page(daemon, task_id, after_seq=len(events))["events"]]
    assert "model_output" not in later
    assert later[-1] == "task_finished"
