"""A user's machine in a scratch directory, and a strict MCP host on real stdio."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import pytest
from jsonschema import Draft202012Validator

from tests.support.daemon import Daemon
from tests.support.processes import is_alive, wait_until
from zsupervisor.control.connection import NotListening


class Site(Daemon):
    """In the XDG places, where a daemon that an MCP server starts is found too."""

    command = (sys.executable, "-m", "zsupervisor", "mcp")

    def __init__(self, root, exits):
        super().__init__(root, sim={"models": ["sim/m1", "sim/m2", "sim/m3", "sim/m4"]})
        self._exits = exits
        self.socket = str(self.root / "run/zsupervisor/control.sock")
        self.config = self.root / "config/zsupervisor/config.toml"
        self.state = self.root / "state/zsupervisor"
        self.bare_environment = {name: self.environment[name] for name in ("HOME", "PATH")}
        self.environment = self.bare_environment | {
            "XDG_CONFIG_HOME": str(self.root / "config"),
            "XDG_STATE_HOME": str(self.root / "state"),
            "XDG_RUNTIME_DIR": str(self.root / "run"),
        }
        self.config.parent.mkdir(parents=True)
        self.add_profiles()

    def add_profiles(self):
        tame, wild = self.sim_profile(), self.sim_profile(mode="yolo")
        self.configure(profiles={"main": tame, "spare": tame, "wild": wild, "loose": wild})

    def host(self, *arguments, bare=False, **variables):
        environment = (self.bare_environment if bare else self.environment) | variables
        return self._exits.enter_context(Host([*self.command, *arguments], environment))

    def daemon_pid(self):
        with suppress(NotListening), self.connect() as connection:
            return connection.peer_pid

    def stop_daemon(self, number=signal.SIGTERM):
        if pid := self.daemon_pid():
            os.kill(pid, number)
            wait_until(lambda: not is_alive(pid) and not self.daemon_pid())


class Host:
    """Checks every result's shape, and its structured content against the tool's schema."""

    def __init__(self, command, environment):
        self.notifications = []
        self._ids = count(1)
        self._replies = {}
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
        )

    def __enter__(self):
        client = {"name": "test", "version": "0"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        self.welcome = self.receive(self.send("initialize", hello))["result"]
        self.notify("notifications/initialized", {})
        listed = self.receive(self.send("tools/list", {}))["result"]["tools"]
        self.tools = {tool["name"]: tool for tool in listed}
        return self

    def __exit__(self, *error):
        with self.process, self._stderr:
            self.process.kill()

    @property
    def stderr(self):
        return os.pread(self._stderr.fileno(), 1 << 20, 0).decode()

    def notify(self, method, params, **id):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def send(self, method, params):
        id = next(self._ids)
        self.notify(method, params, id=id)
        return id

    def has_answered(self, id):
        """As far as other calls have read."""
        return id in self._replies

    def receive(self, id):
        while id not in self._replies:
            line = self.process.stdout.readline()
            assert line, f"the server has ended: {self.stderr}"
            message = json.loads(line)
            if "id" in message:
                self._replies[message["id"]] = message
            else:
                self.notifications.append(message)
        return self._replies.pop(id)

    def begin(self, tool, /, **arguments):
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    def raw(self, tool, /, **arguments):
        result = self.receive(self.begin(tool, **arguments))["result"]
        if "structuredContent" in result:
            schema = self.tools[tool]["outputSchema"]
            Draft202012Validator(schema).validate(result["structuredContent"])
        [block] = result["content"]
        return result.get("isError", False), block["text"], result.get("structuredContent")

    def call(self, tool, /, **arguments):
        Draft202012Validator(self.tools[tool]["inputSchema"]).validate(arguments)
        failed, text, data = self.raw(tool, **arguments)
        assert not failed, text
        assert json.loads(text) == data
        return data

    def refusal(self, tool, /, **arguments):
        """The text, `CODE: message`, of a call that must fail."""
        failed, text, data = self.raw(tool, **arguments)
        assert failed, text
        code, message = text.split(": ", 1)
        assert data == {"error": {"code": code, "message": message}}
        return text

    def violation(self, tool, /, **arguments):
        """The text of a call that both the published schema and the server must reject."""
        assert not Draft202012Validator(self.tools[tool]["inputSchema"]).is_valid(arguments)
        failed, text, data = self.raw(tool, **arguments)
        assert (failed, data) == (True, None), text
        assert text.startswith("Input validation error")
        return text

    def wait(self, task_id):
        """The task's status, once it has ended or asks for something."""
        waited = self.call("zcode_wait", task_ids=[task_id], wait_ms=50_000)
        assert not waited["timed_out"]
        return waited["tasks"][0]

    def run(self, task):
        self.call("zcode_task", **task)
        self.wait(task["task_id"])
        return self.call("zcode_result", task_id=task["task_id"])

    def details(self, task_id, type):
        """Those of the task's last event of this type."""
        events = self.call("zcode_events", task_id=task_id, limit=200)["events"]
        return [event for event in events if event["type"] == type][-1]["details"]


@contextmanager
def _open_site():
    with tempfile.TemporaryDirectory(prefix="zs-") as root, ExitStack() as exits:
        site = Site(root, exits)
        exits.callback(site.stop_daemon)
        exits.callback(site.stop)
        yield site


@pytest.fixture
def own_site():
    """With no daemon yet."""
    with _open_site() as site:
        yield site


@pytest.fixture(scope="session")
def site():
    with _open_site() as site:
        yield site.start()
        assert "Traceback" not in site.log, site.log


@pytest.fixture(scope="session")
def host(site):
    """Shared, because a server takes most of a second to import the SDK."""
    return site.host()


@pytest.fixture(scope="session")
def tuned_host(site):
    """On the same daemon as `host`, with every option and variable set."""
    return site.host(
        *("--allow-profile", "spare", "--allow-profile", "loose", "--progress-probe"),
        ZCODE_BRIDGE_MODE="edit",
        ZCODE_BRIDGE_TIMEOUT_MS=" 420000 ",
        ZCODE_BRIDGE_DEFAULT_PROVIDER_ID="sim",
        ZCODE_BRIDGE_DEFAULT_MODEL_ID="m2",
        ZCODE_BRIDGE_DEFAULT_REASONING_LEVEL="low",
    )
