"""Every command and MCP tool, at the usual size and at ten times that.

The usual size is 100 stored tasks, 10 queued ones, and a task with a 2,000-character objective
that made 50 tool calls, said 20,000 characters and changed 20 files of 200.
"""

from contextlib import contextmanager
from statistics import median

from tests.bench.measure import Row, StdioRpc, seconds, started, timed
from tests.bench.ours import COMMAND, ours
from tests.support import simulator as sim

RUNS = 9


class Scene:
    """A daemon at some scale. Its methods prepare a call, untimed, and return what it needs."""

    def __init__(self, daemon, scale):
        self.daemon, self.scale = daemon, scale
        self.objective = "Do it well. " * (167 * scale)
        daemon.fill(100 * scale, 10 * scale)
        daemon.unpause()
        self.repository = daemon.repository("git", 200 * scale)
        edits = f"for n in $(seq {20 * scale}); do echo changed >>file$n.txt; done"
        steps = [sim.tool("Read"), sim.text("word " * 80)] * 50 * scale
        work = sim.script_file(daemon.root / "steps", *steps, sim.shell(edits, ask=False))
        fields = {"objective": self.objective + work, "workspace": self.repository}
        self.done = daemon.run(profile="sim", **fields)["task_id"]

    def fresh(self):
        return self.daemon.task(objective=self.objective)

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


COMMANDS = {
    "run": lambda s: [s.objective, "-C", s.repository],
    "submit": lambda s: [s.objective, "-C", s.repository],
    "continue": lambda s: [s.finished(), s.objective],
    "approve": lambda s: s.asking(),
    "deny": lambda s: s.asking(),
    "answer": lambda s: [*s.asking(sim.question("Which?")), "-a", "This one"],
    "cancel": lambda s: [s.hanging()],
    **dict.fromkeys(["wait", "result", "diff", "feedback", "events", "logs"], lambda s: [s.done]),
    **dict.fromkeys(["status", "list", "top", "metrics", "doctor", "models"], lambda s: []),
    **dict.fromkeys(["pause", "resume", "reload"], lambda s: []),
    "prune": lambda s: ["--older-than", "1d"],
}

_REPLY = "task_id", "request_id", "decision"
TOOLS = {
    "task": Scene.fresh,
    "continue": lambda s: {"task_id": s.finished(), "feedback": s.objective},
    "cancel": lambda s: {"task_id": s.hanging()},
    "interaction_reply": lambda s: dict(zip(_REPLY, [*s.asking(), "allow"], strict=True)),
    **dict.fromkeys(["status", "result", "feedback", "events"], lambda s: {"task_id": s.done}),
    "wait": lambda s: {"task_ids": [f"copy{10 + n}" for n in range(5 * s.scale)]},
    "model_catalog": lambda s: {"workspace": str(s.repository)},
    "set_default_model": lambda s: {"provider_id": "sim", "model_id": "m1"},
    **dict.fromkeys(["default_model", "clear_default_model", "list", "doctor"], lambda s: {}),
}


def commands():
    def sample(scene, name):
        return timed(scene.daemon.command, name, *COMMANDS[name](scene), check=name != "doctor")

    with _scenes() as scenes:
        for name in COMMANDS:
            yield _compare(f"`{name}`", scenes, sample, name)


def tools():
    def sample(scene, name):
        params = {"name": f"zcode_{name}", "arguments": TOOLS[name](scene)}
        results = []
        took = timed(lambda: results.append(hosts[scene].call("tools/call", params)))
        assert not results[0].get("isError"), results
        return took

    def start(scene, _):
        def once():
            with _host(scene):
                pass

        return timed(once)

    with _scenes() as scenes, _host(scenes[0]) as usual, _host(scenes[1]) as large:
        hosts = dict(zip(scenes, [usual, large], strict=True))
        yield _compare("`mcp`, until initialised", scenes, start, None)
        for name in TOOLS:
            yield _compare(f"`zcode_{name}`", scenes, sample, name)


def _compare(work, scenes, sample, name):
    def settled(scene):
        took = sample(scene, name)
        scene.settle()
        return took

    pairs = [[*map(settled, scenes)] for _ in range(RUNS + 1)][1:]
    usual, large = map(median, zip(*pairs, strict=True))
    return Row(work, seconds(usual), seconds(large), f"{large / usual:.1f}×")


@contextmanager
def _scenes():
    with ours() as usual, ours() as large:
        yield Scene(usual, 1), Scene(large, 10)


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


ALL = (commands, tools)
