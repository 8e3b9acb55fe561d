"""A real daemon in a scratch folder, with the simulator as its default profile.

def test_it(daemon):                    # of its own; `shared_daemon` is quicker
    task_id = daemon.submit(text("hi"), report(summary="Done"))
    assert daemon.finish(task_id)["summary"] == "Done"

start_daemon(profile={"mode": "plan"}, sim={"generation": "old"}, max_workers=1)
start_daemon(profiles={"codex": {...}})
"""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pytest
import tomli_w

from tests.support.simulator import Simulator, script
from zsupervisor.contract.errors import Refusal
from zsupervisor.control.connection import Connection

TERMINAL = ("completed", "failed", "cancelled", "waiting_for_master")
_LISTS = [
    "requirements",
    "allowed_paths",
    "forbidden_paths",
    "acceptance_criteria",
    "test_commands",
]


class Daemon:
    def __init__(self, root, *, sim=None, env=None, **config):
        self.root = Path(root).resolve()
        self.home = self.root / "home"
        self.state = self.root / "state"
        self.socket = str(self.root / "control.sock")
        self.config = self.root / "config.toml"
        self.home.mkdir(exist_ok=True)
        self.sim = Simulator(self.root, **(sim or {}))
        self.environment = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "ZSUPERVISOR_CONFIG": str(self.config),
            "ZSUPERVISOR_STATE_DIR": str(self.state),
            "ZSUPERVISOR_SOCKET": self.socket,
            **(env or {}),
        }
        self.process = None
        self._numbers = count(1)
        self.configure(**config)

    def configure(self, profile=None, profiles=None, **top):
        """Writes the config. `profile` patches the one named "sim"; None removes a key."""
        ours = self.sim_profile(**(profile or {}))
        self.config.write_text(tomli_w.dumps({**top, "profiles": profiles or {"sim": ours}}))

    def reconfigure(self, **config):
        """`configure`, for a daemon that is running."""
        self.configure(**config)
        self.call("daemon_reload")

    def sim_profile(self, **keys):
        profile = {"command": self.sim.command, "model": "sim/m1", "kill_timeout": 0.3, **keys}
        return {key: value for key, value in profile.items() if value is not None}

    def start(self):
        self._remote, theirs = socket.socketpair()
        news = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        with theirs, news, open(self.root / "daemon.log", "ab") as log:
            address = f"zsupervisor-test-{os.urandom(8).hex()}"
            news.bind("\0" + address)
            self.process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("daemon_main.py"), str(theirs.fileno())],
                env={**self.environment, "NOTIFY_SOCKET": "@" + address, "PYTHONSAFEPATH": "1"},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stderr=log,
            )
            theirs.close()
            assert news in select.select([news, self._remote], [], [], 60)[0], self.log
        return self

    def stop(self, number=signal.SIGTERM):
        """Returns its exit code."""
        if self.process is None:
            return None
        process, self.process = self.process, None
        with self._remote:
            process.send_signal(number)
            try:
                return process.wait(40)
            finally:
                process.kill()

    def restart(self, number=signal.SIGTERM):
        self.stop(number)
        self.start()

    def jump(self, seconds):
        """Moves the daemon's monotonic clock forward, for every timeout that is running."""
        self._remote.sendall(b"%f\n" % seconds)
        assert self._remote.recv(1)

    def settle(self):
        """Returns once all that the daemon has noted by now can be read, by making a commit."""
        model = self.call("default_model")["model"]
        self.call("set_default_model" if model else "clear_default_model", **(model or {}))

    @property
    def log(self):
        return (self.root / "daemon.log").read_text()

    def connect(self):
        return Connection(self.socket)

    def call(self, method, /, **params):
        with self.connect() as connection:
            return connection.call(method, params)

    def refusal(self, method, /, **params):
        """The text, `CODE: message`, of a call that must fail."""
        with pytest.raises(Refusal) as refused:
            self.call(method, **params)
        return str(refused.value)

    def code(self, method, /, **params):
        """The code with which a call is refused, or None if it succeeds."""
        try:
            self.call(method, **params)
        except Refusal as refusal:
            return refusal.code
        return None

    def cli(self, *arguments, **options):
        command = [sys.executable, "-m", "zsupervisor", *map(str, arguments)]
        options = {"env": self.environment, "cwd": self.root, "text": True, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(command, capture_output=True, timeout=90, **options)

    def workspace(self, name):
        (path := self.root / "work" / name).mkdir(parents=True, exist_ok=True)
        return path

    def task(self, *steps, **fields):
        """A TaskPackage that plays `steps`, by default with an id and a workspace of its own."""
        task_id = fields.get("task_id") or f"t{next(self._numbers)}"
        workspace = fields.pop("workspace", None) or self.workspace(f"w{next(self._numbers)}")
        return {
            "task_id": task_id,
            "workspace": str(workspace),
            "objective": f"Do it. {script(*steps)}",
            **{name: [] for name in _LISTS},
            **fields,
        }

    def submit(self, *steps, **fields):
        return self.call("task_submit", **self.task(*steps, **fields))["task_id"]

    def begin(self, *steps, **fields):
        """Submits a task, and returns its id once its turn has started."""
        task_id = self.submit(*steps, **fields)
        self.event(task_id, "turn_started", 2)  # the first only says that the prompt was taken
        return task_id

    def cancel(self, task_id, **fields):
        return self.call("task_cancel", task_id=task_id, **fields)

    def proceed(self, task_id, *steps, **fields):
        """Continues a task, with `steps` for its next turn."""
        return self.call("task_continue", task_id=task_id, feedback=script(*steps), **fields)

    def status(self, task_id):
        return self.call("task_status", task_id=task_id)

    def wait(self, task_id):
        """Its status, once it has ended, asks for something or is held."""
        waited = self.call("task_wait", task_ids=[task_id], wait_ms=60_000)
        assert not waited["timed_out"], (waited, self.log)
        return waited["tasks"][0]

    def finish(self, task_id):
        """Its result, once it has ended."""
        status = self.wait(task_id)
        assert status["status"] in TERMINAL, status
        return self.call("task_result", task_id=task_id)

    def run(self, *steps, **fields):
        return self.finish(self.submit(*steps, **fields))

    def request(self, task_id):
        """The id of the request that the task is waiting on, once there is one."""
        status = self.wait(task_id)
        assert status["pending_requests"], status
        return status["pending_requests"][0]

    def reply(self, task_id, decision, **fields):
        """Answers the task's next request."""
        ids = {"task_id": task_id, "request_id": self.request(task_id)}
        return self.call("interaction_reply", **ids, decision=decision, **fields)

    def events(self, task_id, type=None):
        """All that are stored so far, or those of one type."""
        found, page = [], {"has_more": True, "next_seq": 0}
        while page["has_more"]:
            page = self.call("task_events", task_id=task_id, after_seq=page["next_seq"], limit=200)
            found += page["events"]
        return [event for event in found if type in (None, event["type"])]

    def types(self, task_id):
        """The types of its events so far."""
        return [event["type"] for event in self.events(task_id)]

    def details(self, task_id, type, count=1):
        return self.event(task_id, type, count)["details"]

    def event(self, task_id, type, count=1):
        """Waits for the task's `count`th event of this type."""
        found, seq = [], 0
        while len(found) < count:
            page = self.call("task_events", task_id=task_id, after_seq=seq, wait_ms=25_000)
            assert page["events"], f"no {type} event in {self.events(task_id)}"
            found += [event for event in page["events"] if event["type"] == type]
            seq = page["next_seq"]
        return found[count - 1]


@contextmanager
def open_daemon(*, start=True, **options):
    # Not under pytest's own folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory(prefix="zs-") as root:
        daemon = Daemon(root, **options)
        try:
            yield daemon.start() if start else daemon
        finally:
            code = daemon.stop()
        if code is not None:
            assert code == 0, daemon.log
            assert "Traceback" not in daemon.log, daemon.log


@pytest.fixture
def start_daemon():
    with ExitStack() as daemons:
        yield lambda **options: daemons.enter_context(open_daemon(**options))


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture(scope="session")
def shared_daemon():
    """For tests that leave its config, clock, queue and simulator options alone.

    Three start-up failures in a row hold only what is queued then, so they harm no later test.
    """
    with open_daemon(max_workers=64) as daemon:
        yield daemon
