"""Starting programs under keepers, and standing in for a keeper that is killed."""

import marshal
import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import trio

from ..nurseries import open_background
from . import ancestry, keeper, linux
from .ancestry import Process
from .cgroup import Cgroup
from .contained import Contained, SpawnError
from .proof import Proof


@asynccontextmanager
async def open_containment(*, cgroups: bool = False) -> AsyncIterator["Containment"]:
    """Make this process the owner of contained programs; leaving the block ends them all.

    Open one per process. The process becomes a subreaper, and takes a child of its own in another
    session for a worker's orphan: so start plain subprocesses without `start_new_session`.

    Pass `cgroups=True` only if our cgroup was delegated to us. If it proves unusable, keepers work
    alone and `description` says why. An exception from the block comes out as it went in.
    """
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    try:
        async with open_background() as nursery:
            containment = Containment(nursery, cgroups)
            try:
                yield containment
            finally:
                await containment._close()
    finally:
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 0)


class Containment:
    """Starts contained programs and knows their trees. Made by `open_containment`."""

    def __init__(self, nursery: trio.Nursery, cgroups: bool) -> None:
        self._nursery = nursery
        self._workers: dict[Contained, trio.CancelScope] = {}
        self._keepers: set[trio.Process] = set()
        # Held while a new keeper is not yet in `_keepers`, and while orphans are told from keepers.
        self._census = trio.Lock()
        self._cgroup: Cgroup | None = None
        self.enforces_memory = False
        self.description = "a keeper process for each worker"
        if cgroups:
            try:
                self._cgroup = Cgroup.take_over()
                self.enforces_memory = self._cgroup.shares_memory()
            except OSError as error:
                self.description += f"; the delegated cgroup is unusable ({error})"
            else:
                self.description = "a keeper process and a cgroup for each worker"

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        proof: Path | None,
        kill_timeout: float = 3,
        memory_max: int | None = None,
        merge_stderr: bool = False,
    ) -> Contained:
        """Start a program with exactly `env`, whose PATH finds it. The caller closes the result.

        `proof` is the file that lets `probe` judge the tree later. With `merge_stderr`, both
        streams arrive on `stdout`. Raises SpawnError; then, as when cancelled, nothing is left.
        """
        if not argv:
            raise SpawnError("cannot run an empty command")
        if memory_max is not None and not self.enforces_memory:
            raise SpawnError(
                "memory_max cannot be enforced without a delegated cgroup memory controller: "
                "run the daemon as a service (`zsupervisor service install`) or remove memory_max"
            )
        try:
            program = (
                [os.fsencode(argument) for argument in argv],
                os.fsencode(os.path.abspath(cwd)),  # noqa: ASYNC240
                {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
                merge_stderr,
            )
            worker, report, cgroup = await self._start_keeper(proof, kill_timeout, memory_max)
            try:
                async with report:
                    cgroup_path = str(cgroup.path) if cgroup else None
                    # Sent over the socket, as a command line would show the secrets in `env`.
                    order = marshal.dumps((*program, cgroup_path, kill_timeout))
                    await worker.launch(order, report)
            except BaseException:
                await worker.aclose()
                raise
        except (OSError, UnicodeEncodeError) as error:
            raise SpawnError(f"cannot start {argv[0]!r}: {error}") from error
        return worker

    def is_worker(self, pid: int) -> bool:
        """Is this process in a worker's tree, or an orphan of one? Yes, if we cannot tell."""
        try:
            line = ancestry.lineage(pid)
        except OSError:
            return True
        return not line or any(
            process.name == ancestry.KEEPER_NAME or _is_foreign_child(process) for process in line
        )

    async def _start_keeper(
        self, proof_path: Path | None, kill_timeout: float, memory_max: int | None
    ) -> tuple[Contained, trio.lowlevel.FdStream, Cgroup | None]:
        """Start a keeper that waits for its order, and the task that supervises it."""
        with ExitStack() as theirs, ExitStack() as ours:
            control, their_control = socket.socketpair()
            ours.enter_context(control)
            theirs.enter_context(their_control)
            report, their_report = os.pipe()
            ours.callback(os.close, report)
            theirs.callback(os.close, their_report)
            inherited = [their_control.fileno(), their_report]
            proof = cgroup = None
            if proof_path:
                proof = await trio.to_thread.run_sync(Proof, proof_path)
                ours.callback(proof.close)
                inherited.append(proof.descriptor)
            if self._cgroup:
                cgroup = self._cgroup.create_worker(memory_max)
                ours.callback(cgroup.remove)

            async with self._census:
                process = await trio.lowlevel.open_process(
                    keeper.command(*inherited),
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=PIPE,
                    pass_fds=inherited,
                    start_new_session=True,
                    cwd="/",
                    # Some Python builds need this one to find their own library.
                    env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                )
                self._keepers.add(process)
            ours.pop_all()

        stream = trio.SocketStream(trio.socket.from_stdlib_socket(control))
        worker = Contained(process, stream, proof, cgroup, kill_timeout)
        # Shielded, because teardown relies on this task just when everything is being cancelled.
        self._workers[worker] = trio.CancelScope(shield=True)
        self._nursery.start_soon(self._supervise, worker, process)
        return worker, trio.lowlevel.FdStream(report), cgroup

    async def _supervise(self, worker: Contained, its_keeper: trio.Process) -> None:
        with self._workers[worker]:
            await worker.supervise(self._kill_orphans)
        del self._workers[worker]
        self._keepers.remove(its_keeper)

    async def _kill_orphans(self, since: int) -> list[Process]:
        """Kill the adopted trees that started at or after `since`, and return all that was found.

        An adopted child stays in /proc until it is reaped here, so finding nothing is a proof.
        """

        def is_orphan(p: Process) -> bool:
            return _is_foreign_child(p) and p.pid not in keepers and p.started >= since

        async with self._census:
            keepers = {process.pid for process in self._keepers if process.returncode is None}
            found = await trio.to_thread.run_sync(ancestry.kill, ancestry.trees(is_orphan))
            for orphan in filter(is_orphan, found):
                with suppress(ChildProcessError):
                    os.waitpid(orphan.pid, os.WNOHANG)  # noqa: ASYNC222
        return found

    async def _close(self) -> None:
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                for worker in self._workers:
                    nursery.start_soon(worker.aclose)
        # What is left now resists SIGKILL. Its keeper stays with it, and its proof stays open.
        for scope in self._workers.values():
            scope.cancel()


def _is_foreign_child(process: Process) -> bool:
    """A keeper or an orphan of its tree: neither can ever join our session."""
    return process.parent == os.getpid() and process.session != os.getsid(0)
