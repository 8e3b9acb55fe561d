"""The process table as /proc shows it: who descends from whom, and how to signal them safely.

The keeper and the one-shot commands load this module, so it imports next to nothing.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would bring `enum` with it
import os

from . import linux

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

KEEPER_NAME = b"zs-keeper"


class Process:
    """One reading of /proc/PID/stat. A pid and its start time together name one process."""

    def __init__(self, pid: int, stat: bytes) -> None:
        # The name is the process's own choice, and may hold spaces and parentheses.
        head, _, tail = stat.rpartition(b")")
        fields = tail.split()
        self.pid = pid
        self.name = head.partition(b"(")[2]
        self.parent = int(fields[1])
        self.group = int(fields[2])
        self.session = int(fields[3])
        self.started = int(fields[19])
        self.resident_pages = int(fields[21])
        # A process whose main thread has left reads as a zombie while its other threads run on.
        self.alive = fields[0] not in b"ZX" or int(fields[17]) > 1

    def open_handle(self) -> int | None:
        """Return a pidfd for the caller to close, or None if this very process is gone."""
        try:
            handle = linux.pidfd_open(self.pid)
        except OSError:
            if find(self.pid, self.started):
                raise
            return None
        # The pid still has our start time after the opening, so it had it during the opening.
        if find(self.pid, self.started):
            return handle
        os.close(handle)
        return None

    def signal(self, *signals: int) -> None:
        """Signal this very process, unless it is gone or beyond our privileges."""
        if (handle := self.open_handle()) is None:
            return
        try:
            for number in signals:
                linux.pidfd_send_signal(handle, number)
        except (ProcessLookupError, PermissionError):
            pass
        finally:
            os.close(handle)


def find(pid: int, started: int | None = None) -> Process | None:
    """Return the process that has this pid (and start time, if given), zombie or not."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            process = Process(pid, file.read(4096))
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    return process if started in (None, process.started) else None


def processes() -> "Iterator[Process]":
    """Yield every process, highest pid first: the newest is the likeliest to slip away."""
    for name in reversed(os.listdir("/proc")):
        if name.isdigit() and (process := find(int(name))):
            yield process


def trees(
    is_root: "Callable[[Process], bool]", table: "Iterable[Process] | None" = None
) -> "Iterator[Process]":
    """Yield each root the moment it is seen, then everything below the roots.

    This reads the whole table, as many kernels lack /proc/PID/task/TID/children.
    """
    parents = []
    children: dict[int, list[Process]] = {}
    for process in processes() if table is None else table:
        if is_root(process):
            parents.append(process)
            yield process
        else:
            children.setdefault(process.parent, []).append(process)
    while parents:
        parent = parents.pop()
        for child in children.pop(parent.pid, ()):
            if child.started >= parent.started:  # else the parent's pid changed hands meanwhile
                parents.append(child)
                yield child


def descendants(pid: int, table: "Iterable[Process] | None" = None) -> "Iterator[Process]":
    """Yield everything below a pid that cannot change hands: ours, or an unreaped child's."""
    return trees(lambda process: process.parent == pid, table)


def kill(doomed: "Iterable[Process]") -> list[Process]:
    """SIGKILL each process of a contained tree as it is found, and return them all."""
    found = []
    groups = set()
    for process in doomed:
        found.append(process)
        process.signal(_signal.SIGKILL)
        # A process that forks and exits in a loop outruns any listing, but not a signal to its
        # group. The zombies it leaves name that group, and pin its id until we reap them.
        if not process.alive and process.parent == os.getpid() and process.group not in groups:
            groups.add(process.group)
            try:  # noqa: SIM105
                os.killpg(process.group, _signal.SIGKILL)
            except (ProcessLookupError, PermissionError):
                pass
    return found


def lineage(pid: int) -> list[Process]:
    """Return a process and then its ancestors, as far as /proc shows them; empty if it is gone."""
    line = [process] if (process := find(pid)) else []
    while line and (last := line[-1]).parent:
        parent = find(last.parent)
        if parent and parent.started <= last.started:
            line.append(parent)
            continue
        again = find(last.pid, last.started)
        if again is None:
            return lineage(pid)
        if again.parent == last.parent:
            break  # another user's process, hidden by `hidepid`
        line[-1] = again  # its parent has just exited
    return line


def inside_worker() -> bool:
    """Is a keeper among our ancestors? No change of environment or session hides one."""
    return any(process.name == KEEPER_NAME for process in lineage(os.getpid()))
