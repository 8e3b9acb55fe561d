"""The host's requests: their order, their injected faults and their handlers."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from . import schema
from .peer import Peer, RpcError
from .providers import LEVELS, Providers
from .session import Session
from .steps import play, play_prompt
from .turn import Actor, Stopped, Turn, ask_preferences
from .values import Json, merge, new_id

SKIP_THE_QUEUE = ("session/stop", "v4/command")


class Server:
    def __init__(self, peer: Peer, providers: Providers) -> None:
        self._peer = peer
        self._providers = providers
        self._shapes = schema.requests(peer.old)
        self._sessions: dict[str, Session] = {}
        self._queue: deque[Json] = deque()
        self._calls: Counter[str] = Counter()
        self._commands: set[str] = set()
        self._after_reply: deque[Callable[[], object]] = deque()
        self._handlers: dict[str, Callable[[Json], Json]] = {
            "session/create": self._create,
            "session/resume": self._resume,
            "session/read": self._read,
            "session/subscribe": self._subscribe,
            "session/events": self._events,
            "session/send": self._send,
            "session/stop": self._stop,
            "session/compact": self._compact,
            "session/setModel": self._set_model,
            "session/setThoughtLevel": self._set_thought_level,
            "session/setMode": self._set_mode,
            "session/close": self._close,
            "v4/command": self._command,
            "workspace/readState": self._read_state,
            "runtime/capabilities": lambda _: {"independentPlanState": True},
            "provider/refreshRegistry": lambda _: {"refreshed": True},
            "provider/updateAccountConfig": self._push_accounts,
        }

    def serve(self) -> None:
        """Serve until EOF, then give accepted requests 100 ms."""
        self._peer.start(self._work_through_queue)
        for request in self._peer.requests():
            if request["method"] in SKIP_THE_QUEUE:
                self._peer.start(partial(self._answer, request))
            else:
                self._queue.append(request)
                self._peer.wake()
        self._peer.wait(lambda: not self._queue, 0.1)

    def _work_through_queue(self) -> None:
        while self._peer.wait(lambda: self._queue):
            self._answer(self._queue[0])
            while self._after_reply:
                self._peer.start(self._after_reply.popleft())
            self._queue.popleft()
            self._peer.wake()

    def _fault(self, method: str) -> Json:
        fault = self._peer.options["faults"].get(method, {})
        self._calls[method] += 1
        nth = self._calls[method] - fault.get("skip", 0)
        return fault if 0 < nth <= fault.get("times", nth) else {}

    def _answer(self, request: Json) -> None:
        fault = self._fault(request["method"])
        self._play(fault.get("before", []))
        if fault.get("silent"):
            return
        reply = {key: fault[key] for key in ("result", "error") if key in fault}
        reply = reply or self._perform(request["method"], request.get("params", {}))
        if "patch" in fault and "result" in reply:
            reply["result"] = merge(reply["result"], fault["patch"])

        def send() -> None:
            for _ in range(2 if fault.get("twice") else 1):
                self._peer.send({"id": request["id"], **reply})
            self._play(fault.get("after", []))

        def send_late() -> None:
            time.sleep(fault["late"])
            send()

        if "late" in fault:
            self._peer.start(send_late)
        else:
            send()

    def _play(self, script: list[Json]) -> None:
        newest = next(reversed(self._sessions.values()), None)
        with suppress(Stopped):
            play(Actor(self._peer, newest), script)

    def _perform(self, method: str, params: Json) -> Json:
        try:
            if method not in self._shapes:
                raise RpcError(-32601, f"Method not found: {method}")
            if problem := schema.flaw(params, self._shapes[method], "params"):
                if params:  # Empty params are how a host probes for a method.
                    self._peer.record("violation", problem=f"{method}: {problem}")
                raise RpcError(-32602, f"Invalid params: {problem}")
            return {"result": self._handlers[method](params)}
        except RpcError as error:
            return {"error": error.body}

    def _session(self, params: Json) -> Session:
        session = self._sessions.get(params["sessionId"])
        if session is None:
            raise RpcError(-32004, f"Session is not active: {params['sessionId']}")
        if params.get("expectedRevision", session.revision) != session.revision:
            raise RpcError(-32009, "Session state revision mismatch")
        return session

    def _idle_session(self, params: Json) -> Session:
        session = self._session(params)
        if session.turn:
            raise RpcError(-32010, "A prompt is already running for this session")
        return session

    def _materialise(self, session: Session, params: Json) -> Json:
        if params.get("thoughtLevel") in LEVELS:
            session.level = params["thoughtLevel"]
        self._lifecycle(session, "starting", 1)
        if error := ask_preferences(session, "runtime-materialization")():
            raise RpcError(error["code"], error["message"])
        self._lifecycle(session, "ready", 2)
        self._sessions[session.id] = session
        return session.snapshot(full_catalog=True)

    def _lifecycle(self, session: Session, state: str, revision: int) -> None:
        if not self._peer.old:
            change = {"state": state, "generation": 1, "revision": revision, "lastError": None}
            self._peer.notify("session/lifecycle/changed", {"sessionId": session.id, **change})

    def _changed(self, session: Session, reason: str) -> Json:
        session.save()
        session.announce(reason)
        return session.snapshot()

    def _create(self, params: Json) -> Json:
        session = Session(self._peer, self._providers, new_id("sess"), params["workspace"])
        session.set_mode(params.get("mode", "build"))
        if "model" in params:
            session.model = self._providers.find(params["model"])  # The level is dropped.
        return self._materialise(session, params)

    def _resume(self, params: Json) -> Json:
        if session := self._sessions.get(params["sessionId"]):
            return session.snapshot(full_catalog=True)
        session = Session(self._peer, self._providers, params["sessionId"], None)
        session.load()
        asked = params.get("workspace", session.workspace)
        if not self._peer.old and asked["workspacePath"] != session.workspace["workspacePath"]:
            raise RpcError(-32603, "project.session-lineage-invalid")
        session.workspace = asked
        resumed = {"directory": session.workspace["workspacePath"], "interruptedToolCount": 0}
        resumed |= {"messageCount": 0, "partCount": 0}
        session.emit({"type": "session.resumed", "payload": resumed})
        return self._materialise(session, params)

    def _read(self, params: Json) -> Json:
        session = self._session(params)
        if "deliveryKind" in params:
            session.deliver_as(params["deliveryKind"])
        with self._peer.output:
            return session.snapshot()

    def _read_state(self, params: Json) -> Json:
        draft = Session(self._peer, self._providers, "draft", params["workspace"])
        return {"workspace": draft.workspace, "settings": draft.settings(full_catalog=True)}

    def _subscribe(self, params: Json) -> Json:
        session = self._session(params)
        session.deliver_as(params["deliveryKind"])
        events = session.replay(params.get("afterSeq", session.seq))
        snapshot = {"snapshot": session.snapshot()} if params.get("includeSnapshot") else {}
        return {"sessionId": session.id, "eventSeq": session.seq, "events": events, **snapshot}

    def _events(self, params: Json) -> Json:
        events = self._session(params).replay(params.get("afterSeq", 0))
        return {"events": events[-params.get("limit", 0) :]}

    def _send(self, params: Json) -> Json:
        prompt = params["content"]
        tags = {key: params[key] for key in ("inputId", "queryId") if key in params}
        with self._peer.output:
            session = self._idle_session(params)
            turn = Turn(session, prompt, tags)
        self._peer.record("prompt", session=session.id, content=prompt)
        session.stored = True
        session.save()
        turn.preferences = ask_preferences(session, "user-execution")
        session.announce("prompt_started")
        self._after_reply.append(lambda: turn.run(lambda actor: play_prompt(actor, prompt)))
        return {"sessionId": session.id, "accepted": True, "stateRevision": session.revision}

    def _stop(self, params: Json) -> Json:
        turn = self._session(params).turn
        if turn and not (self._peer.old or turn.automatic):
            turn.stop()
        return {}

    def _command(self, params: Json) -> Json:
        session, command = self._session(params), params["commandId"]
        receipt = {"commandId": command, "revisionAtDecision": session.revision}
        if command in self._commands:
            return receipt | {"status": "duplicate"}
        self._commands.add(command)
        if params["type"] != "stop":
            return receipt | {"status": "rejected", "reasonCode": "simulator.unsupported"}
        if not (turn := session.turn):
            return receipt | {"status": "noop", "reasonCode": "simulator.idle"}
        turn.stop()
        return receipt | {"status": "accepted"}

    def _compact(self, params: Json) -> Json:
        session = self._idle_session(params)
        session.announce("compact_started")
        self._after_reply.append(lambda: session.announce("session_compacted"))
        return {"response": "", "snapshot": session.snapshot(), "compact": {"state": "accepted"}}

    def _set_model(self, params: Json) -> Json:
        session, selection = self._session(params), params["model"]
        session.model, session.level = (
            self._providers.find(selection),
            self._providers.level(selection),
        )
        return self._changed(session, "model_changed")

    def _set_thought_level(self, params: Json) -> Json:
        session = self._session(params)
        if (level := params.get("thoughtLevel")) not in LEVELS:
            raise RpcError(-32603, f"Unsupported thought level: {level}")
        session.level = level
        return self._changed(session, "thought_level_changed")

    def _set_mode(self, params: Json) -> Json:
        session = self._session(params)
        session.set_mode(params["mode"])
        return self._changed(session, "mode_changed")

    def _close(self, params: Json) -> Json:
        session = self._sessions.pop(self._session(params).id)
        self._lifecycle(session, "stopping", 3)
        session.closed = True
        self._peer.wake()
        self._lifecycle(session, "unloaded", 4)
        return {"closed": True}

    def _push_accounts(self, params: Json) -> Json:
        self._providers.push_accounts(params)
        count = len(params["providers"])
        return {
            "receivedRevision": params["revision"],
            "providerCount": count,
            "status": "received",
        }
