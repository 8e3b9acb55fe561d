"""ZCode's side of a `BrowserHost`, which runs in a thread so that plain tests can share it."""

import base64
import json
import os
import struct
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import msgspec
import trio
from trio.testing import MockClock

from tests.support.processes import running_in
from zsupervisor.browser.host import BrowserHost
from zsupervisor.config import Profile
from zsupervisor.contract.browser import Binding
from zsupervisor.process.containment import open_containment

BINDING = Binding(session_id="s1", turn_id="t1", directory="/project/tree", project="/project")


class Agent:
    def __init__(self, folder, site):
        self.site = site
        self.scratch = folder / "scratch"
        self.proofs = folder / "proofs"
        self.events = []
        self.identity = {"browserId": "cdp:none", "browserGeneration": 1}
        self._ids = count()
        self._clock = MockClock(rate=1)

    def send(self, method, binding=BINDING, **params):
        """A future for the reply to `list` or `execute`. Params that are None are left out."""
        params = {"requestId": f"r{next(self._ids)}", "sessionId": "s1", "turnId": "t1"} | params
        raw = msgspec.Raw(json.dumps({k: v for k, v in params.items() if v is not None}).encode())
        reply = Future()

        async def serve():
            try:
                result = await getattr(self.host, method)(raw, binding)
                reply.set_result(json.loads(msgspec.json.encode(result)))
            except Exception as error:
                reply.set_exception(error)

        trio.from_thread.run_sync(self._nursery.start_soon, serve, trio_token=self._token)
        return reply

    def connect(self):
        [browser] = self.send("list").result()["browsers"]
        self.identity = {"browserId": browser["id"], "browserGeneration": browser["generation"]}
        return browser

    def begin(self, command, **params):
        return self.send("execute", **self.identity | params, command=command)

    def do(self, method, **fields):
        result = self.begin({"method": method, **fields}).result()
        assert result["ok"], result
        return result

    def refused(self, method, **fields):
        return error_of(self.begin({"method": method, **fields}).result())

    def act(self, name, **fields):
        return self.do("playwright", action={"name": name, **fields})

    def locate(self, selector, operation, **fields):
        return self.act("locator", selector=selector, operation=operation, **fields).get("value")

    def value(self, expression):
        return self.do("evaluate", expression=expression).get("value")

    def visit(self, path):
        """Loads a page, and returns the ref of each element by its name."""
        self.do("navigate", url=self.site.url + path)
        elements = self.do("snapshot")["snapshot"]["elements"]
        return {element.get("name"): element["ref"] for element in elements}

    def skip_time(self, seconds):
        trio.from_thread.run_sync(self._clock.jump, seconds, trio_token=self._token)

    def close(self):
        """Leaves `running`, as the end of an attempt does. Requests are still answered."""
        trio.from_thread.run_sync(self._attempt.cancel, trio_token=self._token)
        self._closed.result()

    async def _run(self, profile, environment, ready):
        self._token, self._closed = trio.lowlevel.current_trio_token(), Future()
        async with open_containment() as containment, trio.open_nursery() as self._nursery:
            self.host = BrowserHost(
                containment,
                profile,
                environment=environment,
                scratch=self.scratch,
                proofs=self.proofs,
                emit=lambda type, summary, **details: self.events.append((type, details)),
            )
            with trio.CancelScope() as self._attempt:
                async with self.host.running():
                    ready.set_result(None)
                    await trio.sleep_forever()
            self._closed.set_result(None)
            await trio.sleep_forever()


@contextmanager
def open_agent(folder, site, *, environment=(), **profile):
    agent, ready = Agent(folder, site), Future()
    profile = Profile(**{"browser": True} | profile)
    environment = {"PATH": os.environ["PATH"], **site.environment, **dict(environment)}
    with ThreadPoolExecutor(1) as thread:
        loop = thread.submit(trio.run, agent._run, profile, environment, ready, clock=agent._clock)
        ready.result(timeout=30)
        try:
            yield agent
        finally:
            trio.from_thread.run_sync(agent._nursery.cancel_scope.cancel, trio_token=agent._token)
            loop.result()


def commands_in(folder):
    """The command line of each process that runs in a folder, by pid."""
    commands = {}
    for pid in running_in(folder):
        with suppress(OSError):
            commands[pid] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
    return commands


def find_process(folder, having, lacking="--type="):
    """By default, Chromium's helpers are passed over."""
    [pid] = (p for p, line in commands_in(folder).items() if having in line and lacking not in line)
    return pid


def error_of(result):
    """The code and the side effect of a failed command."""
    assert result["ok"] is False, result
    assert result["elapsedMs"] >= 0
    assert result["error"]["message"]
    return result["error"]["code"], result["error"]["sideEffect"]


def size_of(result):
    """The width and height of a result's image."""
    assert result["image"]["mimeType"] == "image/png"
    png = base64.b64decode(result["image"]["base64"], validate=True)
    assert png.startswith(b"\x89PNG")
    return struct.unpack(">II", png[16:24])
