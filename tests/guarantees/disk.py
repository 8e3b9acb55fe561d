"""A daemon whose state directory is a small tmpfs, in a mount namespace that ends with the test."""

import errno
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.daemon import Daemon

_IS_ROOT = os.geteuid() == 0
_UNSHARE = ["unshare", "--mount", *([] if _IS_ROOT else ["--map-root-user"])]
_NSENTER = ["nsenter", "--mount", *([] if _IS_ROOT else ["--user", "--preserve-credentials"])]
_MOUNT = 'mount -t tmpfs -o size=16m tmpfs "$1" && echo mounted && read -r _'


class CrampedDaemon(Daemon):
    def move_into(self, holder):
        """`holder` is the pid of a process in the namespace."""
        self.disk = Path(f"/proc/{holder}/root{self.state}")
        self._python = self.root / "python"
        command = shlex.join([*_NSENTER, f"--target={holder}", sys.executable])
        self._python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self._python.chmod(0o755)

    def start(self):
        with patch.object(sys, "executable", str(self._python)):
            return super().start()

    def cli(self, *arguments):
        with patch.object(sys, "executable", str(self._python)):
            return super().cli(*arguments)

    def fill(self, leave=0):
        with open(self.disk / "ballast", "ab", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1024 * 1024))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            ballast.truncate(ballast.tell() - leave)

    def make_room(self):
        (self.disk / "ballast").unlink()


@contextmanager
def open_cramped_daemon():
    """Skips where nothing can be mounted, unless the variable CI is set."""
    with tempfile.TemporaryDirectory(prefix="zs-") as root:
        daemon = CrampedDaemon(root)
        daemon.state.mkdir()
        with subprocess.Popen(
            ["env", *_UNSHARE, "sh", "-c", _MOUNT, "sh", daemon.state],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as holder:
            if (said := holder.stdout.readline().strip()) != "mounted":
                give_up = pytest.fail if os.environ.get("CI") else pytest.skip
                give_up(f"a tmpfs cannot be mounted: {said}")
            daemon.move_into(holder.pid)
            try:
                yield daemon.start()
            finally:
                code = daemon.stop()
        assert code == 0, daemon.log
        assert "Traceback" not in daemon.log, daemon.log
