"""The state directory: what lies where, and the lock that gives it to one daemon."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..paths import SetupError
from ..process import ancestry

_DATABASE = "state.sqlite"
_FORK_PATIENCE_S = 3
_OUR_NAMES = (_DATABASE, "tasks", "scratch", "lock", "daemon.log", "locations", "control.sock")


class Folders:
    def __init__(self, root: str) -> None:
        self.root = Path(root)
        self.database = self.root / _DATABASE
        self.tasks = self.root / "tasks"
        self.scratch = self.root / "scratch"  # emptied at each start

    def runtime_data(self, task_id: str) -> Path:
        return self.tasks / task_id / "data"

    def of_attempt(self, task_id: str, attempt: int) -> "AttemptFolders":
        return AttemptFolders(self.tasks / f"{task_id}/{attempt}")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Blocking. Raises `SetupError` if another daemon has the directory."""
        with ExitStack() as claim:
            try:
                self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
                lock = os.open(self.root / "lock", os.O_RDWR | os.O_CREAT, 0o600)
                claim.callback(os.close, lock)
                _take(lock)
                self._prepare()
            except BlockingIOError:
                raise SetupError(
                    f"another daemon already uses {self.root}; see `zsupervisor status`"
                ) from None
            except OSError as error:
                raise SetupError(
                    f"cannot use {self.root}: {error.strerror}; choose another --state-dir"
                ) from None
            yield

    def _prepare(self) -> None:
        # A folder that holds other things, such as /tmp, is not ours to close.
        if all(name.startswith(_OUR_NAMES) for name in os.listdir(self.root)):
            self.root.chmod(0o700)
        self.tasks.mkdir(mode=0o700, exist_ok=True)
        for leftover in self.scratch.glob("catalog-*"):
            remove_tree(leftover)


class AttemptFolders:
    """Each is created by its first user."""

    def __init__(self, root: Path) -> None:
        self.proofs = root / "proofs"
        self.requests = root / "requests"
        self.scratch = root / "scratch"  # removed once the attempt's processes are gone
        self.patch = root / "patch"


def _take(lock: int) -> None:
    """Locks the file and signs it. Raises `BlockingIOError` if another daemon has it.

    A child that a killed daemon had just forked holds the lock too, until it executes its program.
    """
    deadline = time.monotonic() + _FORK_PATIENCE_S
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if _signer_lives(lock) or time.monotonic() > deadline:
                raise
            time.sleep(0.005)  # a lock has no event to wait for
    if me := ancestry.find(os.getpid()):
        with suppress(OSError):  # unsigned, it only takes a rival longer to give up
            os.pwrite(lock, b"%10d %20d\n" % (me.pid, me.started), 0)


def _signer_lives(lock: int) -> bool:
    try:
        pid, started = map(int, os.pread(lock, 32, 0).split())
    except ValueError:
        return False
    signer = ancestry.find(pid, started)
    return signer is not None and signer.alive


def remove_tree(path: Path) -> None:
    """Blocking, and best effort."""
    shutil.rmtree(path, ignore_errors=True)


def write_private(path: Path, data: bytes) -> None:
    """Blocking. A reader sees the old content or the new, never a part."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
    draft.replace(path)
