"""An attempt's browser as ZCode sees it: identity, requests in flight, and lifecycle events."""

import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import msgspec
import trio
from msgspec import Raw

from ..config import Profile
from ..contract.browser import Binding
from ..nurseries import open_background
from ..process.containment import Containment
from ..process.proof import Cleanup
from ..wire.pace import give_way
from ..wire.peer import Peer, PeerLost, RpcError
from . import commands as c
from . import rules
from .install import LaunchError
from .launcher import Launcher
from .rules import ExecuteParams, Failure, ListParams, Payload

_RUNNING_BYTES = 1024 * 1024  # decoded and passed on, a command takes ten times its size


@dataclass
class _Launch:
    """One try at starting the browser, shared by all who wait for it."""

    settled: trio.Event = field(default_factory=trio.Event)
    peer: Peer | None = None
    problem: str = "The browser is closed"


@dataclass
class _Flight:
    turn_id: str | None
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    size: int = 0  # of the command, once it is dispatched
    uncertain: bool = False  # a command that changes state has been dispatched


class BrowserHost:
    """Serves ZCode's two browser requests inside `async with host.running()`.

    Nothing is started or written until the first request. `scratch` is created for the browser
    and removed after it. Events never hold anything that came from a page.
    """

    def __init__(
        self,
        containment: Containment,
        profile: Profile,
        *,
        environment: Mapping[str, str],
        scratch: Path,
        proofs: Path,
        emit: Callable[..., None],
    ) -> None:
        self._enabled = profile.browser
        self._launcher = Launcher(containment, profile, environment, scratch, proofs / "browser")
        self._emit = emit
        self._emitted: set[str] = set()
        self._id = f"cdp:{uuid.uuid4()}"
        self._generation = 1
        self._nursery: trio.Nursery | None = None
        self._launch: _Launch | None = None
        self._flights: dict[str, _Flight] = {}
        self._keys = count()

    @property
    def cleanup(self) -> Cleanup:
        """Verified, unless something was started and could not be proved gone."""
        return self._launcher.cleanup

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving the block ends the browser within 5 s, even when cancelled."""
        try:
            async with open_background() as self._nursery:
                try:
                    yield
                finally:
                    self._nursery = None
                    self._abort(self._flights.values())
        finally:
            if not self.cleanup.verified:
                self._announce(
                    "browser_cleanup_unverified",
                    "The browser could not be proved gone",
                    cleanup="unverified",
                    reason=self.cleanup.reason,
                )
            elif self._launcher.has_spawned:
                self._announce("browser_host_closed", "The browser was closed", cleanup="verified")

    async def list(self, params: Raw, binding: Binding) -> object:
        """Starts the browser, so that only one that works is offered. Raises `RpcError`."""
        request = rules.parse(params, ListParams)
        try:
            self._admit(request, binding)
            await self._connect()
        except Failure as failure:
            if self._enabled:
                raise RpcError(-32000, failure.message) from None
            return {"browsers": []}
        descriptor = {
            "id": self._id,
            "generation": self._generation,
            "type": "cdp",
            "name": "zsupervisor headless Chromium",
            "capabilities": {"browser": [], "tab": []},
            "apiSupportOverrides": dict.fromkeys(rules.HIDDEN_APIS, False),
            "metadata": {"provider": "zsupervisor", "launchMode": "managed", "headless": "true"},
        }
        return {"browsers": [descriptor]}

    async def execute(self, params: Raw, binding: Binding) -> object:
        """Raises `RpcError` for invalid params only: any other failure is a result."""
        began = trio.current_time()
        request = rules.parse(params, ExecuteParams)
        try:
            try:
                command = rules.parse_command(request.command)
            except Failure:
                self._admit(request, binding)  # a stranger hears only that it is one
                raise
            self._admit(request, binding)
            result = await self._fly(request, command)
        except Failure as failure:
            return _timed(failure.payload(), began)
        # The engine's JSON passes through unparsed: decoding 16 MiB would stall every task.
        return Raw(msgspec.json.encode(_timed(result, began)))

    def _admit(self, request: ListParams, binding: Binding) -> None:
        if not self._enabled:
            self._announce("browser_host_disabled", "The agent asked for a browser, which is off")
            raise Failure("backend_unavailable", "The profile does not set `browser = true`")
        if self._nursery is None:
            raise Failure("backend_unavailable", "The browser is closed")
        rules.check_binding(request, binding)
        self._notice_loss()
        if isinstance(request, ExecuteParams):
            if (request.browser_id, request.browser_generation) != (self._id, self._generation):
                raise Failure("backend_unavailable", "That browser is gone; list browsers again")
            if request.request_id in self._flights:
                raise Failure("duplicate_request_id", "A request with this id is still running")

    async def _fly(self, request: ExecuteParams, command: c.Command) -> Payload:
        others = tuple(self._flights.values())
        flight = self._flights[request.request_id] = _Flight(request.turn_id)
        limit = rules.time_limit(command)
        try:
            with trio.move_on_after(limit), flight.scope:
                match command:
                    case c.CancelRequest(request_id=target):
                        # Trio may start us before a request that arrived in the same read.
                        await trio.lowlevel.checkpoint()
                        self._abort(f for id, f in self._flights.items() if id == target)
                        return {"ok": True}
                    case c.TurnEnded(turn_id=turn_id):
                        ended = turn_id or request.turn_id
                        self._abort(other for other in others if other.turn_id == ended)
                        return {"ok": True}
                    case c.CloseSession():
                        self._abort(others)
                        if self._launch is None:
                            return {"ok": True}
                return await self._dispatch(request.command, command, flight)
        except PeerLost:
            raise Failure(
                "backend_unavailable",
                "The browser was lost; list browsers again",
                uncertain=flight.uncertain,
            ) from None
        finally:
            del self._flights[request.request_id]
        if flight.scope.cancel_called:
            raise Failure("cancelled", "The command was cancelled", uncertain=flight.uncertain)
        raise Failure("timeout", f"The command took over {limit:g} s", uncertain=flight.uncertain)

    async def _dispatch(self, document: Raw, command: c.Command, flight: _Flight) -> Payload:
        running = (other for other in self._flights.values() if not other.scope.cancel_called)
        if sum(other.size for other in running) >= _RUNNING_BYTES:
            raise Failure("execution_error", "Commands of 1 MiB are running; wait for them first")
        flight.size = len(document)
        peer = await self._connect()
        key = next(self._keys)
        order = {"key": key, "command": bytes(document).decode()}
        flight.uncertain = rules.changes_state(command)
        try:
            result = await peer.call("execute", order, Raw)  # it may fill a whole frame
        except trio.Cancelled:
            if self._nursery:
                self._nursery.start_soon(_withdraw, peer, key)
            raise
        payload: Payload = dict(msgspec.json.decode(result, type=dict[str, Raw]))
        await give_way(len(result))  # for encoding it again
        return payload

    @staticmethod
    def _abort(flights: Iterable[_Flight]) -> None:
        for flight in flights:
            flight.scope.cancel()

    async def _connect(self) -> Peer:
        if self._nursery is None:
            raise Failure("backend_unavailable", "The browser is closed")
        if (launch := self._launch) is None:
            launch = self._launch = _Launch()
            self._nursery.start_soon(self._own, launch)
        await launch.settled.wait()
        if launch.peer is None:
            raise Failure("backend_unavailable", launch.problem)
        return launch.peer

    async def _own(self, launch: _Launch) -> None:
        """Holds one browser until it is lost, in a task that no request can cancel."""
        meta = {
            "browserUse": True,
            "backendType": "cdp",
            "browserId": self._id,
            "browserGeneration": self._generation,
        }
        try:
            async with self._launcher.engine(meta) as launch.peer:
                self._announce(
                    "browser_host_started",
                    "A headless browser was started",
                    backend_type="cdp",
                    generation=self._generation,
                    headless=True,
                )
                launch.settled.set()
                await launch.peer.wait_failed()
        except LaunchError as error:
            self._launch = None
            launch.problem = str(error)
            self._announce("browser_host_launch_failed", str(error), reason=str(error))
        finally:
            launch.settled.set()

    def _notice_loss(self) -> None:
        if self._launch and self._launch.peer and self._launch.peer.failure:
            self._launch = None
            self._generation += 1

    def _announce(self, type: str, summary: str, **details: object) -> None:
        if type not in self._emitted:
            self._emitted.add(type)
            self._emit(type, summary, **details)


def _timed(result: Payload, began: float) -> Payload:
    return result | {"elapsedMs": round((trio.current_time() - began) * 1000)}


async def _withdraw(peer: Peer, key: int) -> None:
    with suppress(PeerLost):
        await peer.notify("cancel", {"key": key})
