"""One contained child and its session, from spawn to the proof that nothing is left."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import trio

from ..contract.errors import AttemptError
from ..contract.models import Catalog
from ..contract.text import clip
from ..nurseries import open_background
from ..process.contained import Contained, SpawnError
from ..process.containment import Containment
from ..process.proof import Cleanup
from ..wire.frames import FRAME_LIMIT, FrameError
from ..wire.lines import Tail, drain_lines
from ..wire.peer import MalformedReply, Peer, PeerLost, RpcError
from .common import not_verified
from .environment import secret_values
from .registry import ADAPTERS
from .seam import Host, Plan, Ready, Session, Turn

T = TypeVar("T")

# How long a dead child's pipes may stay open, held by a descendant that is being swept.
_LAST_WORDS_S = 0.5
# How long we may then go on handling what it wrote.
_LAST_FRAMES_S = 30
# How long a child that has closed its output may take to exit, on a busy machine.
_EXIT_S = 3
_RPC_FAILURES = (RpcError, MalformedReply, PeerLost)


class Worker:
    """`async with worker.running()` owns the child; `cleanup` is set once that block has ended."""

    session: Session
    child: Contained

    def __init__(
        self, containment: Containment, plan: Plan, host: Host, proof: Path | None = None
    ) -> None:
        self.plan = plan
        self.argv: Sequence[str] = ()
        self.secrets: Sequence[str] = ()
        self.closed_cleanly = False
        self.cleanup = Cleanup(verified=True, reason="never_started")
        self._containment = containment
        self._host = host
        self._proof = proof
        self._first_line: str | None = None  # a usage error comes before a long help text
        self._last_lines = Tail(20)
        self._stderr_ended = trio.Event()
        # Shielded, because closing a session politely needs the pipes served.
        self._listening = trio.CancelScope(shield=True)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises `AttemptError` if the child cannot start. Teardown is shielded and bounded."""
        profile = self.plan.profile
        launch = await trio.to_thread.run_sync(ADAPTERS[profile.runtime].prepare, self.plan)
        self.argv = launch.argv
        self.secrets = [*launch.secrets, *secret_values(dict(launch.environment))]
        try:
            self.child = await self._containment.spawn(
                launch.argv,
                cwd=self.plan.directory,
                env=launch.environment,
                proof=self._proof,
                kill_timeout=profile.kill_timeout,
                memory_max=profile.memory_bytes,
            )
        except SpawnError as error:
            raise AttemptError("spawn_failed", str(error)) from None
        async with self.child, open_background() as nursery:
            try:
                self.session = launch.connect(Peer(self.child.stdin, self.child.stdout), self._host)
                nursery.start_soon(self._listen)
                yield
            finally:
                with trio.CancelScope(shield=True):
                    await self._tear_down()

    async def bootstrap(self) -> Ready:
        """The readiness barrier. If it raises `AttemptError`, no prompt has been sent."""
        return await self._start_up(self.session.open)

    async def catalog(self) -> Catalog:
        return await self._start_up(self.session.catalog)

    async def run_turn(self, prompt: str) -> Turn:
        """Raises `AttemptError` if the conversation breaks before the turn has ended."""
        try:
            return await self._while_connected(lambda: self.session.run_turn(prompt))
        except _RPC_FAILURES as error:
            if isinstance(error, PeerLost) and (turn := self.session.ended_turn()):
                return turn
            raise AttemptError("zcode_nonzero_exit", await self._describe(error)) from None

    async def wait_lost(self) -> str:
        """Returns, with the cause, once the conversation has broken."""
        await self.session.peer.wait_failed()
        return await self._describe(PeerLost())

    async def _start_up(self, step: Callable[[], Awaitable[T]]) -> T:
        limit = self.plan.profile.bootstrap_timeout
        try:
            with trio.move_on_after(limit):
                return await self._while_connected(step)
            problem = f"The runtime was not ready within {limit:g} s (`bootstrap_timeout`)"
        except _RPC_FAILURES as error:
            problem = await self._describe(error)
        if self.child.returncode is not None:
            last_lines = await self._last_lines.read(self.secrets)
            if precise := self.session.explain_exit([self._first_line or "", *last_lines]):
                raise precise
            if self.session.peer.has_replied:  # by now it may be quoting a provider
                problem += f"; see {self._host.notes_at}"
            elif last_lines:
                problem += f", saying: {clip(' | '.join(last_lines[-5:]), 600)}"
        raise not_verified(problem)

    async def _while_connected(self, step: Callable[[], Awaitable[T]]) -> T:
        async def give_up() -> None:
            await self.session.peer.wait_failed()
            nursery.cancel_scope.cancel()

        async with open_background() as nursery:
            nursery.start_soon(give_up)
            return await step()
        raise PeerLost(str(self.session.peer.failure))

    async def _describe(self, error: Exception) -> str:
        """The public account of a broken conversation. The details go to the private log."""
        if not isinstance(error, PeerLost):
            self._host.note(f"rpc error {error}")
            if isinstance(error, RpcError):
                return f"The runtime answered with error {error.code}; see {self._host.notes_at}"
            return f"The runtime sent a reply of an unknown shape; see {self._host.notes_at}"
        if isinstance(failure := self.session.peer.failure, FrameError):
            self._host.emit(
                "protocol_error",
                "The runtime broke the protocol",
                error_code=failure.code,
                frame_bytes=failure.size,
                limit_bytes=FRAME_LIMIT,
            )
            return f"The runtime sent {failure}"
        with trio.move_on_after(_EXIT_S):
            await self.child.wait()
            with trio.move_on_after(_LAST_WORDS_S):
                await self._stderr_ended.wait()
        if (code := self.child.returncode) is None:
            return "The runtime closed its output"
        return f"The runtime {f'was killed by signal {-code}' if code < 0 else f'exited {code}'}"

    async def _listen(self) -> None:
        with self._listening:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.session.peer.run, self.session)
                nursery.start_soon(self._drain_stderr)
                await self.child.wait()
                self.session.peer.limit_silence(_LAST_WORDS_S)
                with trio.move_on_after(_LAST_FRAMES_S):
                    await self.session.peer.wait_failed()
                self.session.peer.fail(PeerLost("the child exited"))

    async def _drain_stderr(self) -> None:
        def deliver(line: str) -> None:
            self._first_line = self._first_line or line
            self._last_lines.add(line)
            self._host.on_stderr(line)

        await drain_lines(self.child.stderr, deliver)
        self._stderr_ended.set()

    async def _tear_down(self) -> None:
        try:
            with trio.move_on_after(self.plan.profile.close_timeout):
                await self._while_connected(self.session.close)
                self.closed_cleanly = True
        except _RPC_FAILURES as error:
            self._host.note(f"the session was not closed: {error}")
        finally:
            self._listening.deadline = trio.current_time()
            await self.child.stdin.aclose()
            self.cleanup = await self.child.terminate()


async def fetch_catalog(containment: Containment, plan: Plan) -> Catalog:
    """From a throwaway session, tried twice. Raises `AttemptError`, also for an empty list."""

    async def fetch() -> Catalog:
        worker = Worker(containment, plan, Host())
        async with worker.running():
            catalog = await worker.catalog()
        if not catalog.models:
            raise AttemptError(
                "provider_config_missing",
                "The runtime offers no model; set up a provider, then see `zsupervisor doctor`",
            )
        return catalog

    try:
        return await fetch()
    except AttemptError:
        return await fetch()
