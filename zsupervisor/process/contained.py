"""One child under its keeper, as the owner sees it."""

import math
import os
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial

import trio

from . import ancestry
from .ancestry import Process
from .cgroup import Cgroup
from .proof import KILL_PATIENCE, Cleanup, Proof, living, wait_for_exit

# How far a keeper may fall behind its `kill_timeout` before the owner steps in.
_KEEPER_GRACE = 0.25


class SpawnError(Exception):
    """A program could not be started. The message is one line, fit to show to the user."""


class Contained(trio.abc.AsyncResource):
    """A running program and everything it starts. Made by `Containment.spawn`.

    When the child exits, the rest of its tree is swept without being asked. The caller still owns
    the three pipes, and releases them with `aclose`.
    """

    pid: int
    stdin: trio.abc.SendStream
    stdout: trio.abc.ReceiveStream
    stderr: trio.abc.ReceiveStream

    def __init__(
        self,
        keeper: trio.Process,
        control: trio.SocketStream,
        proof: Proof | None,
        cgroup: Cgroup | None,
        kill_timeout: float,
    ) -> None:
        assert keeper.stdin
        assert keeper.stdout
        assert keeper.stderr
        self.stdin, self.stdout, self.stderr = keeper.stdin, keeper.stdout, keeper.stderr
        self.returncode: int | None = None
        self._keeper = keeper
        self._control = control
        self._proof = proof
        self._cgroup = cgroup
        self._kill_timeout = kill_timeout
        self._keeper_started = 0
        self._child: Process | None = None
        self._launched = trio.Event()
        self._stopping = trio.Event()
        self._exited = trio.Event()
        self._gone = trio.Event()
        self._give_up_at = math.inf
        self._survivors: tuple[int, ...] = ()

    async def wait(self) -> int:
        """Return the child's own exit code, or minus its signal, whatever its descendants do.

        If the keeper is killed first, the child is killed too and this returns -SIGKILL.
        """
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    async def terminate(self) -> Cleanup:
        """SIGTERM the tree, SIGKILL it after `kill_timeout`, and say whether it is gone.

        This cannot be cancelled, and takes at most `kill_timeout` + KILL_PATIENCE over all calls.
        The sweep goes on after an unverified answer, so a later call may have better news.
        """
        self._stopping.set()
        limit = trio.current_time() + self._kill_timeout + KILL_PATIENCE
        self._give_up_at = min(self._give_up_at, limit)
        with trio.CancelScope(deadline=self._give_up_at, shield=True):
            await self._gone.wait()
        if self._gone.is_set():
            return Cleanup(True, "no process is left")
        return Cleanup(False, "the worker's processes did not end after SIGKILL", self._survivors)

    async def aclose(self) -> None:
        await self.terminate()
        with trio.CancelScope(shield=True):
            for pipe in (self.stdin, self.stdout, self.stderr):
                await pipe.aclose()

    def memory(self) -> int | None:
        """Bytes that the tree uses, or None once it is gone. Blocks: call it in a thread."""
        if self._keeper.returncode is not None:
            return None
        if self._cgroup:
            with suppress(OSError):
                return self._cgroup.memory()
        recent = _process_table(int(time.monotonic()))
        for table in (recent, ancestry.processes()):  # the tree may be newer than `recent`
            tree = ancestry.descendants(self._keeper.pid, table)
            if pages := sum(process.resident_pages for process in tree):
                return pages * os.sysconf("SC_PAGE_SIZE")
        return None

    # The rest is for `Containment`.

    async def launch(self, order: bytes, report: trio.abc.ReceiveStream) -> None:
        """Tell the keeper what to run, and return once that program has been executed."""
        if keeper := ancestry.find(self._keeper.pid):
            self._keeper_started = keeper.started
            if self._proof:
                self._proof.record_keeper(keeper, self._cgroup)
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # explained below
            await self._control.send_all(order)
        pid, _, failure = (await _read_all(report)).partition("\n")
        if not pid:
            last_words = (await _read_all(self.stderr)).strip().rpartition("\n")[2]
            raise SpawnError(f"the keeper process failed: {last_words or 'it was stopped'}")
        if failure:
            raise SpawnError(failure)
        self.pid = int(pid)
        child = ancestry.find(self.pid)
        if child and child.parent in (self._keeper.pid, os.getpid()):
            self._child = child
            if self._proof:
                self._proof.record_child(child)
        self._launched.set()

    async def supervise(self, kill_orphans: Callable[[int], Awaitable[list[Process]]]) -> None:
        """Follow the keeper until the tree is gone, standing in for it where it cannot act.

        `kill_orphans`, given a dead keeper's start time, kills and returns what it left to us.
        """
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._notice_exit)
                nursery.start_soon(self._hurry_keeper)
                with suppress(trio.BrokenResourceError):
                    if code := await self._control.receive_some():
                        self._set_exited(int(code))
                await self._keeper.wait()
                nursery.cancel_scope.cancel()
            if self._keeper.returncode != 0:
                self._set_exited(-signal.SIGKILL)
                await self._kill_until_gone(partial(kill_orphans, self._keeper_started))
                if self._proof:
                    with suppress(OSError):
                        self._proof.record_clean()
            if self._cgroup:
                self._cgroup.remove()
            self._gone.set()
        finally:
            self._set_exited(-signal.SIGKILL)
            self._control.socket.close()
            if self._proof:
                self._proof.close()
                self._proof = None

    def _set_exited(self, code: int) -> None:
        if self.returncode is None:
            self.returncode = code
            self._exited.set()

    async def _notice_exit(self) -> None:
        """See the child's exit for ourselves, as it may have stopped its keeper first."""
        await self._launched.wait()
        with suppress(OSError):  # out of descriptors: rely on the keeper's word
            if self._child:
                await wait_for_exit(self._child)
            self._stopping.set()

    async def _hurry_keeper(self) -> None:
        """Start the sweep, and do the killing for a keeper that is held up."""

        async def kill_descendants() -> list[Process]:
            tree = ancestry.descendants(self._keeper.pid)
            found = await trio.to_thread.run_sync(ancestry.kill, tree)
            self._keeper.send_signal(signal.SIGCONT)
            return found

        await self._stopping.wait()
        self._control.socket.shutdown(trio.socket.SHUT_WR)
        self._keeper.send_signal(signal.SIGCONT)
        await trio.sleep(self._kill_timeout + _KEEPER_GRACE)
        await self._kill_until_gone(kill_descendants)

    async def _kill_until_gone(self, kill: Callable[[], Awaitable[list[Process]]]) -> None:
        pause = 0.001
        while True:
            if self._cgroup:
                self._cgroup.kill()
            with suppress(OSError):  # a look that failed proves nothing: look again
                found = await kill()
                self._survivors = living(found)
                if not found:
                    return
            await trio.sleep(pause)
            pause = min(1.2 * pause, 5)


@lru_cache(maxsize=1)
def _process_table(second: int) -> list[Process]:
    """One reading of /proc serves every worker that is measured within the same second."""
    return list(ancestry.processes())


async def _read_all(stream: trio.abc.ReceiveStream) -> str:
    return b"".join([chunk async for chunk in stream]).decode(errors="replace")
