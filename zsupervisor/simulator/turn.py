"""Who plays a script: the process itself, a turn, or a subagent."""

from __future__ import annotations

import time
from collections.abc import Callable

from .peer import Call, Peer
from .providers import reference
from .session import Session
from .values import Json, encode, merge, new_id, now

USAGE = {
    "inputTokens": 100,
    "outputTokens": 20,
    "totalTokens": 120,
    "cacheReadTokens": 0,
    "cacheWriteTokens": 0,
    "reasoningTokens": 0,
    "webFetchRequests": 0,
    "webSearchRequests": 0,
    "source": "provider",
}
PLAN_ACCESS = {
    "type": "zhipu-account",
    "accountType": "zai",
    "mode": "individual-coding-plan",
    "entitled": True,
}


class Stopped(Exception):
    """The turn was stopped, or its session closed."""


class Ended(Exception):
    """Ends the turn with this event."""

    def __init__(self, event: str, payload: Json, linger: float = 0) -> None:
        self.event = event
        self.payload = payload
        self.linger = linger


def failure(error: Json) -> Ended:
    return Ended("turn.failed", {"error": error, "turnPhase": "model_request"})


class Actor:
    """What every step needs. Before a session exists, steps that send events fail."""

    def __init__(self, peer: Peer, session: Session | None = None) -> None:
        self.peer = peer
        self._session = session
        self.turn_id: str | None = None
        self.origin: Json = None
        self.stopped = False
        self.saved: Json = {}
        self.tool_calls = 0
        self.model_requests = 0
        self.absorbed_subagent = False
        self.report: Json = {
            "summary": "The simulated agent finished.",
            "files_changed": [],
            "tests": [],
            "issues": [],
            "needs_master_decision": False,
        }

    @property
    def session(self) -> Session:
        if self._session is None:
            raise ValueError("this step needs a session")
        return self._session

    def wait(self, until: Callable[[], object] = bool, timeout: float | None = None) -> bool:
        """Wait for `until()` (by default, for ever), or raise Stopped."""

        def halted() -> bool:
            return self.stopped or (self._session is not None and self._session.closed)

        reached = self.peer.wait(lambda: halted() or until(), timeout)
        if halted():
            raise Stopped
        return reached

    def stop(self) -> None:
        self.stopped = True
        self.peer.wake()

    def emit(self, kind: str, payload: Json, count: int = 1, envelope: Json = None) -> None:
        event = merge({"type": kind, "payload": payload}, {"turnId": self.turn_id})
        self.session.emit(event, count, envelope)

    def identity(self) -> Json:
        """The ids with which a reverse request starts."""
        ids = {"sessionId": self._session and self._session.id, "turnId": self.turn_id}
        if self.origin:  # A subagent asks in its parent's session, but names its own turn.
            ids["turnId"] = self.origin["childTurnId"]
        return merge({"requestId": new_id("req")}, ids)

    def call(self, method: str, params: Json, timeout: float | None = None) -> Json:
        """Make a reverse request and return its reply, `{"result": …}` or `{"error": …}`."""
        call = Call(method, params)
        self.peer.announce(call)
        return self.reply_to(call, timeout)

    def reply_to(self, call: Call, timeout: float | None) -> Json:
        if call.method in ("interaction/requestPermission", "interaction/requestUserInput"):
            gap = 1
            while not self.wait(lambda: call.reply, gap * self.peer.options["reannounce"]):
                self.peer.announce(call)
                gap = min(gap * 2, 10)
        self.wait(lambda: call.reply, timeout)
        return call.reply or {"error": {"code": -32022, "message": f"{call.method} timed out"}}

    def request_model(self) -> None:
        """Pretend to call the provider, first asking the host for a plan's key."""
        session = self.session
        if session.model is None or session.model not in session.providers.models:
            raise failure({"type": "ModelError", "code": "-32031", "message": "No usable model"})
        provider, model = session.model
        key = session.providers.key(session.model)
        if provider.startswith("account:"):
            params = self.identity() | {
                "workspace": session.workspace,
                "modelSelection": session.selection(),
                "providerId": provider,
                "accountAccess": PLAN_ACCESS,
                "reason": "model-request",
            }
            reply = self.call("interaction/requestProviderRuntimeHeaders", params, 180)
            result = reply.get("result", {})
            if not result.get("headersApplied"):
                message = result.get("errorMessage", "The host supplied no provider headers")
                raise failure({"type": "ModelError", "code": "-32031", "message": message})
            key = result["requestAuth"].get("apiKey")
        self.peer.record("model_request", model=f"{provider}/{model}", level=session.level, key=key)
        if not self.origin:
            details = reference(session.model) | {"iteration": self.model_requests}
            self.emit("session.updated", details)
            wire = {"type": "model_request_started", "requestHeaders": {"user-agent": "simulator"}}
            retry = {"attempt": 1, "maxAttempts": 11, "_meta": {"zcode": {"apiRetry": None}}}
            self.emit("session.updated", reference(session.model) | wire | retry)
        self.model_requests += 1


def ask_preferences(session: Session, scope: str) -> Callable[[], Json]:
    """Ask now. The result waits, and gives the error that fails the operation, if any."""
    call = Call("session/requestRuntimePreferences", {"sessionId": session.id, "scope": scope})
    session.peer.announce(call)

    def refusal() -> Json:
        # No stop reaches this actor, so a cancelled turn has always started.
        error = Actor(session.peer, session).reply_to(call, 15).get("error")
        return None if error is None or error["code"] == -32601 else error  # It means defaults.

    return refusal


class Turn(Actor):
    """Holds its session's send lock from construction until `run` has sent the last event."""

    def __init__(self, session: Session, prompt: str, tags: Json) -> None:
        super().__init__(session.peer, session)
        self.turn_id = new_id("turn")
        self.automatic = "inputSource" in tags
        self.preferences: Callable[[], Json] = lambda: None
        self.absorbed_subagent = tags.get("backgroundSource") == "subagent"
        self._prompt = prompt
        self._tags = tags
        self._began = now()
        session.turn = self

    def run(self, body: Callable[[Actor], object]) -> None:
        try:
            self._start()
            body(self)
            self.finish({})
        except Stopped:
            self._end(self._completion({"resultType": "cancelled", "response": ""}))
        except Ended as ending:
            self._end(ending)

    def _start(self) -> None:
        session = self.session
        if error := self.preferences():
            raise failure({"type": "ProtocolError", **error, "code": str(error["code"])})
        if self.peer.old and not self.automatic:
            session.announce("prompt_completed")  # Early, and no sign that the turn has ended.
        session.forget_deltas()
        if not session.title:
            session.title = self._prompt[:50]
            title = {"previousTitle": "", "source": "first_input", "title": session.title}
            self.emit("session.titleUpdated", title)
        started = {"turnNumber": session.turn_count, "input": self._prompt, **self._tags}
        session.turn_count += 1
        session.save()
        ids = {"sessionId": session.id, "turnId": self.turn_id}
        self.peer.notify("computer-use/operation-event", {"kind": "turn-started", **ids})
        self.peer.notify("v4/telemetry/event", {"kind": "turn.started", **ids})
        execution = {"messageId": new_id("msg"), "executionStartedAt": time.time() * 1000}
        self.emit("turn.started", started | execution)
        self.request_model()

    def finish(self, patch: Json, linger: float = 0) -> None:
        """Raise the successful ending. Unless `patch` has a response, that is the report."""
        if "response" not in patch:
            patch = {"response": encode(self.report).decode(), **patch}
            self.emit("model.streaming", {"kind": "text_delta", "delta": patch["response"]})
        raise self._completion(patch, linger)

    def _completion(self, patch: Json, linger: float = 0) -> Ended:
        payload = {
            "resultType": "success",
            "tokenCount": USAGE["totalTokens"],
            "toolCallCount": self.tool_calls,
            "historyRoundCount": self.session.turn_count,
            "cacheStats": {"totalMessages": 2, "cachedMessages": 0, "lastCacheHit": False},
            "duration": now() - self._began,
            "usage": USAGE | {"modelRequestCount": self.model_requests},
        }
        if self.absorbed_subagent:
            payload["backgroundSubagentResultConsumed"] = True
        return Ended("turn.completed", merge(payload, patch), linger)

    def _end(self, ending: Ended) -> None:
        echo = {key: value for key, value in self._tags.items() if key == "inputId"}
        succeeded = ending.event == "turn.completed" and not self.stopped
        # Holding the output makes the last event and the release one step, as the host sees it.
        with self.peer.output:
            self.emit(ending.event, echo | ending.payload)
            if not ending.linger:
                return self._release(succeeded)
        time.sleep(ending.linger)
        return self._release(succeeded)

    def _release(self, succeeded: bool) -> None:
        self.session.turn = None
        if not (self.session.closed or self.automatic):
            self.session.announce("prompt_completed" if succeeded else "prompt_failed")
        self.peer.wake()
