"""Replay and the waits for subagents, on a mock clock and with a ZCode in memory."""

import json
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from zsupervisor.nurseries import open_background
from zsupervisor.runtimes import zcode
from zsupervisor.wire.frames import FrameSplitter
from zsupervisor.wire.parts import ITEM_LIMIT
from zsupervisor.wire.peer import Peer

UNAVAILABLE = "session_event_replay_unavailable"
FAILED = {"error": {"code": -32603, "message": "No"}}
EMPTY = {"result": {"events": []}}
DONE = {"resultType": "success", "response": "done"}
RESULT = {"inputSource": "background_task", "backgroundSource": "subagent"}
STALL_REMINDER = {"inputSource": "background_task"}
MESSAGE = {"inputSource": "subagent_message"}


def job(status, id="job"):
    return {"taskId": id, "taskKind": "subagent", "status": status}


class Runtime:
    def __init__(self):
        self.ours, self.theirs = trio.testing.memory_stream_pair()
        self.seq = 40
        self.subscription = {"eventSeq": 40}
        self.events, self.jobs, self.replays = [], [], []
        self.faults = []  # replies to `session/events`, in order; None is silence
        self.turn = None

    async def serve(self):
        splitter = FrameSplitter()
        async for chunk in self.theirs:
            for request in map(json.loads, splitter.feed(chunk)):
                if reply := self._reply(request["method"], request["params"]):
                    self._write({"id": request["id"], **reply})

    def _reply(self, method, params):
        if method == "session/events":
            self.replays.append((trio.current_time(), params))
            return self.faults.pop(0) if self.faults else {"result": {"events": self.events}}
        if method == "session/subscribe":
            return {"result": self.subscription}
        model = {"providerId": "sim", "modelId": "m1", "options": {"reasoningLevel": "high"}}
        models = {"current": model, "available": [{"ref": model}]}
        snapshot = {
            "session": {"sessionId": "s"},
            "settings": {"model": models, "mode": {"current": "build"}},
            "projection": {"backgroundJobs": self.jobs},
            "runtime": {"eventSeq": 30},
        }
        return {"result": snapshot}

    def _write(self, message):
        self.ours.receive_stream.put_data(json.dumps(message).encode() + b"\n")

    def emit(self, type, payload=None, live=True, **envelope):
        self.seq += 1
        event = {"type": type, "payload": payload or {}, "sessionId": "s", "seq": self.seq}
        self.events.append(event := event | {"turnId": "t1"} | envelope)
        if live:
            self._write({"method": "session/event", "params": event})

    def say(self, text, **how):
        self.emit("model.streaming", {"kind": "text_delta", "delta": text}, **how)

    @property
    def replay_times(self):
        return [time for time, _ in self.replays]

    @asynccontextmanager
    async def in_turn(self, rig):
        """The turn starts at time 0. Leaving the block waits for its outcome."""
        session = zcode.prepare(rig.plan()).connect(Peer(self.ours, self.ours), rig.host)

        async def run_turn():
            self.turn = await session.run_turn("prompt")

        async with open_background() as background:
            background.start_soon(self.serve)
            background.start_soon(session.peer.run, session)
            await session.open()
            with trio.fail_after(1000):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(run_turn)
                    await trio.testing.wait_all_tasks_blocked()
                    self.emit("turn.started")
                    yield


@pytest.fixture
def runtime():
    return Runtime()


async def test_replay_starts_after_10_s_of_silence_and_repeats_every_5(
    rig, runtime, autojump_clock
):
    async with runtime.in_turn(rig):
        await trio.sleep(9)
        runtime.say("live")
        await trio.sleep(1)
        runtime.say("missed", live=False)
        runtime.say("foreign", sessionId="other")
        runtime.say("foreign", turnId="other", live=False)
        await trio.sleep_until(26)
        runtime.say("again")
        runtime.emit("turn.completed", DONE, live=False)
    assert runtime.replay_times == [19, 24, 36]
    assert [params for _, params in runtime.replays] == [
        {"sessionId": "s", "afterSeq": seq} for seq in (42, 45, 46)
    ]
    assert rig.host.said == ["live", "missed", "again"]
    assert runtime.turn.responses == ["done"]


async def test_a_long_replay_is_read_in_pages(rig, runtime, autojump_clock):
    async with runtime.in_turn(rig):
        runtime.events.clear()
        for _ in range(ITEM_LIMIT + 1):
            runtime.say("x", live=False)
        runtime.emit("turn.completed", DONE, live=False)
        runtime.faults = [{"result": {"events": runtime.events[n:]}} for n in (0, ITEM_LIMIT)]
    assert runtime.replay_times == pytest.approx([10, 10], abs=0.1)
    assert runtime.replays[1][1]["afterSeq"] == 41 + ITEM_LIMIT
    assert len(rig.host.said) == ITEM_LIMIT + 1
    assert runtime.turn.responses == ["done"]


@pytest.mark.parametrize(
    ("faults", "calls"),
    [
        ([{"error": {"code": -32601, "message": "Method not found"}}], 1),
        ([FAILED, None, {"result": {}}], 3),
        ([FAILED, FAILED, EMPTY, FAILED, FAILED, FAILED], 6),
    ],
)
async def test_a_refusal_or_three_failures_in_a_row_end_replay(
    rig, runtime, autojump_clock, faults, calls
):
    runtime.faults = list(faults)
    async with runtime.in_turn(rig):
        await trio.sleep(100)
        runtime.emit("turn.completed", DONE)
    assert runtime.replay_times == [10 + 5 * call for call in range(calls)]
    assert rig.host.types.count(UNAVAILABLE) == 1
    assert runtime.turn.responses == ["done"]


@pytest.mark.parametrize(("subscription", "baseline"), [({"eventSeq": 40}, 40), ({}, 30)])
async def test_events_start_after_the_baseline(
    rig, runtime, autojump_clock, subscription, baseline
):
    runtime.subscription, runtime.seq = subscription, baseline - 1
    async with runtime.in_turn(rig):  # its `turn.started` is at the baseline
        runtime.emit("turn.started", turnId="t2")
        runtime.emit("turn.completed", DONE, turnId="t2")
    assert (runtime.turn.turn_id, trio.current_time()) == ("t2", 0)


@pytest.mark.parametrize(("gap", "live"), [(4.9, True), (4.9, False), (5.1, True)])
async def test_a_finished_subagent_has_5_s_to_start_its_turn(
    rig, runtime, autojump_clock, gap, live
):
    async with runtime.in_turn(rig):
        runtime.emit("session.updated", job("running"))
        runtime.emit("turn.completed", DONE)
        await trio.sleep(100)
        assert runtime.turn is None
        runtime.emit("session.updated", job("completed"))
        await trio.sleep(gap)
        runtime.emit("turn.started", RESULT, live, turnId="t2")
        runtime.emit("turn.completed", DONE | {"response": "repeated"}, live)
        runtime.emit("turn.completed", DONE, live, turnId="t2")
    assert runtime.turn.responses == ["done"] * (2 if gap < 5 else 1)
    assert trio.current_time() < 106


async def background_turn(runtime, response, started):
    await trio.sleep(1)
    runtime.emit("turn.started", started, turnId=response)
    runtime.emit("turn.completed", DONE | {"response": response}, turnId=response)
    await trio.sleep(1)


@pytest.mark.parametrize("interim", [STALL_REMINDER, MESSAGE])
async def test_a_turn_about_a_running_subagent_is_not_its_result(
    rig, runtime, autojump_clock, interim
):
    async with runtime.in_turn(rig):
        runtime.emit("session.updated", job("running"))
        runtime.emit("turn.completed", DONE)
        await background_turn(runtime, "interim", interim)
        runtime.emit("session.updated", job("completed"))
        await background_turn(runtime, "final", RESULT)
    assert runtime.turn.responses == ["done", "interim", "final"]
    assert trio.current_time() == 4


async def test_a_subagent_that_is_woken_again_hands_in_another_result(rig, runtime, autojump_clock):
    async with runtime.in_turn(rig):
        for status in "running", "completed", "completed", "running":
            runtime.emit("session.updated", job(status))
        runtime.emit("turn.completed", DONE | {"backgroundSubagentResultConsumed": True})
        await trio.sleep(1)
        runtime.emit("session.updated", job("completed"))
        await background_turn(runtime, "final", RESULT)
    assert runtime.turn.responses == ["done", "final"]
    assert trio.current_time() == 3


async def test_a_result_taken_within_the_turn_is_not_waited_for(rig, runtime, autojump_clock):
    async with runtime.in_turn(rig):
        runtime.emit("session.updated", job("running"))
        runtime.emit("session.updated", job("completed"))
        runtime.emit("turn.completed", DONE | {"backgroundSubagentResultConsumed": True})
    assert trio.current_time() == 0


async def test_a_subagent_that_only_the_snapshot_shows_is_waited_for(rig, runtime, autojump_clock):
    runtime.jobs = [job("running", "of an earlier process")]
    async with runtime.in_turn(rig):
        runtime.jobs.append(job("running"))
        runtime.emit("tool.updated", {"kind": "result", "toolCallId": "c"})
        runtime.emit("turn.completed", DONE)
        await trio.sleep(100)
        assert runtime.turn is None
        runtime.jobs[-1] = job("failed")
    assert runtime.turn.responses == ["done"]


async def test_a_shell_jobs_turn_is_not_followed(rig, runtime, autojump_clock):
    async with runtime.in_turn(rig):
        runtime.emit("turn.completed", DONE)
        source = {"inputSource": "background_task", "backgroundSource": "bash"}
        runtime.emit("turn.started", source, turnId="t2")
    assert (runtime.turn.responses, trio.current_time()) == (["done"], 0)
