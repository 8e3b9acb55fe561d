"""The script language. A step is an object whose first key names a function here.

That key's value is the function's first argument, and the other keys are its keywords.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable

from . import MARKER
from .jobs import Job
from .peer import Call
from .tools import Shell, ToolCall, ToolFailed, spawn_stubborn
from .turn import Actor, Turn, failure
from .values import Json, encode, expand, merge, new_id, read_json

STEPS: dict[str, Callable[..., Json]] = {}
BATCH_BYTES = 65536
PLAN_QUESTION = "Review this implementation plan."
NESTED_SCRIPTS = ("subagent", "then")


def step(handler: Callable[..., Json]) -> Callable[..., Json]:
    STEPS[handler.__name__] = handler
    return handler


def play_prompt(actor: Actor, prompt: str) -> None:
    """Play the prompt's first script, or the default one. A faulty script fails the turn."""
    starts = [at for opener in '["' if (at := prompt.find(MARKER + opener)) >= 0]
    script = actor.peer.options["script"]
    try:
        if starts:
            script, _ = json.JSONDecoder().raw_decode(prompt, min(starts) + len(MARKER))
        play(actor, read_json(script) if isinstance(script, str) else script)
    except (LookupError, OSError, TypeError, ValueError) as error:
        actor.peer.record("violation", problem=f"Bad script: {error!r}")
        raise failure({"type": "ScriptError", "message": f"Bad script: {error!r}"}) from None


def play(actor: Actor, script: list[Json]) -> None:
    for written in script:
        actor.wait(timeout=0)
        (name, value), *keywords = (
            (key, item if key in NESTED_SCRIPTS else expand(item, actor.saved))
            for key, item in dict(written).items()
        )
        arguments = dict(keywords)
        label = arguments.pop("save", None)
        actor.saved[label] = STEPS[name](actor, value, **arguments)


def repeat(actor: Actor, send: Callable[[int], None], size: int, count: int, every: float) -> None:
    """Send `count` items of `size` bytes, on a schedule that does not drift or else in batches."""
    batch = 1 if every else BATCH_BYTES // (size + 1) + 1
    began = time.monotonic()
    for sent in range(0, count, batch):
        actor.wait(timeout=max(0, began + sent * every - time.monotonic()))
        send(min(batch, count - sent))


# The model


def stream(actor: Actor, kind: str, delta: str, count: int, every: float) -> None:
    message = f"msg_{actor.model_requests}"
    payload = {"kind": kind, "delta": delta, "done": False, "assistantMessageId": message}
    repeat(
        actor, lambda n: actor.emit("model.streaming", payload, n), len(delta) + 300, count, every
    )


@step
def text(actor: Actor, delta: str, count: int = 1, every: float = 0) -> None:
    stream(actor, "text_delta", delta, count, every)


@step
def think(actor: Actor, delta: str, count: int = 1, every: float = 0) -> None:
    stream(actor, "reasoning_delta", delta, count, every)


@step
def report(actor: Actor, fields: Json) -> None:
    actor.report = merge(actor.report, fields)


@step
def end(actor: Actor, patch: Json, linger: float = 0) -> None:
    if not isinstance(actor, Turn):
        raise ValueError("only a turn can end")
    actor.finish(patch, linger)


@step
def fail(actor: Actor, error: Json) -> None:
    raise failure(error)


# Tools


@step
def tool(
    actor: Actor,
    name: str,
    input: Json = None,
    output: str = "",
    error: str | None = None,
    ask: Json = None,
) -> str | None:
    def effect() -> str:
        if error is not None:
            raise ToolFailed(error)
        return output

    return ToolCall(actor, name, input or {}).run(effect, ask)


@step
def write(actor: Actor, path: str, content: str = "", ask: Json = None) -> str | None:
    root = actor.session.workspace["workspacePath"]
    call = ToolCall(actor, "Write", {"file_path": os.path.join(root, path), "content": content})

    def effect() -> str:
        target = call.arguments["file_path"]
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(target, "w", encoding="utf-8") as file:
            file.write(call.arguments["content"])
        actor.report["files_changed"].append(os.path.relpath(target, root))
        return f"Wrote {target}"

    return call.run(effect, ask)


@step
def shell(
    actor: Actor, command: str, ask: Json = None, background: bool = False, then: Json = ()
) -> str | None:
    flags = {"run_in_background": True} if background else {}
    call = ToolCall(actor, "Bash", {"command": command, **flags})

    def effect() -> str:
        process = Shell(actor, call.arguments["command"])
        if not background:
            return process.finish(actor)
        job = Job(call, {"taskKind": "bash", "command": command, "pid": process.pid})
        return job.start(process.finish, follow_up(then))

    return call.run(effect, ask)


@step
def subagent(
    actor: Actor, script: Json, then: Json = (), gap: float = 0, absorb: bool = False
) -> str | None:
    call = ToolCall(actor, "Agent", {"description": "A simulated subagent"})
    child = {"childSessionId": new_id("sess")}

    def work(helper: Actor) -> None:
        parent = {"parentSessionId": actor.session.id, "parentToolCallId": call.ids["toolCallId"]}
        helper.origin = {"kind": "subagent", "childTurnId": new_id("turn"), **child, **parent}
        helper.origin |= {"agentId": new_id("agent"), "agentType": "general-purpose"}
        play(helper, script)

    job = Job(call, {"taskKind": "subagent", **child, **call.arguments})
    output = call.run(lambda: job.start(work, None if absorb else follow_up(then), gap))
    if absorb:
        actor.absorbed_subagent = actor.wait(lambda: job.ended)
    return output


def follow_up(script: Json) -> Callable[[Actor], None] | None:
    return None if script is None else lambda turn: play(turn, script)


@step
def question(actor: Actor, wording: str, options: Json = ("Yes", "No")) -> str | None:
    choices = [{"label": option} for option in options]
    call = ToolCall(
        actor, "AskUserQuestion", {"questions": [{"question": wording, "options": choices}]}
    )
    return call.run(
        lambda: call.answer, lambda: call.ask_user(wording, options, {}, lambda _: True)
    )


@step
def plan(actor: Actor, proposal: str) -> str | None:
    call, session = ToolCall(actor, "ExitPlanMode", {"plan": proposal}), actor.session

    def ask() -> None:
        details = {"interaction": "plan_approval"}
        call.ask_user(PLAN_QUESTION, ["approve"], details, lambda answer: answer == "approve")

    def effect() -> str:
        session.set_mode("build" if session.mode == "plan" else session.mode)
        session.save()
        return "approved"

    output = call.run(effect, ask)
    if session.planning and not call.answer and isinstance(actor, Turn):
        actor.finish({"response": ""})  # Only feedback lets the model speak again.
    return output


# The wire


@step
def request(
    actor: Actor, method: str, params: Json = None, wait: bool = True, count: int = 1
) -> Json:
    reply = {}
    for _ in range(count):
        filled = merge(actor.identity(), params or {})
        if wait:
            reply = actor.call(method, filled)
        else:
            actor.peer.announce(Call(method, filled))
    return reply.get("result", reply)


@step
def event(
    actor: Actor, kind: str, payload: Json = None, envelope: Json = None, count: int = 1
) -> None:
    size = len(encode(payload)) + 300
    repeat(actor, lambda n: actor.emit(kind, payload or {}, n, envelope), size, count, 0)


@step
def notify(actor: Actor, method: str, params: Json = None) -> None:
    actor.peer.notify(method, params or {})


@step
def withhold(actor: Actor, on: bool) -> None:
    actor.session.withholding = on


@step
def stdout(actor: Actor, latin1: str, count: int = 1) -> None:
    data = latin1.encode("latin-1")
    repeat(actor, lambda n: actor.peer.write(data * n), len(data), count, 0)


@step
def stderr(actor: Actor, message: str, count: int = 1) -> None:
    data = message.encode()
    repeat(actor, lambda n: actor.peer.write(data * n, 2), len(data), count, 0)


@step
def frame(actor: Actor, size: int) -> None:
    head, tail = b'{"method":"process/resourceSample","params":{"padding":"', b'"}}'
    actor.peer.write(head.ljust(size - len(tail), b"x") + tail + b"\n")


# Time and the process


@step
def sleep(actor: Actor, seconds: float) -> None:
    actor.wait(timeout=seconds)


@step
def hang(actor: Actor, _: Json) -> None:
    actor.wait()


@step
def wait_for(actor: Actor, path: str) -> None:
    while not os.path.exists(path):
        actor.wait(timeout=0.005)


@step
def mark(actor: Actor, value: Json) -> None:
    actor.peer.record("mark", value=value)


@step
def deaf(actor: Actor, on: bool) -> None:
    actor.peer.reading = not on
    actor.peer.wake()


@step
def stubborn(actor: Actor, pid_file: str | bool) -> None:
    pid = spawn_stubborn()
    actor.peer.record("spawn", child=pid, command="stubborn")
    if isinstance(pid_file, str):
        with open(f"{pid_file}.new", "w") as file:
            file.write(str(pid))
        os.replace(f"{pid_file}.new", pid_file)


@step
def crash(actor: Actor, code: int) -> None:
    if code >= 0:
        os._exit(code)
    os.kill(os.getpid(), -code)
    actor.wait()
