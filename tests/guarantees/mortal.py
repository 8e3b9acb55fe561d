"""A daemon that is cheap to kill and start again, and that checks what each death leaves."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.processes import children_of, is_alive, running_in, wait_until
from zsupervisor.contract.times import now
from zsupervisor.control.connection import Unreachable


@contextmanager
def open_launcher():
    with subprocess.Popen(
        [sys.executable, "-m", "tests.guarantees.launcher"],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as launcher:
        yield launcher


class Mortal(Daemon):
    """It has no `process`, and its clock cannot jump."""

    def __init__(self, launcher, root, disk_seconds=0, **config):
        super().__init__(root, **config)
        self.pid = None
        self.deaths = []  # when each was noticed
        self._launcher = launcher
        self._disk_seconds = disk_seconds
        self._abandoned = []

    def launch(self, trap=None):
        """Returns before it serves."""
        order = {
            "environment": self.environment,
            "log": str(self.root / "daemon.log"),
            "trap": trap,
            "disk_seconds": self._disk_seconds,
        }
        self._launcher.stdin.write(json.dumps(order).encode() + b"\n")
        self.pid = self._hear()

    def start(self, trap=None):
        self.launch(trap)
        wait_until(lambda: self.status_if_serving() or not is_alive(self.pid))
        assert is_alive(self.pid), self.log
        left = [pid for pid in self._abandoned if is_alive(pid)]
        assert not left, "the daemon serves while its predecessor's workers live"
        self._abandoned = []
        return self

    def stop(self, number=signal.SIGTERM):
        if self.pid is None:
            return None
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)
        return self.wait_for_death()

    def wait_for_death(self):
        code, self.pid = self._hear(), None
        self.deaths.append(now())
        self._abandoned = [pid for pid in running_in(self.root / "work") if not _is_git(pid)]
        return code

    def status_if_serving(self):
        with suppress(Unreachable):
            return self.call("daemon_status")
        return None

    def strays(self):
        """The roots of whatever dead daemons have left running."""
        adopted = children_of(self._launcher.pid)
        return [pid for pid in adopted if pid != self.pid and is_alive(pid)]

    def _hear(self):
        assert select.select([self._launcher.stdout], [], [], 60)[0], f"it lives on: {self.log}"
        return int(self._launcher.stdout.readline())


def _is_git(pid):
    """The daemon's own `git` runs under no keeper, and ends by itself."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text() == "git\n"
    return False


@contextmanager
def open_mortal(launcher, profile=None, **options):
    """Not started yet."""
    with tempfile.TemporaryDirectory(prefix="zs-") as root:
        profile = {"kill_timeout": 0.05, **(profile or {})}
        daemon = Mortal(launcher, root, profile=profile, **options)
        try:
            yield daemon
        finally:
            code = daemon.stop()
        assert code in (0, None), daemon.log
        wait_until(lambda: not daemon.strays())
