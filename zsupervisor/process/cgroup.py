"""A cgroup (v2) for each worker, below one that was delegated to us."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import trio


class Cgroup:
    """One directory of the cgroup file system. Methods raise OSError where the kernel refuses."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def take_over(cls) -> Self:
        """Move this process into a leaf of its own cgroup, and return the cgroup thus vacated."""
        root = cls(_own_directory())
        # The kernel shares out memory only from a cgroup that holds no process itself.
        leaf = root.path / "supervisor"
        leaf.mkdir(exist_ok=True)
        (leaf / "cgroup.procs").write_text("0")
        with suppress(OSError):  # `shares_memory` tells how it went
            (root.path / "cgroup.subtree_control").write_text("+memory")
        return root

    def shares_memory(self) -> bool:
        return "memory" in (self.path / "cgroup.subtree_control").read_text().split()

    def create_worker(self, memory_max: int | None) -> "Cgroup":
        # Never the same name twice: an old proof must not lead to a new worker.
        worker = Cgroup(self.path / f"worker-{os.urandom(8).hex()}")
        worker.path.mkdir()
        try:
            if memory_max is not None:
                (worker.path / "memory.max").write_text(str(memory_max))
        except OSError:
            worker.remove()
            raise
        return worker

    def memory(self) -> int:
        return int((self.path / "memory.current").read_text())

    def pids(self) -> list[int]:
        files = self.path.rglob("cgroup.procs")
        return [int(pid) for file in files for pid in file.read_text().split()]

    def kill(self) -> None:
        """SIGKILL every member at once, if the cgroup still exists and the kernel can (5.14)."""
        with suppress(OSError):
            (self.path / "cgroup.kill").write_text("1")

    def is_empty(self) -> bool:
        try:
            return "populated 0" in (self.path / "cgroup.events").read_text()
        except FileNotFoundError:
            return True  # only an empty cgroup can be removed

    async def wait_empty(self) -> None:
        # The kernel announces this with POLLPRI, which Trio cannot wait for.
        while not self.is_empty():  # noqa: ASYNC110
            await trio.sleep(0.005)

    def remove(self) -> None:
        """Remove this cgroup and any that the worker made inside it, as far as they are empty."""
        for directory, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                os.rmdir(directory)


def _own_directory() -> Path:
    memberships = Path("/proc/self/cgroup").read_text().splitlines()
    own = next((Path(line[3:]) for line in memberships if line.startswith("0::")), None)
    for mount in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
        root, mount_point = mount.split()[3:5]
        if own and " - cgroup2 " in mount and own.is_relative_to(root):
            return mount_point / own.relative_to(root)
    raise OSError("no cgroup v2 hierarchy is mounted")
