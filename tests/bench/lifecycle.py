"""The commands that set up, start, stop or empty a daemon, and those that run without one."""

import shlex
import shutil
from itertools import count

import pytest

from tests.bench.measure import (
    Row,
    StdioRpc,
    growth,
    seconds,
    started,
    timed,
    typical,
    typical_pair,
)
from tests.bench.ours import COMMAND, Ours, ours, scratch
from tests.support import simulator as sim
from tests.support.systemd import open_login

RUNS = 5
_VERBS = "install", "uninstall"


def lifecycle():
    def serve(daemon, _):
        daemon.stop()
        return timed(daemon.start)

    def auto_start(daemon, _):
        daemon.stop()
        try:
            return timed(daemon.command, "submit", "Do it.", "-C", daemon.workspace("busy"))
        finally:
            daemon.command("stop")
            daemon.start()

    def submit_file(daemon, scale):
        path = daemon.root / "tasks.toml"
        path.write_text('workspace = "work/busy"\n' + '[[tasks]]\nobjective = "Go"\n' * 20 * scale)
        return timed(daemon.command, "submit", "--file", path)

    def drain(daemon, _):
        return timed(daemon.command, "drain")

    with ours() as usual, ours() as large:
        daemons = {1: usual, 10: large}
        for scale, daemon in daemons.items():
            daemon.fill(100 * scale, 10 * scale)

        def compare(work, sample):
            return growth(work, lambda scale: sample(daemons[scale], scale), RUNS)

        yield compare("`serve`, until ready", serve)
        yield compare("`submit`, starting the daemon", auto_start)
        yield compare("`drain`, with nothing running", drain)
        yield compare("`submit --file`, 20 tasks", submit_file)
    yield growth("`stop`, with 2 workers", _stop, 3)
    yield growth("`prune --all`", _prune, 3)


def _stop(scale):
    with ours(max_workers=2 * scale) as daemon:
        for task in [daemon.submit(objective="HANG") for _ in range(2 * scale)]:
            daemon.event(task, "turn_started", 2)
        took = timed(daemon.command, "stop")
        assert daemon.process.poll() == 0
    return took


def _prune(scale):
    with ours() as daemon:
        model = daemon.run(workspace=daemon.repository("git"))["task_id"]
        daemon.fill(100 * scale)
        folders = daemon.state / "tasks"
        for task in daemon.call("task_list", status="completed", limit=100 * scale)["tasks"]:
            shutil.copytree(folders / model, folders / task["task_id"])
        took = timed(daemon.command, "prune", "--all")
        assert not any(folders.iterdir())
        assert not daemon.call("task_list", status="completed")["tasks"]
    return took


def standalone():
    def init():
        runtime = "--runtime", "zcode", "--command", shlex.join(user.sim.command)
        config = root / f"config{next(numbers)}.toml"
        return timed(user.command, "init", *runtime, "--model", "sim/m1", "--config", config)

    def drive(scale):
        prompt = sim.script_file(root / "steps", *[sim.text("word " * 80 + "\n")] * 50 * scale)
        command = COMMAND, "drive", "--profile", "sim", "--cwd", user.workspace("pane")
        with started(*command, env=user.environment, **StdioRpc.PIPES) as driver:
            driver.stdin.write(f"{prompt}\n".encode())
            driver.stdin.flush()
            ends = (b"(prompt_completed)\n", b"(prompt_failed)\n")
            assert b"completed" in next(line for line in driver.stdout if line.endswith(ends))
            driver.communicate(b"/quit\n")
            assert driver.returncode == 0

    with scratch() as root:
        user, numbers = Ours(root), count()
        yield Row("`init`", seconds(typical(init, RUNS)))
        providers = sim.provider_file(root / "providers.json", "acme/m1")
        user.configure(profile={"model": "acme/m1", "provider_config": str(providers)})
        yield growth("`drive`, one turn and `/quit`", lambda scale: timed(drive, scale), RUNS)
        yield Row("`demo`, in a pipe", seconds(typical(lambda: timed(user.command, "demo"), 3)))


def service():
    try:
        with open_login() as login:
            took = typical_pair(lambda: [timed(login.cli, "service", v) for v in _VERBS], RUNS)
    except pytest.skip.Exception as skip:
        yield Row("`service`", f"skipped: {skip.msg}")
        return
    for verb, figure in zip(_VERBS, took, strict=True):
        yield Row(f"`service {verb}`", seconds(figure))


ALL = (lifecycle, standalone, service)
