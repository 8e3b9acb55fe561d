"""Evidence of clean-up that outlives the daemon.

A proof is a small text file, one fact a line, that only grows:

    zsupervisor proof
    boot 0b0e5f5c-...
    keeper 4711 88120        pid and start time; written before the keeper is told what to run
    cgroup /sys/fs/cgroup/...
    child 4712 88121
    clean                    the whole tree is gone

The owner and the keeper share one lock on it, so a free lock means that nobody is left to add
`clean`. It is never synced: what loses unsynced data also ends every process.
"""

import fcntl
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import msgspec
import trio

from . import ancestry
from .ancestry import Process
from .cgroup import Cgroup
from .keeper import CLEAN

# How long processes get to disappear after SIGKILL before they are reported as survivors.
KILL_PATIENCE = 3.0

_TITLE = b"zsupervisor proof\n"


class Cleanup(msgspec.Struct, frozen=True):
    """Whether a tree is proved to be gone, how we know or why we don't, and who is left."""

    verified: bool
    reason: str
    survivors: tuple[int, ...] = ()


def living(processes: Iterable[Process]) -> tuple[int, ...]:
    return tuple(sorted(process.pid for process in processes if process.alive))


async def wait_for_exit(process: Process) -> None:
    """Return once a process has exited, whoever its parent is."""
    if (handle := process.open_handle()) is not None:
        try:
            await trio.lowlevel.wait_readable(handle)
        finally:
            os.close(handle)


class Proof:
    """The owner's end of a proof file, locked until `close`. Methods raise OSError."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError), path.open("rb") as file:
            if (earlier := _read(file)) and "clean" not in earlier:
                raise FileExistsError(f"{path} belongs to a process not known to have ended")
            path.unlink()
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        except OSError:
            self.close()
            raise

    def record_keeper(self, keeper: Process, cgroup: Cgroup | None) -> None:
        facts = f"boot {_boot_id()}\nkeeper {keeper.pid} {keeper.started}\n"
        if cgroup:
            facts += f"cgroup {cgroup.path}\n"
        os.write(self.descriptor, _TITLE + os.fsencode(facts))

    def record_child(self, child: Process) -> None:
        os.write(self.descriptor, f"child {child.pid} {child.started}\n".encode())

    def record_clean(self) -> None:
        os.write(self.descriptor, CLEAN)

    def close(self) -> None:
        os.close(self.descriptor)


async def probe(directory: Path, *, patience: float) -> Cleanup:
    """Judge every proof in a directory, and end what they show to be abandoned.

    Keepers still at work get `patience` seconds in all; what has to be killed here gets up to
    KILL_PATIENCE more. Other files are ignored. A proof that cannot be read proves nothing.
    """
    deadline = trio.current_time() + patience
    verdicts = []

    async def judge(path: Path) -> None:
        try:
            with open(path, "rb", buffering=0) as file:  # noqa: ASYNC230
                verdicts.append(await _judge(file, deadline))
        except (OSError, ValueError, KeyError) as error:
            verdicts.append(Cleanup(False, f"cannot read the proof {path}: {error}"))

    try:
        paths = await trio.to_thread.run_sync(_proofs_in, directory)
    except OSError as error:
        return Cleanup(False, f"cannot read the proofs in {directory}: {error}")
    async with trio.open_nursery() as nursery:
        for path in paths:
            nursery.start_soon(judge, path)

    failures = [verdict for verdict in verdicts if not verdict.verified]
    reasons = sorted({verdict.reason for verdict in failures or verdicts})
    survivors = sorted({pid for verdict in failures for pid in verdict.survivors})
    return Cleanup(not failures, "; ".join(reasons) or "no process was started", tuple(survivors))


def _proofs_in(directory: Path) -> list[Path]:
    def is_proof(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(len(_TITLE)) == _TITLE

    if not directory.exists():
        return []
    return [path for path in directory.iterdir() if path.is_file() and is_proof(path)]


async def _judge(file: BinaryIO, deadline: float) -> Cleanup:
    facts = _read(file)
    if "clean" not in facts and facts["boot"] != _boot_id():
        return Cleanup(True, "the machine has restarted since")

    if "clean" not in facts:
        with trio.move_on_at(deadline):
            if keeper := _recorded(facts, "keeper"):
                keeper.signal(signal.SIGCONT)
                await wait_for_exit(keeper)
            # An owner that is sweeping up after a killed keeper; a lock has no event to wait for.
            while _is_held(file):  # noqa: ASYNC110
                await trio.sleep(0.01)
    held = _is_held(file)  # before the reading: whoever lets go has written their last

    facts = _read(file)
    cgroup = Cgroup(Path(facts["cgroup"])) if "cgroup" in facts else None
    if "clean" in facts:
        if cgroup:
            cgroup.remove()
        return Cleanup(True, "no process is left")
    if held:
        survivors = await trio.to_thread.run_sync(_suspects, facts)
        return Cleanup(False, "the worker's processes have not ended yet", survivors)
    if cgroup:
        return await _empty(cgroup)
    return await _end_what_is_known(facts)


async def _empty(cgroup: Cgroup) -> Cleanup:
    cgroup.kill()
    with trio.move_on_after(KILL_PATIENCE):
        await cgroup.wait_empty()
        cgroup.remove()
        return Cleanup(True, "the worker's cgroup is empty")
    return Cleanup(False, "the worker's cgroup could not be emptied", tuple(sorted(cgroup.pids())))


async def _end_what_is_known(facts: dict[str, str]) -> Cleanup:
    """Kill the child and what still hangs below it. Its orphans can no longer be traced."""
    if child := _recorded(facts, "child"):
        tree = ancestry.trees(lambda p: (p.pid, p.started) == (child.pid, child.started))
        # List first: killing a parent cuts the trail to its children.
        known = await trio.to_thread.run_sync(list, tree)
        for process in known:
            process.signal(signal.SIGKILL)
        with trio.move_on_after(KILL_PATIENCE):
            for process in known:
                await wait_for_exit(process)
    return Cleanup(
        False,
        "the keeper and its owner were both killed, so detached processes may be left",
        await trio.to_thread.run_sync(_suspects, facts),
    )


def _suspects(facts: dict[str, str]) -> tuple[int, ...]:
    """The pids below the keeper or in the child's session: good enough to name, not to signal."""
    keeper = _recorded(facts, "keeper")
    session = None
    if "child" in facts:
        pid, started = map(int, facts["child"].split())
        holder = ancestry.find(pid)
        if holder is None or holder.started == started:
            session = pid
    parent = keeper.pid if keeper else None
    return living(ancestry.trees(lambda p: p.parent == parent or p.session == session))


def _read(file: BinaryIO) -> dict[str, str]:
    file.seek(0)
    lines = os.fsdecode(file.read()).splitlines()
    return dict(line.partition(" ")[::2] for line in lines)


def _recorded(facts: dict[str, str], role: str) -> Process | None:
    if role not in facts:
        return None
    pid, started = facts[role].split()
    return ancestry.find(int(pid), int(started))


def _is_held(file: BinaryIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return False
    return True


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
