"""A session that lives for many prompts, with a person or a script typing into it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence

import trio
from msgspec import Raw

from ...contract.errors import AttemptError
from ...contract.models import CatalogModel
from ...contract.task import Model
from ...wire.frames import FrameError
from ...wire.lines import LINE_LIMIT
from ...wire.pace import SMALL
from ...wire.parts import decode, lenient, salvage
from ...wire.peer import Peer, RequestId, RpcError
from ..seam import Host, Plan, Ready
from . import selection
from .account import Account
from .failure import classify
from .messages import (
    Ended,
    Event,
    Position,
    PreferencesWanted,
    Reading,
    Selection,
    Sent,
    SessionInfo,
    Snapshot,
    StateChange,
    Streamed,
)
from .opening import Opening
from .session import ZCodeSession

# Nothing announces the end of a turn that background work started, unless we are subscribed.
RETRY_S = 5

_BUSY = -32010
_HEADERS = "interaction/requestProviderRuntimeHeaders"
_NEED_AUTHORIZATION = (
    "interaction/requestPermission",
    "interaction/requestUserInput",
    "interaction/requestOfficialMcpAuthHeaders",
)
_CHATTER = ("process/resourceSample", "v4/telemetry/event")
_PREFERENCES = {
    "nativeSearchEnhancementsEnabled": True,
    "memoryEnabled": False,
    "askUserQuestionAutoResolutionEnabled": True,
}


class Busy(Exception):
    """A prompt was refused because a turn is running."""


class Console(Host, ABC):
    """The policy that makes a worker's session a `Dialogue`. Nothing it hears is redacted yet."""

    @abstractmethod
    def created(self, session_id: str) -> None: ...

    @abstractmethod
    def read_back(self, model: Model | None) -> None: ...

    @abstractmethod
    def refused(self, step: str, error: RpcError) -> None:
        """A step of opening or closing got an error reply."""

    @abstractmethod
    def state_changed(self, status: str | None, reason: str | None) -> None: ...

    @abstractmethod
    def tool_event(self, params: Raw) -> None: ...

    @abstractmethod
    def notified(self, method: str, keys: Iterable[str]) -> None: ...

    @abstractmethod
    def said_all(self) -> None:
        """The message that `say` was given in pieces is complete."""

    @abstractmethod
    def turn_failed(self, cause: str) -> None: ...

    @abstractmethod
    def answered_preferences(self, scope: str | None) -> None: ...

    @abstractmethod
    def declined(self, method: str, *, needs_authorization: bool) -> None: ...

    @abstractmethod
    def declined_verification(self) -> None: ...


class Dialogue(ZCodeSession):
    """It grants nothing, answers every request at once, and lets the console see what happens."""

    def __init__(self, plan: Plan, account: Account | None, peer: Peer, console: Console) -> None:
        super().__init__(plan, account, peer, console)
        opening = _SettingsOpening if plan.profile.settings else _ConsoleOpening
        self._opening = opening(plan, account, peer, console, self._on_opened)
        self._console = console
        self._maybe_idle = trio.Event()
        self._stray_lines: deque[str] = deque(maxlen=20)
        self._streamed = False

    async def open(self) -> Ready:
        ready = await super().open()
        if self._feed:
            self._feed.deliver = self._on_event
        return ready

    async def send(self, text: str) -> bool:
        """Was it accepted? After `Busy`, `wait_for_turn` says when to try again."""
        if self._ready is None:
            raise RuntimeError("no prompt may be sent before the session is verified")
        self._maybe_idle = trio.Event()
        try:
            params = {"sessionId": self._id, "content": text}
            return (await self.peer.call("session/send", params, Sent)).accepted
        except RpcError as error:
            if error.code == _BUSY:
                raise Busy from None
            raise

    async def wait_for_turn(self) -> None:
        with trio.move_on_after(RETRY_S):
            await self._maybe_idle.wait()

    async def read(self) -> tuple[str | None, Model | None]:
        """The session's status and model."""
        params = {"sessionId": self._id, "messageLimit": 1}  # the history may outgrow a frame
        reading = await self.peer.call("session/read", params, Reading)
        return reading.session.status, _model(await reading.selection())

    async def compact(self) -> None:
        await self.peer.call("session/compact", {"sessionId": self._id}, Raw)

    async def close(self) -> None:
        try:
            await super().close()
        except RpcError as error:
            self._console.refused("close", error)
            raise

    async def on_notification(self, method: str, params: Raw) -> None:
        if method == "state.updated":
            change = await decode(params, StateChange)
            self._console.state_changed(change.patch.status, change.reason)
            if change.patch.status != "running":
                self._maybe_idle.set()
        elif method == "session/event" and self._plan.profile.provider_config:
            await super().on_notification(method, params)
        elif method == "computer-use/operation-event":
            self._console.tool_event(params)
        elif method == _HEADERS:
            self._console.declined_verification()
        elif method not in _CHATTER:
            unread = () if len(params) <= SMALL else ("…",)
            self._console.notified(method, await lenient(params, dict[str, Raw]) or unread)

    async def on_request(self, id: RequestId, method: str, params: Raw) -> object:
        if method == "session/requestRuntimePreferences":
            wanted = await lenient(params, PreferencesWanted)
            self._console.answered_preferences(wanted.scope if wanted else None)
            return _PREFERENCES
        if method == _HEADERS:
            self._console.declined_verification()
            refusal = "The terminal worker supplies no provider headers and passes no captcha"
            return {"headersApplied": False, "errorMessage": refusal}
        self._console.declined(method, needs_authorization=method in _NEED_AUTHORIZATION)
        raise RpcError(-32601, f"driver does not support {method}")

    def on_stray_line(self, line: bytes | bytearray, error: FrameError) -> None:
        self._stray_lines.append(line[:LINE_LIMIT].decode(errors="replace"))
        super().on_stray_line(line, error)

    def explain_exit(self, last_lines: Sequence[str]) -> AttemptError | None:
        return super().explain_exit([*last_lines, *self._stray_lines])

    def _on_opened(self, snapshot: Snapshot) -> None:
        super()._on_opened(snapshot)
        self._console.created(snapshot.session.session_id)

    async def _on_event(self, event: Event) -> None:
        if event.type == "model.streaming":
            streamed = await decode(event.payload, Streamed)
            if streamed.kind == "text_delta" and streamed.delta:
                self._streamed = True
                self._console.say(streamed.delta)
            elif streamed.kind == "tool_call":
                self._console.said_all()
        elif event.type in ("turn.completed", "turn.failed"):
            ended = await salvage(event.payload, Ended)
            if not self._streamed:
                self._console.say(ended.response)
            self._console.said_all()
            if event.type == "turn.failed":
                failure = await classify(ended.error)
                self._console.turn_failed(failure.diagnosis or "no cause was given")
            elif ended.result_type not in ("success", "cancelled"):
                self._console.turn_failed(ended.result_type or "it ended without saying how")
            self._streamed = False
            self._maybe_idle.set()


class _ConsoleOpening(Opening):
    """The task's barrier, with its steps shown."""

    _host: Console

    @property
    def _tooling(self) -> dict[str, list[str]]:
        return {}  # its runtime may be no official build, and refuse the key

    async def _read_back(self, session: dict[str, str]) -> Snapshot:
        reading = await self._call("session/read", session, Reading)
        settings = reading.settings
        settings.model.current = chosen = await reading.selection()
        self._host.read_back(_model(chosen))
        settings.mode.current = settings.mode.current or "plan"  # only a looser mode is a mismatch
        return Snapshot(SessionInfo(reading.session.session_id or session["sessionId"]), settings)

    def _note_refusal(self, method: str, error: RpcError) -> None:
        self._host.refused(method.removeprefix("session/"), error)


class _SettingsOpening(_ConsoleOpening):
    """No official build takes `--settings`, so this asks for nothing but create, set and read."""

    async def _survey(self, snapshot: Snapshot) -> tuple[bool, list[CatalogModel]]:
        current = snapshot.settings.model.current
        return bool(current and current.variant), snapshot.settings.catalog

    async def _choose(
        self, session_id: str, catalog: list[CatalogModel], *, old: bool
    ) -> tuple[Model, Model]:
        expected = self._plan.model
        if expected is None:
            raise RuntimeError("the model must be frozen before the child can rewrite its file")
        listed = any(Model(entry.provider_id, entry.model_id) == expected for entry in catalog)
        if listed and self._sets:
            return expected, selection.resolve(expected, catalog)
        return expected, expected

    async def _set_model(self, session: dict[str, str], model: Model, *, old: bool) -> None:
        if self._sets:
            await super()._set_model(session, model, old=old)

    async def _subscribe(self, session: dict[str, str]) -> Position:
        return Position()

    @property
    def _sets(self) -> bool:
        return self._plan.model_source != "zcode_default"


def _model(chosen: Selection | None) -> Model | None:
    return chosen.as_model() if chosen else None
