"""Every command and MCP tool, at the usual size and at ten times that.

The usual size is 100 stored tasks, 10 queued ones, and a task with a 2,000-character objective
that made 50 tool calls, said 20,000 characters, logged 50 lines and changed 20 files of 200.
"""

import time
import tomllib
from contextlib import contextmanager
from itertools import count

from tests.bench.measure import StdioRpc, growth, started, timed
from tests.bench.ours import COMMAND, ours
from tests.support import simulator as sim

RUNS = 7


class Scene:
    """A daemon at some scale. Its methods prepare a call, untimed, and return what it needs."""

    def __init__(self, daemon, scale):
        self.daemon, self.scale = daemon, scale
        self.objective = "Do it well. " * (167 * scale)
        self._timeouts = count(50)
        daemon.fill(100 * scale, 10 * scale)
        daemon.unpause()
        self.repository = daemon.repository("git", 200 * scale)
        edits = f"for n in $(seq {20 * scale}); do echo changed >>file$n.txt; done"
        steps = [sim.tool("Read"), sim.text("word " * 80), sim.stderr("A warning\n")] * 50 * scale
        work = sim.script_file(daemon.root / "steps", *steps, sim.shell(edits, ask=False))
        fields = {"objective": self.objective + work, "workspace": self.repository}
        self.done = daemon.run(profile="sim", **fields)["task_id"]

    def fresh(self):
        return self.daemon.task(objective=self.objective)

    def stored(self):
        return [f"copy{10 + number}" for number in range(50 * self.scale)]

    def forget_catalog(self):
        """A catalog is cached for the profile as it was, so this changes the profile."""
        config = tomllib.loads(self.daemon.config.read_text())
        config["profiles"]["minimal"]["bootstrap_timeout"] = next(self._timeouts)
        self.daemon.reconfigure(**config)

    def finished(self):
        return self.daemon.run(objective=self.objective)["task_id"]

    def hanging(self):
        task = self.daemon.submit(objective=self.objective + "HANG")
        self.daemon.event(task, "turn_started", 2)
        return task

    def asking(self, step=None):
        step = step or sim.write("file", content="x" * 2_000 * self.scale)
        task = self.daemon.submit(step, profile="sim")
        return task, self.daemon.request(task)

    def settle(self):
        while len(workers := self.daemon.call("daemon_status")["workers"]) > 1:
            self.daemon.wait(workers[-1]["task_id"])


# A name's words in backticks start the command line, or name the tool. Its function gives the rest.
COMMANDS = {
    "`run`": lambda s: [s.objective, "-C", s.repository],
    "`submit`": lambda s: [s.objective, "-C", s.repository],
    "`continue`": lambda s: [s.finished(), s.objective],
    "`approve`": lambda s: s.asking(),
    "`deny`": lambda s: s.asking(),
    "`answer`": lambda s: [*s.asking(sim.question("Which?")), "-a", "This one"],
    "`cancel`": lambda s: [s.hanging()],
    "`wait`, for 50 ended tasks": Scene.stored,
    **dict.fromkeys(["`result`", "`diff`", "`feedback`", "`events`", "`logs`"], lambda s: [s.done]),
    "`status`, of one task": lambda s: [s.done],
    **dict.fromkeys(["`status`", "`status --all`", "`list`", "`list --limit 1000`"], lambda s: []),
    **dict.fromkeys(["`top`, in a pipe", "`metrics`", "`doctor`"], lambda s: []),
    "`models`, not cached": lambda s: s.forget_catalog() or [],
    **dict.fromkeys(["`models`, cached", "`pause`", "`resume`", "`reload`"], lambda s: []),
}

_REPLY = "task_id", "request_id", "decision"
TOOLS = {
    "`zcode_task`": Scene.fresh,
    "`zcode_continue`": lambda s: {"task_id": s.finished(), "feedback": s.objective},
    "`zcode_cancel`": lambda s: {"task_id": s.hanging()},
    "`zcode_interaction_reply`": lambda s: dict(zip(_REPLY, [*s.asking(), "allow"], strict=True)),
    **dict.fromkeys(
        ["`zcode_status`", "`zcode_result`", "`zcode_feedback`", "`zcode_events`, one page"],
        lambda s: {"task_id": s.done},
    ),
    "`zcode_wait`, for 50 ended tasks": lambda s: {"task_ids": s.stored()},
    "`zcode_model_catalog`, not cached": lambda s: {"workspace": s.fresh()["workspace"]},
    "`zcode_model_catalog`, cached": lambda s: {"workspace": str(s.repository)},
    "`zcode_set_default_model`": lambda s: {"provider_id": "sim", "model_id": "m1"},
    **dict.fromkeys(["`zcode_default_model`", "`zcode_clear_default_model`"], lambda s: {}),
    **dict.fromkeys(["`zcode_list`", "`zcode_doctor`"], lambda s: {}),
}


def commands():
    def sample(scene, work):
        return timed(scene.daemon.command, *work.split("`")[1].split(), *COMMANDS[work](scene))

    with _scenes() as scenes:
        for work in COMMANDS:
            yield _compare(work, scenes, sample)


def tools():
    def sample(scene, work):
        params = {"name": work.split("`")[1], "arguments": TOOLS[work](scene)}
        results = []
        took = timed(lambda: results.append(hosts[scene].call("tools/call", params)))
        assert not results[0].get("isError"), results
        return took

    def start(scene, _):
        began = time.perf_counter()
        with _host(scene):
            return time.perf_counter() - began

    with _scenes() as scenes, _host(scenes[1]) as usual, _host(scenes[10]) as large:
        hosts = {scenes[1]: usual, scenes[10]: large}
        yield _compare("`mcp`, until initialised", scenes, start)
        for work in TOOLS:
            yield _compare(work, scenes, sample)


def _compare(work, scenes, sample):
    def settled(scale):
        took = sample(scenes[scale], work)
        scenes[scale].settle()
        return took

    return growth(work, settled, RUNS)


@contextmanager
def _scenes():
    with ours() as usual, ours() as large:
        yield {1: Scene(usual, 1), 10: Scene(large, 10)}


@contextmanager
def _host(scene):
    command = COMMAND, "mcp", "--allow-profile", "sim"
    with started(*command, env=scene.daemon.environment, **StdioRpc.PIPES) as process:
        host = StdioRpc(process)
        client = {"name": "bench", "version": "0"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        host.call("initialize", hello)
        host.send("notifications/initialized", {})
        yield host
