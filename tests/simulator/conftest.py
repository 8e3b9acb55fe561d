import itertools
import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.simulator import Simulator, script

PREFERENCES = "session/requestRuntimePreferences"


class Host:
    """A blocking client that shares no code with the adapter. `seen` holds every frame read."""

    def __init__(self, sim, process, workspace):
        self.sim = sim
        self.process = process
        self.workspace = {"workspacePath": str(workspace), "workspaceKey": str(workspace)}
        self.replies = {PREFERENCES: {"nativeSearchEnhancementsEnabled": False}}
        self.seen = []
        self.session = None
        self._ids = itertools.count(1)

    def write(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def until(self, wanted):
        for line in self.process.stdout:
            self.seen.append(frame := json.loads(line))
            if "id" in frame and frame.get("method") in self.replies:
                self.write({"id": frame["id"], "result": self.replies[frame["method"]]})
            if wanted(frame):
                return frame
        raise EOFError(self.process.stderr.read())

    def post(self, method, **params):
        session = {"sessionId": self.session} if self.session else {}
        self.write(
            {"id": (number := next(self._ids)), "method": method, "params": session | params}
        )
        return number

    def call(self, method, **params):
        number = self.post(method, **params)
        reply = self.until(lambda frame: frame.get("id") == number)
        return reply.get("result", reply.get("error"))

    def open(self, **params):
        snapshot = self.call("session/create", workspace=self.workspace, **params)
        self.session = snapshot["session"]["sessionId"]
        self.call("session/subscribe", deliveryKind="desktop-continuous")
        return snapshot

    def send(self, *steps):
        if not self.session:
            self.open()
        return self.call("session/send", content=f"Do this: {script(*steps)} Thanks.")

    def next(self, method):
        return self.until(lambda frame: frame.get("method") == method)

    def event(self, *types):
        return self.until(lambda frame: frame.get("params", {}).get("type") in types)["params"]

    def ending(self):
        return self.event("turn.completed", "turn.failed")["payload"]

    def turn(self, *steps):
        self.send(*steps)
        return self.ending()

    def payloads(self, kind):
        events = [each["params"] for each in self.seen if each.get("method") == "session/event"]
        return [event["payload"] for event in events if event["type"] == kind]


@pytest.fixture
def start(tmp_path):
    """Start a simulator with these options, in `tmp_path`."""
    with ExitStack() as stack:

        def start(*arguments, env=(), **options):
            sim = Simulator(tmp_path, **options)
            process = subprocess.Popen(
                [*sim.command, *map(str, arguments or ["app-server", "--stdio"])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=tmp_path,
                env=os.environ | dict(env),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return Host(sim, process, tmp_path)

        yield start
