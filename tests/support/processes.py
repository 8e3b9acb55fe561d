"""Looking at real processes, and running the package without privileges."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import trio

import zsupervisor

NOBODY = 65534


def _stat(pid):
    """The fields of /proc/PID/stat after the name; read here, so as to share no bug."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None


def is_alive(pid):
    """Is this pid running? A zombie is not."""
    stat = _stat(pid)
    return stat is not None and stat[0] not in (b"Z", b"X")


def is_stopped(pid):
    stat = _stat(pid)
    return stat is not None and stat[0] == b"T"


def parent_of(pid):
    """The parent's pid. The parent of a contained child is its keeper."""
    return int(_stat(pid)[1])


def _pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def children_of(pid):
    """The pids of the direct children, zombies included."""
    return [child for child in _pids() if (stat := _stat(child)) and int(stat[1]) == pid]


def running_in(directory):
    """The pids of live processes whose working directory is at or below this one."""
    directory = Path(directory).resolve()
    found = []
    for pid in _pids():
        try:
            if Path(os.readlink(f"/proc/{pid}/cwd")).is_relative_to(directory):
                found.append(pid)
        except OSError:
            continue
    return found


def wait_until(condition, timeout=30):
    """Block until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.005)
    return value


async def eventually(condition, timeout=30):
    """`wait_until` for Trio tests."""
    return await trio.to_thread.run_sync(wait_until, condition, timeout, abandon_on_cancel=True)


@dataclass
class Unprivileged:
    """A user other than root, with a scratch `home` and a `python` that has the package."""

    home: Path
    python: str
    identity: dict

    @property
    def options(self):
        """Keyword arguments for `subprocess` or `trio.run_process` that run as this user."""
        env = {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        return {"cwd": self.home, "env": env, **self.identity}

    @property
    def zsupervisor(self):
        """The start of a command line that runs the `zsupervisor` command."""
        return [self.python, "-c", "import sys, zsupervisor.cli; sys.exit(zsupervisor.cli.main())"]


@contextmanager
def unprivileged():
    """Yield the current user or, for root, `nobody`. Skips if `nobody` can run no fitting Python.

    with unprivileged() as user:
        subprocess.run([*user.zsupervisor, "demo"], **user.options)
    """
    with tempfile.TemporaryDirectory(prefix="zs-", dir="/tmp") as name:
        root = Path(name)
        home = root / "home"
        home.mkdir()
        if os.geteuid() != 0:
            yield Unprivileged(home, sys.executable, {})
            return
        root.chmod(0o755)
        os.chown(home, NOBODY, NOBODY)
        identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        yield Unprivileged(home, _readable_environment(root / "venv", identity), identity)


def _succeeds(argv, identity):
    try:
        return subprocess.run(argv, cwd="/", capture_output=True, **identity).returncode == 0
    except OSError:
        return False


def _readable_environment(venv, identity):
    """A virtual environment like ours, for a user who may not see root's Python or checkout."""
    version = f"python{sysconfig.get_python_version()}"
    candidates = [os.path.realpath(sys.executable), f"/usr/bin/{version}"]
    base = next((c for c in candidates if _succeeds([c, "-ISc", "import ctypes"], identity)), None)
    if base is None:
        pytest.skip(f"uid {NOBODY} cannot run any {version}")
    (venv / "bin").mkdir(parents=True)
    (venv / "bin/python").symlink_to(base)
    (venv / "pyvenv.cfg").write_text(f"home = {os.path.dirname(base)}\n")
    site = venv / "lib" / version / "site-packages"
    shutil.copytree(Path(zsupervisor.__file__).parent, site / "zsupervisor")
    libraries = sysconfig.get_path("purelib")
    if not _succeeds(["/usr/bin/test", "-r", libraries], identity):
        # Leave out the bundled programs, which are large and not imported.
        bulk = shutil.ignore_patterns("codex_cli_bin", "playwright", "mypy*", "*__mypyc*")
        libraries = shutil.copytree(libraries, venv / "libraries", ignore=bulk)
    (site / "libraries.pth").write_text(f"{libraries}\n")
    return str(venv / "bin/python")
