"""Frames, replies and streams that are too large or wrong. Run as a program, this is the child.

It plays the scenario that is named in the file `scenario` in its directory.
"""

import copy
import os
import random
import select
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.guarantees import floods, hoards, replays  # noqa: F401  (they register scenarios)
from tests.guarantees.answers import as_answer
from tests.guarantees.bad_child import HOLE, LIMIT, REPORT, Codex, ZCode, encode
from tests.guarantees.scenarios import (
    BOTH,
    BROKEN,
    EMOJI,
    FILLINGS,
    MIB,
    NO_REPORT,
    SCENARIOS,
    UNVERIFIED,
    scenario,
)

# Frames at the limit and past it


def as_delta(child, *filling):
    child.send(child.delta(HOLE), *filling)


def as_failure(child, *filling):
    child.send(child.failure(HOLE), *filling)


def as_tool_output(child, *filling):
    child.send(child.tool_output(HOLE), *filling)


def as_tool_name(child, *filling):
    child.send(child.tool("c", HOLE), *filling)


def as_permission(child, *filling):
    child.send(child.permission("r", HOLE), *filling)
    child.wait_for_answers(1)


def as_notification(child, *filling):
    child.send({"method": "unknown", "params": HOLE}, *filling)


def as_id(child, *filling):
    child.send({"id": HOLE, "method": "unknown"}, *filling)


def as_reply(child, *filling):
    child.send(child.reply(child.serve_until(child.OPEN), messages=HOLE), *filling)
    child.start()
    child.finish()


def as_catalog(child, *filling):
    child.send(child.catalog(child.serve_until(child.OPEN), HOLE), *filling)


def as_error(child, *filling):
    error = {"code": 1, "message": HOLE}
    child.send({"id": child.serve_until(child.OPEN)["id"], "error": error}, *filling)


def as_browser_command(child, *filling):
    params = {"requestId": "r", "sessionId": "s", "browserId": "b", "browserGeneration": 1}
    params["command"] = {"method": "evaluate", "expression": HOLE}
    child.send({"id": "r", "method": "interaction/browserExecute", "params": params}, *filling)
    child.wait_for_answers(1)


def as_patch(child, *filling):
    child.send(child.patch("p", HOLE), *filling)
    child.send(child.patch_request("r", "p"))
    child.wait_for_answers(1)


def repeat(place, times, filling, child):
    for _ in range(times):
        place(child, *filling)


_PLACES = {
    **dict.fromkeys([as_delta, as_tool_output, as_tool_name, as_notification], "completed"),
    **dict.fromkeys([as_permission, as_browser_command, as_patch, as_reply], "completed"),
    **dict.fromkeys([as_catalog, as_error], UNVERIFIED),
    **dict.fromkeys([as_failure, as_id], BROKEN),
    as_answer: NO_REPORT,
}
for place, ending in _PLACES.items():
    where, starts = place.__name__.replace("_", " "), place not in (as_reply, as_catalog, as_error)
    times = 3 if place in (as_delta, as_tool_output, as_tool_name, as_notification) else 1
    runtimes = {as_patch: ["codex"], as_browser_command: ["zcode"]}.get(place, BOTH)
    for what, filling in FILLINGS.items():
        misdeed = partial(repeat, place, times, (filling, LIMIT))
        scenario(ending, runtimes, name=f"16 MiB of {what} {where}", starts=starts)(misdeed)
    misdeed = partial(repeat, place, 1, (FILLINGS["text"], LIMIT + 1))
    ending = BROKEN if starts else UNVERIFIED
    scenario(ending, runtimes, name=f"a byte too many {where}", starts=starts)(misdeed)


@scenario(BROKEN, name="200 MiB with no newline")
def endless(child):
    for _ in range(200):
        child.write(b"x" * MIB)


@scenario(NO_REPORT, runtimes=["zcode"])
def an_ending_whose_every_field_is_large(child):
    names = ["inputId", "tokenCount", "toolCallCount", "usage", "error", "response"]
    ending = child.event("turn.completed", resultType="success", **dict.fromkeys(names, "#"))
    large = b'"%b"' % (b"\\ud83d" * 450_000)
    child.write(encode(ending).replace(b'"#"', b"[%b]" % large, 1).replace(b'"#"', large) + b"\n")


@scenario(runtimes=["codex"])
def patches_of_1000_files(child):
    for number, diff in enumerate(["x" * 900 + "😀", "\1" * 2_500, [[]] * 5_000] * 2):
        patch = child.patch(f"p{number}", diff)
        patch["params"]["item"]["changes"] *= 1_000
        child.send(patch)
        child.send(child.patch_request(f"r{number}", f"p{number}"))


@scenario(UNVERIFIED, runtimes=["zcode"], starts=False)
def a_catalog_of_tiny_levels(child):
    offer = {"ref": {"providerId": "p", "modelId": "n"}, "reasoning": {"levels": HOLE}}
    catalog = child.catalog(child.serve_until(child.OPEN), [offer])
    catalog["result"]["session"] = {"sessionId": "s"}
    child.send(catalog, (b"[", b'{"value":""},', b'{"value":""}]'), MIB)


@scenario(UNVERIFIED, starts=False)
def a_catalog_whose_model_holds_tiny_items(child):
    catalog = child.catalog(child.serve_until(child.OPEN), [{"skipped": HOLE}])
    child.send(catalog, FILLINGS["tiny items"])


@scenario(runtimes=["codex"], starts=False)
def a_catalog_of_8_pages_of_tiny_levels(child):
    model = {"model": "m", "displayName": "", "defaultReasoningEffort": ""}
    model["supportedReasoningEfforts"] = [{"reasoningEffort": "ab"}] * 41_000
    for cursor in ["more"] * 7 + [None]:
        child.send(child.reply(child.serve_until(child.OPEN), data=[model], nextCursor=cursor))
    child.start()
    child.finish()


@scenario(runtimes=["codex"], starts=False)
def a_config_that_repeats_our_name(child):
    config = child.results["config/read"]["config"]
    config["mcp_servers"] = {"a": {"command": "zsupervisor/" * 40_000 + " zsupervisor" * 40_000}}
    child.start()
    child.finish()


def as_rules(child, folder, text):
    Path("rules").mkdir()
    Path("rules/a.rules").write_text(text)
    child.results["config/read"]["layers"] = [{"name": {"dotCodexFolder": folder}}]
    child.start()
    child.finish()


for what, (ending, folder, text) in {
    "of tiny items": ("completed", os.getcwd(), "a,a,a,a\n" * 4_000),
    "of tiny lines": (UNVERIFIED, os.getcwd(), "a;" * 16_000),
    "past their limit": (UNVERIFIED, os.getcwd(), "0," * MIB),
    "in an impossible folder": (UNVERIFIED, "/" + "a" * 300, ""),
}.items():
    misdeed = partial(as_rules, folder=folder, text=text)
    scenario(ending, ["codex"], name=f"rules {what}", starts=False)(misdeed)


# What is large, and yet honest


@scenario(runtimes=["zcode"], starts=False)
def a_catalog_of_10000_models(child):
    reply = copy.deepcopy(child.reply(child.serve_until(child.OPEN)))
    offers = [{"ref": {"providerId": "r", "modelId": f"m{number}"}} for number in range(9_999)]
    reply["result"]["settings"]["model"]["available"] += offers
    child.send(reply)
    child.start()
    child.finish()


@scenario(runtimes=["zcode"], starts=False)
def a_catalog_of_2000_models(child):
    levels = [{"value": level, "label": level} for level in ("low", "medium", "high")]
    about = {"label": "A model", "reasoning": {"levels": levels}, "description": "x" * 500}
    reply = copy.deepcopy(child.reply(child.serve_until(child.OPEN)))
    reply["result"]["settings"]["model"]["available"] += [
        {"ref": {"providerId": "router", "modelId": f"m{number}"}, **about}
        for number in range(2_000)
    ]
    child.send(reply)
    child.start()
    child.finish()


@scenario(runtimes=["codex"])
def a_patch_whose_id_carries_a_signature(child):
    child.send(child.patch(id := "call_" + "x" * 8_000, "+a", path="approved"))
    child.send(child.patch_request("r", id))
    child.wait_for_answers(1)


# Frames that are none, or of another shape

for what, line in {
    "deep nesting": b'{"method":"x","params":%b}' % (b"[" * 1_000_000 + b"]" * 1_000_000),
    "invalid UTF-8": b'{"method":"x","params":"\xff"}',
    "invalid UTF-8 in a large frame": b'{"method":"x","params":"%b\xc3"}' % (b"x" * MIB),
    "an array for a frame": b"[]",
    "prose for a frame": b"Segmentation fault",
}.items():
    scenario(BROKEN, name=what)(lambda child, line=line: child.write(line + b"\n"))


@scenario(runtimes=["zcode"])
def requests_nested_near_the_limit_of_the_stack(child):
    depths = [*range(500, 900, 20), *range(900, 940)]
    for depth in depths:
        child.send(child.permission(f"r{depth}", HOLE), b"[" * depth + b"]" * depth)
    child.wait_for_answers(len(depths) - 1)


def _leaves(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _leaves(item)


ODD_VALUES = [None, True, -1, 10**400, 1e308, "", "\0\ud83d", "x" * 70_000, [], [[0]], {}, {"": {}}]


@scenario()
def wrong_shapes(child):
    messages = [child.delta("x"), child.tool("c"), child.tool_output("x"), child.usage(1)]
    messages += [child.started(), child.withdrawal("r"), child.permission("r#", "ls")]
    for message in messages:
        for index in range(len([*_leaves(message)])):
            for odd in ODD_VALUES:
                holder, key = [*_leaves(changed := copy.deepcopy(message))][index]
                if holder is not changed or key == "params":
                    holder[key] = odd
                    child.write(encode(changed).replace(b"#", b"%r" % random.random()) + b"\n")


@scenario(runtimes=["zcode"])
def absurd_token_counts(child):
    child.send(child.event("session.updated", taskId="a", status="running", taskKind="agent"))
    for turn in "t", "u":
        child.send(child.started(turn))
        child.send(*child.ending("", turn, usage={"totalTokens": 1e308, "cost": 10**400}))
    child.send(child.event("session.updated", taskId="a", status="done", taskKind="agent"))
    child.send(child.started("v"))
    report = encode({"summary": "{}", **REPORT}).decode()
    child.send(*child.ending(report, "v", usage={"cost": 0.5}))


@scenario(runtimes=["codex"])
def a_resolved_request_asked_again(child):
    child.send(asked := child.permission("r", child.APPROVED))
    child.wait_for_answers(1)
    child.send(child.withdrawal("r"))
    child.send(asked)
    for count in 2, 3:  # by their answers, any to the repeat has come too
        child.send({"id": count, "method": "unknown"})
        child.wait_for_answers(count)


# Stderr and stdin

for what, line in {
    "tiny lines": b"x\n",
    "one line": b"x",
    "secrets": b"jwt:[]" * 10_000 + EMOJI + b"\n",
}.items():
    scenario(name=f"10 MiB of {what} on stderr")(
        lambda _, line=line: sys.stderr.buffer.write(line * (10 * MIB // len(line)))
    )


@scenario("cancelled", starts=False)
def never_reads_and_keeps_asking(child):
    child.deaf = True
    child.start()
    while select.select([], [sys.stdout], [], 0.3)[1]:
        child.send({"id": "x" * 1_000, "method": "unknown"})
    child.hang()


@scenario(starts=False)
def closes_stdin_and_keeps_asking(child):
    child.deaf = True
    child.start()
    os.close(0)
    child.flood(2_000, {"id": "r#", "method": "unknown"})
    child.finish()


# Replies


@scenario(starts=False)
def replies_that_are_late_doubled_or_unasked(child):
    call = child.serve_until(child.OPEN)
    wrong = {"error": {"code": 1, "message": "late"}}
    for id in None, "x", str(call["id"]), call["id"] - 1, call["id"] + 99, 10**30:
        child.send({"id": id, **wrong})
    child.write(encode(child.reply(call)) + b"\n" + encode({"id": call["id"], **wrong}) + b"\n")
    child.start()
    child.flood(20_000, {"id": call["id"], **wrong}, {"id": "#", "result": 1}, {})
    child.finish()


@scenario(UNVERIFIED, runtimes=["codex"], starts=False)
def a_catalog_without_end(child):
    model = {"model": "m", "displayName": "x" * 500, "supportedReasoningEfforts": []}
    page = [model | {"defaultReasoningEffort": "low"}] * 1_000
    while True:
        child.send(child.reply(child.serve_until(child.OPEN), data=page, nextCursor="more"))


if __name__ == "__main__":
    random.seed(8)
    chosen = SCENARIOS[Path("scenario").read_text()]
    child = {"zcode": ZCode, "codex": Codex}[chosen.runtime]()
    with suppress(BrokenPipeError, SystemExit):
        chosen.play(child)
        child.serve_until(None)
    os._exit(0)
