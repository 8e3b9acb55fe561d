"""Whatever a child does, only its task is affected, and the daemon's memory stays bounded.

SOAK=1 plays every scenario. `python -m tests.bench bad_children` times `status` during them.
"""

import json

import pytest

from tests.guarantees.arena import open_arena
from tests.guarantees.bad_child import LIMIT
from tests.guarantees.gauges import SOAK
from tests.guarantees.misdeeds import MIB, SCENARIOS
from tests.support.processes import wait_until

pytestmark = [pytest.mark.timeout(900)] if SOAK else []
QUICK = [
    "zcode: 16 MiB of wide text as delta",
    "zcode: 16 MiB of wide text as answer",
    "zcode: 16 MiB of tiny items as tool output",
    "zcode: 16 MiB of tiny keys as notification",
    "zcode: 16 MiB of text as reply",
    "zcode: 16 MiB of tiny objects as catalog",
    "zcode: 16 MiB of wide text as id",
    "zcode: a catalog of 2000 models",
    "zcode: a replay of tiny events",
    "zcode: a replayed ending and an exit at once",
    "zcode: an ending whose every field is large",
    "zcode: wrong shapes",
    "zcode: absurd token counts",
    "zcode: 10 MiB of secrets on stderr",
    "zcode: never reads and keeps asking",
    "zcode: replies that are late doubled or unasked",
    "zcode: a flood of subagents",
    "zcode: all that is kept and then a large ending",
    "codex: 16 MiB of wide text as patch",
    "codex: 16 MiB of wide text as failure",
    "codex: a large answer and an exit at once",
    "codex: a catalog without end",
    "codex: wrong shapes",
    "codex: closes stdin and keeps asking",
    "codex: a flood of withdrawals",
    "codex: a flood of patches",
    "codex: small commands that grow",
    "codex: rules past their limit",
    "codex: rules in an impossible folder",
    "codex: waiting patches that are padded",
    "codex: all that is kept and then large frames",
]


@pytest.fixture(scope="module")
def arena():
    with open_arena() as arena:
        yield arena
        assert arena.daemon.run()["status"] == "completed"


@pytest.fixture
def play(arena, record_property):
    def play(name, meanwhile=lambda task_id: None):
        logged = len(arena.daemon.log)
        task_id = arena.begin(name)
        meanwhile(task_id)
        ending = arena.end(task_id)
        record_property("peak_mib", arena.peak // MIB)
        assert ending == SCENARIOS[name].ending
        assert arena.peak < 160 * MIB
        assert arena.daemon.status(task_id)["observation"]["cleanup"] == "verified"
        assert arena.daemon.status(arena.bystander)["status"] == "running"
        assert "Traceback" not in arena.daemon.log[logged:]
        return task_id

    return play


def answers(arena, task_id):
    return json.loads(arena.daemon.finish(task_id)["summary"])


def exported(arena, task_id):
    return [*(arena.daemon.state / "tasks" / task_id / "1/requests").iterdir()]


@pytest.mark.parametrize("name", SCENARIOS if SOAK else QUICK)
def test_only_its_own_task_is_affected(play, name):
    play(name)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("zcode: a byte too many as delta", "frame_over_limit"),
        ("codex: a byte too many as reply", "frame_over_limit"),
        ("zcode: 200 MiB with no newline", "frame_over_limit"),
        ("zcode: deep nesting", "invalid_frame"),
        ("codex: invalid UTF-8", "invalid_frame"),
        ("zcode: invalid UTF-8 in a large frame", "invalid_frame"),
    ],
)
def test_a_broken_frame_is_named_as_the_cause(arena, play, name, code):
    details = arena.daemon.details(play(name), "protocol_error")
    assert (details["error_code"], details["limit_bytes"]) == (code, LIMIT)
    assert details["frame_bytes"] <= LIMIT + MIB


@pytest.mark.parametrize("runtime", ["zcode", "codex"])
def test_a_request_of_16_mib_is_denied_as_too_large(arena, play, runtime):
    task_id = play(f"{runtime}: 16 MiB of wide text as permission")
    assert answers(arena, task_id) == {"denied": 1}
    assert arena.daemon.details(task_id, "interaction_request_oversized")["actual_bytes"] > MIB


def test_a_long_id_does_not_lose_a_patch(arena, play):
    assert answers(arena, play("codex: a patch whose id carries a signature")) == {"granted": 1}


def test_codex_gets_no_second_grant_under_a_resolved_id(arena, play):
    task_id = play("codex: a resolved request asked again")
    assert answers(arena, task_id) == {"granted": 1, "refused": 2}


def test_a_live_event_does_not_overtake_a_long_replay(arena, play):
    task_id = play("zcode: a long replay with a live event behind it")
    calls = [
        each["details"]["tool_call_id"] for each in arena.daemon.events(task_id, "tool_status")
    ]
    assert calls[:9_999] == [f"c{seq}" for seq in range(1, 10_000)]


@pytest.mark.parametrize("runtime", ["zcode", "codex"])
def test_a_request_that_is_withdrawn_while_it_is_read_does_not_wait(arena, play, runtime):
    def look(task_id):
        last = ["1:last" if runtime == "zcode" else "1:rpc-last"]
        wait_until(lambda: arena.daemon.status(task_id)["pending_requests"] == last)

    play(f"{runtime}: large requests withdrawn at once", look)


def test_a_request_that_is_costly_to_decode_is_denied(arena, play):
    task_id = play("zcode: requests nested near the limit of the stack")
    assert "granted" not in answers(arena, task_id)
    assert "512 levels" in arena.daemon.event(task_id, "interaction_request_oversized")["summary"]
    assert len(arena.daemon.events(task_id, "interaction_requested")) <= 1


def test_only_64_requests_wait_and_take_a_file_and_a_watch(arena, play):
    def look(task_id):
        arena.daemon.event(task_id, "interaction_requested", 64)
        declined = arena.daemon.details(task_id, "interaction_request_undeliverable", 1_000)
        assert declined["error_code"] == "interaction_limit_reached"
        assert len(arena.daemon.status(task_id)["pending_requests"]) == 64
        assert 0 < arena.watches <= 64

    task_id = play("zcode: a flood of distinct requests", look)
    assert (len(exported(arena, task_id)), arena.watches) == (64, 0)


@pytest.mark.skipif(not SOAK, reason="set SOAK=1")
@pytest.mark.parametrize("runtime", ["zcode", "codex"])
def test_an_attempts_requests_are_limited_in_number_and_size(arena, play, runtime):
    task_id = play(f"{runtime}: a flood of approved requests")
    assert answers(arena, task_id) == {"granted": 10_000, "denied": 100}

    task_id = play(f"{runtime}: a flood of withdrawn requests")
    assert 0 < sum(file.stat().st_size for file in exported(arena, task_id)) <= 64 * MIB
