"""One worker's life at the terminal: barrier, input, and the one decision on how it ends."""

from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import Literal

import trio

from ..contract.errors import AttemptError
from ..nurseries import open_background
from ..runtimes.worker import Worker
from ..runtimes.zcode.dialogue import Dialogue
from ..wire.peer import PeerLost
from .exchange import Exchange
from .keyboard import read_lines
from .pane import Pane
from .screen import Screen

# A command keeps its place among the prompts, but a silent child cannot hold up a /stop or /quit.
_ORDER_S = 3


class Exit(IntEnum):
    OK = 0
    CONFIG = 64
    NOT_VERIFIED = 65
    CHILD_EXITED = 66
    UNSUPPORTED_ISOLATION = 68
    CLOSE_UNCONFIRMED = 70


class Ending:
    """The first cause decides the exit code, and cancels the work in `scope`."""

    def __init__(self) -> None:
        self.code: int | None = None
        self.scope = trio.CancelScope()

    def decide(self, code: int) -> None:
        if self.code is None:
            self.code = code
            self.scope.cancel()


class Driver:
    """`work` and `listen` run side by side. `listen` may go on while the worker is torn down."""

    def __init__(self, worker: Worker, pane: Pane, screen: Screen, ending: Ending) -> None:
        assert isinstance(worker.session, Dialogue)
        self._worker = worker
        self._pane = pane
        self._screen = screen
        self._ending = ending
        self._patience = worker.plan.profile.bootstrap_timeout
        self._exchange = Exchange(worker.session, pane, screen, self._patience)
        self._state: Literal["starting", "ready", "failed"] = "starting"
        self._verified = trio.Event()
        self._ready = trio.Event()
        self._quit_typed = False
        self._closing_on_request = False

    async def work(self) -> None:
        """Returns once the ending is decided."""
        with self._ending.scope:
            try:
                await self._worker.bootstrap()
            except AttemptError as error:
                self._fail_startup(error)
                return
            self._verified.set()
            async with open_background() as nursery:
                nursery.start_soon(self._exchange.send_forever)
                nursery.start_soon(self._announce_ready)
                self._lose_child(await self._worker.wait_lost())

    async def listen(self, nursery: trio.Nursery) -> None:
        """Follows the input to its end, and then closes the session."""

        async def take(line: str) -> bool:
            if line == "/quit":
                self._quit_typed = True
            elif line in ("/status", "/stop", "/compact"):
                await self._command(line, nursery)
            else:
                await self._exchange.queue(line)
                if self._state == "starting" and self._ending.code is None:
                    preview = self._exchange.preview(line)
                    self._screen.tell("[driver] queued (session starting): {}", preview)
            return not self._quit_typed

        await read_lines(self._screen, take)
        if self._ending.code is None:
            await (self._quit() if self._quit_typed else self._end_of_input())

    def settle(self) -> int:
        """After the teardown: says how it went, and returns the exit code."""
        assert self._ending.code is not None
        code, tell, worker = self._ending.code, self._screen.tell, self._worker
        self._pane.said_all()
        if dropped := len(self._exchange.waiting):
            tell("[driver] dropped {} queued input(s) that the model never received", dropped)
        if self._pane.session_id and worker.closed_cleanly:
            tell("[driver] close ✓")
        elif self._pane.session_id and code != Exit.CHILD_EXITED:
            tell("[driver] close NOT confirmed within timeout")
        if self._closing_on_request:
            if worker.closed_cleanly:
                tell("[driver] bye")
            else:
                code = Exit.CLOSE_UNCONFIRMED
        if not worker.cleanup.verified:
            for pid in worker.cleanup.survivors or [worker.child.pid]:
                tell("[driver] WARNING: child pid {} did not exit after SIGKILL", pid)
        return code

    async def _announce_ready(self) -> None:
        await self._exchange.caught_up()
        if self._is_connected:
            self._state = "ready"
            self._ready.set()
            plan, line = self._worker.plan, "[driver] READY model={} verified mode={} drained={}"
            self._screen.tell(line, self._pane.model, plan.mode, self._exchange.total)

    def _fail_startup(self, error: AttemptError) -> None:
        if error.code == "unsupported_config_isolation":
            self._screen.tell(
                "[driver] UNSUPPORTED_CONFIG_ISOLATION: this ZCode does not take {}, and nothing"
                " was sent. Use --profile with a `provider_config`, on desktop 3.12.3 or later",
                "--settings" if self._worker.plan.profile.settings else "a private provider file",
            )
            self._fail(Exit.UNSUPPORTED_ISOLATION)
        elif isinstance(self._worker.session.peer.failure, PeerLost):
            self._lose_child(error.message)
        else:
            self._screen.tell("[driver] STARTUP NOT VERIFIED: {}", error.message)
            self._fail(Exit.NOT_VERIFIED)

    def _lose_child(self, cause: str) -> None:
        if isinstance(self._worker.session.peer.failure, PeerLost):  # or it broke the protocol
            self._screen.tell("[driver] app-server stdout closed (child exited)")
        self._pane.note(cause)
        self._fail(Exit.CHILD_EXITED)

    def _fail(self, code: Exit) -> None:
        self._state = "failed"
        self._ending.decide(code)

    @property
    def _is_connected(self) -> bool:
        return self._ending.code is None and not self._worker.session.peer.failure

    async def _command(self, name: str, nursery: trio.Nursery) -> None:
        exchange = self._exchange
        if self._state == "ready":
            with trio.move_on_after(_ORDER_S):
                await exchange.caught_up()
        if name == "/status":
            self._show_status()
        if self._state == "ready" and self._is_connected:
            calls = {"/status": exchange.read, "/stop": exchange.stop, "/compact": exchange.compact}
            await _start_in_order(nursery, calls[name])
        elif name != "/status":
            self._screen.tell("[driver] {} dropped: session not ready", name)

    def _show_status(self) -> None:
        plan = self._worker.plan
        self._screen.status(
            {
                "state": self._state,
                "sessionId": self._pane.session_id,
                "mode": plan.mode,
                "expectedModel": str(plan.model),
                "actualModel": str(self._pane.model or ""),
                "queuedInputs": len(self._exchange.waiting),
                "childPid": self._worker.child.pid,
            }
        )

    async def _quit(self) -> None:
        if self._state == "starting":
            self._screen.tell("[driver] /quit deferred: waiting for startup and queued input")
            await self._drain()
        else:
            with trio.move_on_after(_ORDER_S):
                await self._exchange.caught_up()
        if self._is_connected:  # else a failure keeps its own exit code
            self._screen.tell("[driver] /quit: closing session")
            self._closing_on_request = True
            self._ending.decide(Exit.OK)

    async def _end_of_input(self) -> None:
        if self._exchange.is_empty:
            self._screen.tell("[driver] stdin EOF: closing session")
        else:
            self._screen.tell("[driver] stdin EOF: closing session once queued input is sent")
            await self._drain()
        if self._is_connected:
            self._ending.decide(Exit.OK)

    async def _drain(self) -> None:
        await self._verified.wait()  # the barrier has its own limit, and failing it ends us
        with trio.move_on_after(self._patience):
            await self._ready.wait()
            await self._exchange.emptied()


async def _start_in_order(nursery: trio.Nursery, call: Callable[[], Awaitable[None]]) -> None:
    """Waits a little for the call to finish, and then leaves it to run on."""
    done = trio.Event()

    async def run() -> None:
        await call()
        done.set()

    nursery.start_soon(run)
    with trio.move_on_after(_ORDER_S):
        await done.wait()
