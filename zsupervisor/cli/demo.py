"""`demo`: the real daemon and the real commands, in a scratch folder, with a simulated agent."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, redirect_stderr
from pathlib import Path

import tomli_w

from .. import simulator
from ..contract.errors import Refusal
from ..control.autostart import own_daemon
from ..control.connection import Connection
from ..paths import Locations
from ..process import ancestry
from . import main
from .command import Command, Exit
from .screen import Screen

_MODEL = "sim/m1"
_BEFORE = 'def greet(name):\n    return "Helo, " + name\n'
_LONGEST_TEMP_PATH = 60  # leaves room for the socket's name
_PATIENCE_MS = 60_000


def demo(command: Command) -> None:
    command.parse()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that they, too, clean up
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the tour answers for itself
    os.environ.setdefault("COLUMNS", "80")
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
    with tempfile.TemporaryDirectory(prefix="zs-demo-", dir=None if short else "/tmp") as scratch:
        tour = _Tour(Path(scratch))
        tour.narrate(
            "This is the real daemon, in a scratch folder. The agent is SIMULATED:"
            " no model is called, and none of your files or settings is touched."
        )
        with own_daemon(tour.locations), chdir(tour.project), redirect_stderr(sys.stdout):
            tour.succeed()
            tour.ask_first()
            tour.refuse_wrong_model()
            tour.cancel_stubborn()
    tour.narrate(
        "\nThe daemon and its folder are gone. To do this with a real agent, run"
        " `zsupervisor init`, then `zsupervisor run` in a project."
    )


class _Tour:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._screen = Screen()
        self._beat = 0.35 if self._screen.is_terminal else 0  # time to read, if anyone does
        self.project = scratch / "project"
        self.project.mkdir()
        (self.project / "greet.py").write_text(_BEFORE)
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            del os.environ[name]  # they could point git at one of the user's repositories
        if shutil.which("git"):  # without it, the daemon cannot check what changed
            subprocess.run(["git", "init", "--quiet", "--template=", self.project], check=True)

        profile = {
            "command": simulator.command(scratch / "agent.json"),
            "model": _MODEL,
            "env": {"HOME": str(scratch)},
            "kill_timeout": 0.5,
        }
        (scratch / "config.toml").write_text(tomli_w.dumps({"profiles": {"simulated": profile}}))
        os.environ.update(
            ZSUPERVISOR_CONFIG=str(scratch / "config.toml"),
            ZSUPERVISOR_STATE_DIR=str(scratch / "state"),
            ZSUPERVISOR_SOCKET=str(scratch / "control.sock"),
        )
        self.locations = Locations()

    def succeed(self) -> None:
        self._scene(
            "1. A task succeeds, and the daemon checks which files really changed.",
            {"text": "The greeting has a typo. I'll correct it."},
            {"write": "greet.py", "content": _BEFORE.replace("Helo", "Hello")},
            {"report": {"summary": "Corrected the typo in greet.py."}},
        )
        self._type("run --id typo --mode edit 'Fix the greeting'")

    def ask_first(self) -> None:
        self._scene(
            "2. A task asks for approval. Nothing runs until someone says yes.",
            {"shell": "grep -c Hello greet.py"},
            {"report": {"summary": "The greeting is right."}},
        )
        self._type("submit --id check 'Check the greeting'")
        self._await_request("check")
        self._type("status")
        self._type("approve check")
        self._type("wait check")

    def refuse_wrong_model(self) -> None:
        other = {"providerId": "pricey", "modelId": "m9"}
        self._scene(
            "3. The runtime switches to another model. The task stops before any prompt.",
            faults={"session/read": {"patch": {"settings": {"model": {"current": other}}}}},
        )
        self._type(f"run --id switched --model {_MODEL} 'Add a farewell'", Exit.FAILED)

    def cancel_stubborn(self) -> None:
        pid_file = self._scratch / "stubborn.pid"
        self._scene(
            "4. A task is cancelled. Its child has detached itself and ignores SIGTERM.",
            {"stubborn": str(pid_file)},
            {"question": "Shall I leave the server running?"},
        )
        self._type("submit --id server 'Start the dev server'")
        self._await_request("server")
        if not (pid_file.exists() and (child := ancestry.find(int(pid_file.read_text())))):
            raise Refusal("DEMO_FAILED", "the simulated agent did not start its child")
        self.narrate(f"The child is process {child.pid}.")
        self._type("cancel server")
        if ancestry.find(child.pid, child.started):
            raise Refusal("DEMO_FAILED", f"process {child.pid} outlived its task")
        self.narrate(f"Process {child.pid} is indeed gone.\n")
        self._type("list")

    def narrate(self, text: str, tone: str | None = None) -> None:
        self._screen.say(*self._screen.wrap(text, tone))

    def _scene(self, title: str, *steps: object, **options: object) -> None:
        """The simulator reads its options afresh for each task."""
        script = [paced for step in steps for paced in (step, {"sleep": self._beat})]
        agent = {"models": [_MODEL], "store": False, "script": script, **options}
        (self._scratch / "agent.json").write_text(json.dumps(agent))
        time.sleep(self._beat)
        self.narrate(f"\n{title}\n", "bold")

    def _type(self, line: str, expected: int = Exit.OK) -> None:
        time.sleep(self._beat)
        self._screen.say(self._screen.paint(f"$ zsupervisor {line}", "cyan"))
        code = main(shlex.split(line))
        if code == Exit.INTERRUPTED:
            self.narrate("The demo now removes its daemon, and with it every task.")
            raise KeyboardInterrupt
        if code != expected:
            raise Refusal("DEMO_FAILED", f"`zsupervisor {line}` exited {code}, not {expected}")

    def _await_request(self, task_id: str) -> None:
        with Connection(self.locations.socket) as connection:
            connection.call("task_wait", {"task_ids": [task_id], "wait_ms": _PATIENCE_MS})
