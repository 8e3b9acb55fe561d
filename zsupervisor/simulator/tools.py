"""Steps that are tool calls: their events, their permissions and their real effects."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable

from .turn import Actor
from .values import Json, merge, new_id, now

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen

ASKS_IN = {"Bash": ("build", "edit"), "Write": ("build",), "Edit": ("build",)}
OPTIONS = [
    {"optionId": option, "kind": kind, "name": name, "response": {"decision": decision}}
    for option, kind, name, decision in [
        ("allow_once", "allow_once", "Allow once", "allow"),
        ("allow_project", "allow_always", "Always allow in this project", "allow"),
        ("deny", "deny", "Deny", "deny"),
    ]
]

STUBBORN = """
import os, signal, time
if os.fork(): os._exit(0)
os.setsid()
if os.fork(): os._exit(0)
for number in signal.SIGTERM, signal.SIGHUP, signal.SIGINT:
    signal.signal(number, signal.SIG_IGN)
os.write(2, b"%d" % os.getpid())
os.close(2)
time.sleep(600)
"""


class ToolFailed(Exception):
    """Fails the tool call, not the turn."""


class ToolCall:
    def __init__(self, actor: Actor, name: str, arguments: Json) -> None:
        self.actor = actor
        self.name = name
        self.arguments = arguments
        self.answer = ""
        self.ids = {"toolCallId": new_id("call"), "toolName": name}

    def run(self, effect: Callable[[], str], ask: Json = None) -> str | None:
        """Announce the call, get leave and apply `effect`. Returns its output, None on failure.

        `ask` is a step's key of that name, or a function that gets the leave itself.
        """
        actor = self.actor
        actor.tool_calls += 1
        if actor.origin:
            self._update("scheduled", input=self.arguments)
        else:
            actor.emit(
                "model.streaming", {"kind": "tool_call", **self.ids, "input": self.arguments}
            )
            self._update("scheduled", inputOmitted=True)
        output = None
        try:
            self._authorise(ask)
            began = now()
            self._update("started", startedAt=began)
            output = effect()
            result = {"success": True, "content": output}
            self._update("result", result=result, duration=now() - began)
        except (ToolFailed, OSError) as error:
            self._update("error", error={"type": "ToolError", "message": str(error)})
        actor.request_model()
        return output

    def _update(self, kind: str, **details: Json) -> None:
        source = {"source": "subagent"} if self.actor.origin else {}
        self.actor.emit("tool.updated", {"kind": kind, **self.ids, **source, **details})

    def request(self, details: Json) -> Json:
        """The params of a reverse request about this call."""
        params = self.actor.identity() | self.ids | {"input": self.arguments} | details
        return merge(params, {"origin": self.actor.origin})

    def _authorise(self, ask: Json) -> None:
        session = self.actor.session
        if callable(ask):
            ask()
            return
        if ask is None and session.planning and self.name in ASKS_IN:
            verdict = {"decision": "deny", "reason": "Plan mode allows no changes"}
        elif (ask is None and session.mode not in ASKS_IN.get(self.name, ())) or ask is False:
            return
        else:
            verdict = self._ask_permission(ask if isinstance(ask, dict) else {})
        self.actor.emit("permission.resolved", {"toolCallId": self.ids["toolCallId"], **verdict})
        if verdict["decision"] not in ("allow", "modify"):
            self.actor.report["issues"].append(f"{self.name} was denied.")
            raise ToolFailed(verdict.get("reason", "Permission denied"))

    def _ask(self, method: str, extras: Json) -> tuple[str, Json]:
        """The request's id and the host's reply. ZCode counts a question as a permission too."""
        actor = self.actor
        details = {"reason": f"{self.name} needs approval", "riskLevel": "high", "options": OPTIONS}
        params = self.request(details)
        request_id = params["requestId"]
        pending = merge(params, {"sessionId": None, "turnId": None})
        actor.session.permissions[request_id] = pending | {"requestedAt": now()}
        actor.emit("permission.requested", pending)
        try:
            return request_id, actor.call(method, merge(params, extras))
        finally:
            del actor.session.permissions[request_id]

    def _ask_permission(self, patch: Json) -> Json:
        request_id, reply = self._ask("interaction/requestPermission", patch)
        result = reply.get("result") or {"decision": "deny", "reason": reply["error"]["message"]}
        self.arguments = result.pop("modifiedInput", self.arguments)
        result.pop("permissionUpdates", None)
        return {"requestId": request_id, **result}

    def ask_user(
        self, question: str, choices: list[str], schema: Json, grants: Callable[[str], bool]
    ) -> None:
        """Sets `answer`. The call fails unless the host accepts, with an answer that `grants`."""
        options = [{"value": choice, "label": choice} for choice in choices]
        questions = [{"question": question, "header": self.name, "options": options}]
        extras = dict.fromkeys(("reason", "riskLevel", "options")) | {
            "prompt": f"Tool {self.name} requires user interaction",
            "questions": questions,
            "schema": {"toolName": self.name, **schema},
        }
        request_id, reply = self._ask("interaction/requestUserInput", extras)
        result = reply.get("result", {})
        accepted = result.get("action") == "accept"
        content = result.get("content", {}) if accepted else {}
        self.answer = str(content.get("answers", {}).get(question, content.get("answer", "")))
        granted = accepted and grants(self.answer.strip())
        verdict = {"requestId": request_id, "decision": "allow" if granted else "deny"}
        self.actor.emit("permission.resolved", {"toolCallId": self.ids["toolCallId"], **verdict})
        if not granted:
            raise ToolFailed(self.answer or f"{self.name} was declined")


class Shell:
    """A command in its own session, which a signal to the runtime's group does not reach."""

    def __init__(self, actor: Actor, command: str) -> None:
        import subprocess

        self._peer = actor.peer
        self._output = os.memfd_create("output")  # A pipe would wait for daemonised children.
        self._process: Popen[bytes] = subprocess.Popen(
            command,
            shell=True,
            cwd=actor.session.workspace["workspacePath"],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._peer.tool_groups.add(self.pid)
        self._peer.record("spawn", child=self.pid, command=command)
        self._peer.start(self._reap)

    def _reap(self) -> None:
        self._process.wait()
        self._peer.tool_groups.discard(self.pid)
        self._peer.wake()

    def _exited(self) -> bool:
        return self.pid not in self._peer.tool_groups

    def finish(self, actor: Actor) -> str:
        """Wait for the output. If `actor` is stopped: SIGTERM, 1.5 s, SIGKILL."""
        with open(self._output, errors="replace") as output:
            try:
                actor.wait(self._exited)
            finally:
                for number in signal.SIGTERM, signal.SIGKILL:
                    if not self._exited():
                        self._peer.signal_tool(self.pid, number)
                        self._peer.wait(self._exited, 1.5)
            output.seek(0)
            if code := self._process.returncode:
                raise ToolFailed(f"Exit code {code}\n{output.read()}")
            return output.read()


def spawn_stubborn() -> int:
    """Leave a descendant that only SIGKILL ends. Returns its pid once it has dug in."""
    import subprocess

    argv = [sys.executable, "-I", "-S", "-c", STUBBORN]
    done = subprocess.run(
        argv, env={}, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
    )
    return int(done.stderr)
