"""supervisord, pueue and zcode-acp, each in a scratch HOME. One that is not on PATH gives None."""

import http.client
import json
import os
import shutil
import socket
import time
import xmlrpc.client
from contextlib import contextmanager

from tests.bench.measure import CHILD, Fifo, StdioRpc, run, started
from tests.bench.ours import scratch
from tests.support.processes import wait_until
from tests.support.simulator import Simulator, script


def _environment(home):
    return {"HOME": str(home), "PATH": os.environ["PATH"]}


def if_installed(peer, measure):
    if shutil.which(peer.program) is None:
        return None
    with scratch() as root, peer(root).serving() as instance:
        return measure(instance)


class Supervisord:
    """With one program, which is its best case."""

    program = "supervisord"

    def __init__(self, root):
        self._root = root
        self._config = root / "supervisord.conf"
        self._config.write_text(
            f"[supervisord]\nnodaemon=true\nlogfile={root}/log\npidfile={root}/pid\n"
            f"childlogdir={root}\n[unix_http_server]\nfile={root}/socket\n"
            f"[supervisorctl]\nserverurl=unix://{root}/socket\n[rpcinterface:supervisor]\n"
            "supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
            "[program:one]\ncommand=sleep 600\nstartsecs=0\n"
        )

    @contextmanager
    def serving(self):
        with started(self.program, "-c", self._config, env=_environment(self._root)):
            wait_until((self._root / "socket").exists)
            connection = http.client.HTTPConnection("localhost")
            connection.sock, connection.auto_open = socket.socket(socket.AF_UNIX), False
            wait_until(lambda: connection.sock.connect_ex(str(self._root / "socket")) == 0)
            transport = xmlrpc.client.Transport()
            transport.make_connection = lambda host: connection
            self._proxy = xmlrpc.client.ServerProxy("http://localhost/RPC2", transport)
            wait_until(lambda: self.status()["statename"] == "RUNNING")
            yield self

    def status(self):
        return self._proxy.supervisor.getProcessInfo("one")

    def status_command(self):
        run("supervisorctl", "-c", self._config, "status", env=_environment(self._root))


class Pueue:
    program = "pueued"

    def __init__(self, root):
        self._root = root
        self._environment = _environment(root) | {"XDG_RUNTIME_DIR": str(root)}
        self.running = Fifo(root / "running")

    @contextmanager
    def serving(self):
        with started(self.program, env=self._environment) as self.process:
            wait_until(lambda: any(self._root.glob("*.socket")))
            self.command("parallel", 8)
            yield self

    def command(self, *arguments):
        return run("pueue", *arguments, env=self._environment, cwd=self._root)

    def add(self):
        self.command("add", f"exec sh {CHILD} {self.running.path} </dev/null")

    def wait(self):
        """Its own `wait` looks only every two seconds, which would be unfair."""
        while not all("Done" in task["status"] for task in self._tasks()):
            time.sleep(0.01)

    def _tasks(self):
        return json.loads(self.command("status", "--json"))["tasks"].values()


class ZcodeAcp:
    """With the simulator as its ZCode. It has no credentials, so it asks no server anything."""

    program = "zcode-acp"

    def __init__(self, root):
        self._root = root
        Simulator(root, journal=None).executable(root / "bin/node")
        for name in "zcode.cjs", "builtin.json":
            (root / name).write_text("{}")
        self._environment = {
            "HOME": str(root),
            "PATH": f"{root}/bin:{os.environ['PATH']}",
            "ZCODE_CJS": str(root / "zcode.cjs"),
            "ZCODE_BUILTIN_PROVIDER_CONFIG_FILE": str(root / "builtin.json"),
            "ZCODE_ACP_TRACE": "0",  # its best case
            "ZCODE_ACP_ENGINE_LOG": str(root / "engine.log"),
        }

    @contextmanager
    def serving(self):
        with started(self.program, env=self._environment, **StdioRpc.PIPES) as process:
            self._rpc = StdioRpc(process)
            self._rpc.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
            opened = self._rpc.call("session/new", {"cwd": str(self._root), "mcpServers": []})
            self._session = opened["sessionId"]
            yield self

    def relay(self, step):
        """Returns at the last delta, not at the end of the turn, and decodes nothing."""
        prompt = [{"type": "text", "text": script(step)}]
        self._rpc.send("session/prompt", {"sessionId": self._session, "prompt": prompt}, id=99)
        left, delta = step["count"], step["text"].encode()
        for line in self._rpc.lines:
            if (left := left - line.count(delta)) <= 0:
                return
        raise EOFError
