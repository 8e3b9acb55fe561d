"""One ZCode session: opened and verified, given a prompt, stopped and closed."""

import re
import sqlite3
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

import trio
from msgspec import Raw

from ...contract.errors import AttemptError
from ...contract.models import Catalog
from ...contract.status import TaskStatus
from ...nurseries import open_background
from ...wire.parts import decode, lenient
from ...wire.peer import MalformedReply, Peer, PeerLost, RequestId, RpcError
from ..seam import Binding, Host, Plan, Ready, Session, Turn
from .account import Account
from .desktop import DesktopIndex
from .feed import Feed
from .files import Files
from .jobs import Subagents
from .messages import Job, Pushed, Sent, Snapshot, StateChange
from .opening import Opening
from .requests import Requests
from .turn import TurnTracker

FOLLOW_UP_S = 5  # for a finished subagent to start its turn; nothing says that it will not
RECHECK_S = 30  # between looks at running subagents, in case the event of their end is lost
_READ_S = 10

_STATES = ("idle", "running", "waiting", "paused", "completed", "error")
_REFUSED_SETTINGS = re.compile(
    r"unknown option.{0,80}--settings|--settings.{0,80}unknown option", re.IGNORECASE
)


class ZCodeSession(Session):
    def __init__(self, plan: Plan, account: Account | None, peer: Peer, host: Host) -> None:
        super().__init__(peer, host)
        self._plan = plan
        self._opening = Opening(plan, account, peer, host, self._on_opened)
        self._requests = Requests(host, account, self._binding)
        self._id: str | None = None
        self._workspace_identity: str | None = None
        self._ready: Ready | None = None
        self._feed: Feed | None = None
        self._earlier_jobs: list[Job] = []
        self._turn: TurnTracker | None = None
        self._registered = False

    async def open(self) -> Ready:
        ready, snapshot, baseline = await self._opening.verified_session()
        self._feed = Feed(self.peer, self.host, ready.session_id, baseline)
        self._earlier_jobs = snapshot.projection.background_jobs
        self._requests.plan_feedback = not self._opening.old
        self._ready = ready
        return ready

    async def catalog(self) -> Catalog:
        return await self._opening.catalog()

    async def run_turn(self, prompt: str) -> Turn:
        feed = self._feed
        if feed is None or self._ready is None:
            raise RuntimeError("no prompt may be sent before the session is verified")
        turn = self._turn = TurnTracker(
            self.host,
            self._ready,
            Subagents(self._earlier_jobs),
            self._requests,
            has_history=bool(self._plan.resume or feed.seq),
        )
        feed.deliver = turn.on_event
        try:
            await self._send(prompt, turn)
            async with open_background() as nursery:
                nursery.start_soon(feed.replay_in_silence)
                await self._follow(turn, feed)
        finally:
            self._requests.decisions.withdraw()
        feed.deliver = None
        return turn.outcome

    def ended_turn(self) -> Turn | None:
        turn = self._turn
        if turn and not turn.running and (turn.failure or not turn.subagents.pending):
            return turn.outcome
        return None

    async def stop(self, taken: Callable[[], None] = lambda: None) -> RpcError | None:
        """Asks in both ways, because on some builds or for some turns only one works.

        Calls `taken` for each way that ZCode accepts, and returns an error if there was one.
        """
        errors: dict[str, RpcError] = {}

        async def ask(method: str, params: object) -> None:
            try:
                receipt = await lenient(await self.peer.call(method, params, Raw), Pushed)
            except RpcError as error:
                errors[method] = error
            except PeerLost:
                pass
            else:
                if method == "session/stop" or (receipt and receipt.status == "accepted"):
                    taken()

        command: dict[str, object] = {
            "commandId": str(uuid.uuid4()),
            "clientId": "zsupervisor",
            "sessionId": self._id,
            "type": "stop",
            "payload": {},
            "issuedAt": int(time.time() * 1000),
        }
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, "session/stop", {"sessionId": self._id})
            nursery.start_soon(ask, "v4/command", command)
        return errors.get("session/stop") or errors.get("v4/command")

    async def close(self) -> None:
        self._requests.decisions.close()
        if self._id is None:
            return
        if (turn := self._turn) and turn.running:
            with trio.move_on_after(self._plan.profile.close_timeout / 2):
                await self.stop()
                await turn.wait_until(lambda: not turn.running or turn.prompt_failed)
        await self.peer.call("session/close", {"sessionId": self._id}, Raw)

    async def on_notification(self, method: str, params: Raw) -> None:
        if method == "session/event":
            if self._feed:
                await self._feed.on_live(params)
        elif method == "state.updated" and self._turn:
            change = await decode(params, StateChange)
            if change.session_id in (None, self._id):
                self._turn.on_state(change.reason)
                if change.patch.status in _STATES:
                    self.host.emit("runtime_state", f"ZCode is {change.patch.status}")

    async def on_request(self, id: RequestId, method: str, params: Raw) -> object:
        return await self._requests.answer(id, method, params)

    def explain_exit(self, last_lines: Sequence[str]) -> AttemptError | None:
        if self._plan.profile.settings and any(map(_REFUSED_SETTINGS.search, last_lines)):
            return AttemptError(
                "unsupported_config_isolation",
                "This ZCode refuses `--settings`, and the shared configuration is never used in"
                " its place; give the profile a `provider_config` instead. No prompt was sent.",
            )
        return None

    async def publish_status(self, task_id: str, status: TaskStatus) -> None:
        plan, ready, registering = self._plan, self._ready, status == "running"
        path = Files(plan.profile, plan.environment).desktop_index
        if path is None or ready is None or not (registering or self._registered):
            return
        try:
            await trio.to_thread.run_sync(DesktopIndex(path).publish, plan, ready, task_id, status)
        except (sqlite3.Error, UnicodeEncodeError) as error:
            self.host.note(f"{path}: {error}")
            event = "desktop_task_index_warning" if registering else "desktop_status_sync_failed"
            self.host.emit(event, "ZCode Desktop's list of tasks was not updated")
        else:
            if not self._registered:
                self._registered = True
                self.host.emit(
                    "desktop_task_registered",
                    "The task is listed in ZCode Desktop",
                    session_id=ready.session_id,
                    project_path=plan.project,
                    execution_path=plan.directory,
                )

    def _on_opened(self, snapshot: Snapshot) -> None:
        self._id = snapshot.session.session_id
        self._workspace_identity = snapshot.session.workspace.workspace_identity

    def _binding(self) -> Binding:
        turn_id = self._turn.current_id if self._turn else None
        plan = self._plan
        return Binding(self._id, turn_id, plan.directory, plan.project, self._workspace_identity)

    async def _send(self, prompt: str, turn: TurnTracker) -> None:
        params = {"sessionId": self._id, "content": prompt, "inputId": turn.input_id}
        try:
            if not (await self.peer.call("session/send", params, Sent)).accepted:
                raise RpcError(-32000, "session/send: the prompt was not accepted")
        except RpcError:
            self._turn = None  # so there is nothing to stop
            raise
        turn.accepted = True
        self.host.emit("turn_started", "ZCode accepted the prompt", rpc_accepted=True)

    async def _follow(self, turn: TurnTracker, feed: Feed) -> None:
        """Returns once no turn is running, and no subagent can start one."""
        subagents = turn.subagents
        while True:
            await turn.wait_until(lambda: not turn.running or turn.prompt_failed)
            if turn.running:
                await feed.replay()
                if turn.prompt_failed and not turn.failure:
                    turn.fail(await turn.diagnose(Raw(b"null")))
            if turn.used_tools and not (turn.running or turn.failure):
                await self._look_for_subagents(subagents)
            if turn.failure or not (turn.running or subagents.pending):
                return
            if subagents.running:
                with trio.move_on_after(RECHECK_S):
                    await turn.wait_until(lambda: turn.running or not subagents.running)
            elif not await self._turn_follows(turn, feed):
                return

    async def _turn_follows(self, turn: TurnTracker, feed: Feed) -> bool:
        turns = turn.turn_count
        with trio.move_on_after(FOLLOW_UP_S):
            await turn.wait_until(lambda: turn.running or turn.turn_count > turns)
            return True
        await feed.replay()
        return turn.turn_count > turns

    async def _look_for_subagents(self, subagents: Subagents) -> None:
        """The snapshot is the authority. Without one, what the events said stands."""
        params = {"sessionId": self._id, "messageLimit": 1}
        with trio.move_on_after(_READ_S), suppress(RpcError, MalformedReply):
            snapshot = await self.peer.call("session/read", params, Snapshot)
            for job in snapshot.projection.background_jobs:
                subagents.update(job)
