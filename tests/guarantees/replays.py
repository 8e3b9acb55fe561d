"""ZCode's replays at their largest. A failed prompt is the quickest way to be asked for one."""

import os

from tests.guarantees.bad_child import HOLE, REPORT, encode
from tests.guarantees.scenarios import BROKEN, FILLINGS, scenario


def replay(child, events, *filling):
    child.start()
    child.send({"method": "state.updated", "params": {"reason": "prompt_failed"}})
    call = child.serve_until("session/events")
    child.send({"id": call["id"], "result": {"events": events}}, *filling)


@scenario(BROKEN, runtimes=["zcode"], starts=False)
def a_replay_of_tiny_events(child):
    replay(child, HOLE, (b"[", b"0,", b"0]"))


@scenario(BROKEN, runtimes=["zcode"], starts=False)
def a_replay_of_one_large_event(child):
    replay(child, [child.tool_output(HOLE)["params"]], FILLINGS["tiny items"])


@scenario(BROKEN, runtimes=["zcode"], starts=False)
def a_long_replay_with_a_live_event_behind_it(child):
    *replayed, live = [child.tool(f"c{seq}")["params"] | {"seq": seq} for seq in range(1, 10_001)]
    replay(child, replayed)
    child.send({"method": "session/event", "params": live})


@scenario(runtimes=["zcode"], starts=False)
def a_replayed_ending_and_an_exit_at_once(child):
    (ending,) = child.ending(encode({"summary": "{}", **REPORT}).decode())
    replay(child, [child.delta("x")["params"]] * 5_000 + [ending["params"]])
    os._exit(0)
