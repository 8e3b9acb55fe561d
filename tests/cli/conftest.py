"""A user with a scratch HOME, who types real commands. The first that needs a daemon starts it."""

import fcntl
import json
import os
import select
import struct
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pytest
import tomli_w

from tests.support.simulator import Simulator
from zsupervisor.control.connection import Connection

COMMAND = [sys.executable, "-m", "zsupervisor"]
PATIENCE_S = 60


class Terminal:
    """A command on a pseudo-terminal of 80 by 24, which is its controlling terminal."""

    def __init__(self, argv, **options):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        # A test run in the background inherits an ignored SIGINT.
        argv = ["setsid", "--ctty", "env", "--default-signal=INT", *argv]
        self.process = subprocess.Popen(argv, stdin=slave, stdout=slave, stderr=slave, **options)
        os.close(slave)
        self._data = b""
        self._matched = 0

    @property
    def text(self):
        return self._data.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        """Waits for this text to appear after what was last expected."""
        deadline = time.monotonic() + PATIENCE_S
        while (position := self.text.find(text, self._matched)) < 0:
            assert self._read(deadline), f"{text!r} never came:\n{self.text}"
        self._matched = position + len(text)

    def reply(self, prompt, line):
        self.expect(prompt)
        self.type(line + "\n")

    def finish(self):
        deadline = time.monotonic() + PATIENCE_S
        while self._read(deadline):
            pass
        return self.process.wait(PATIENCE_S)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def _read(self, deadline):
        ready, _, _ = select.select([self._master], [], [], max(0, deadline - time.monotonic()))
        assert ready, f"it hangs after:\n{self.text}"
        try:
            self._data += os.read(self._master, 65536)
        except OSError:
            return False
        return True


class User:
    def __init__(self, home, stack):
        self.home = home
        self.config = home / ".config/zsupervisor/config.toml"
        self.socket = home / "zsupervisor/control.sock"
        self.env = {
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home),
            "PATH": f"{home}/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TERM": "xterm",
        }
        self._stack = stack
        self._numbers = count()
        self.enter_new_project()

    def enter_new_project(self):
        self.project = self.home / f"project{next(self._numbers)}"
        subprocess.run(["git", "init", "-q", "--template=", self.project], env=self.env, check=True)

    def configure(self, **profiles):
        """Each profile runs the simulator, with the options under its key `sim`."""
        self.sims = {}
        for name, profile in profiles.items():
            self.sims[name] = Simulator(
                self.home, name, models=["sim/m1", "sim/m2"], **profile.pop("sim", {})
            )
            profile.update(command=self.sims[name].command, model="sim/m1", kill_timeout=0.2)
        self.write_config(tomli_w.dumps({"profiles": profiles}))

    def write_config(self, text):
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.config.write_text(text)

    def __call__(self, *words, code=0, input=b"", env=None):
        """Runs a command with no terminal, and checks its exit code."""
        done = subprocess.run(
            [*COMMAND, *map(str, words)],
            cwd=self.project,
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            timeout=PATIENCE_S,
        )
        done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode()
        assert done.returncode == code, done.out + done.err
        assert "Traceback" not in done.err
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).out)

    def refused(self, *words, code=64, **options):
        """The one line that a command complains with."""
        [line] = self(*words, code=code, **options).err.splitlines()
        return line

    def terminal(self, *words, env=None):
        terminal = Terminal(
            [*COMMAND, *map(str, words)], cwd=self.project, env=self.env | (env or {})
        )
        self._stack.callback(terminal.close)
        return terminal

    def call(self, method, **params):
        with Connection(str(self.socket)) as connection:
            return connection.call(method, params)

    def asking(self, task_id, objective, *flags):
        """Submits a task, and returns the id of its request once there is one."""
        self("submit", "--id", task_id, *flags, objective)
        [task] = self.call("task_wait", task_ids=[task_id], wait_ms=PATIENCE_S * 1000)["tasks"]
        [request_id] = task["pending_requests"]
        return request_id

    def ended(self, task_id):
        """Waits for a task that will not ask again, and returns its result."""
        deadline = time.monotonic() + PATIENCE_S
        while not self.call("task_wait", task_ids=[task_id])["tasks"][0]["finished_at"]:
            assert time.monotonic() < deadline
        return self.call("task_result", task_id=task_id)


@contextmanager
def _user():
    # Not under pytest's folder, whose names are too long for a socket.
    with tempfile.TemporaryDirectory(prefix="zs-", dir="/tmp") as home, ExitStack() as stack:
        user = User(Path(home), stack)
        try:
            yield user
        finally:
            if user.socket.exists():
                user("stop")


@pytest.fixture
def newcomer():
    """A user with no config and no daemon."""
    with _user() as user:
        yield user


@pytest.fixture(scope="session")
def _regular():
    with _user() as user:
        user.configure(
            new={}, old={"sim": {"generation": "old"}}, checked={"run_tests": True}, spare={}
        )
        user("models")
        yield user


@pytest.fixture
def zs(_regular):
    """A user whose daemon is shared among tests, in a git repository of the test's own."""
    _regular.enter_new_project()
    return _regular
