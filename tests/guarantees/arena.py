"""A daemon with a bystander task, in which bad children play one at a time."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.guarantees.misdeeds import SCENARIOS
from tests.support.daemon import TERMINAL, open_daemon
from tests.support.processes import wait_until
from tests.support.simulator import hang

_ROOT = Path(__file__).parents[2]
_CHILD = {
    "command": [sys.executable, "-S", "-m", "tests.guarantees.misdeeds"],
    "env": {"PYTHONPATH": str(_ROOT)},
    "model": "p/m",
    "close_timeout": 0.2,
    "kill_timeout": 0.3,
    "approve": [{"tool": "Bash", "commands": ["true"]}, {"tool": "Write", "paths": ["approved"]}],
}


class Arena:
    def __init__(self, daemon):
        self.daemon = daemon
        self.bystander = daemon.begin(hang())
        self._proc = Path(f"/proc/{daemon.process.pid}")

    def begin(self, name):
        """Submits the scenario's task. `peak` counts from here."""
        (self._proc / "clear_refs").write_text("5")
        task = self.daemon.task(profile=SCENARIOS[name].runtime)
        self._workspace = Path(task["workspace"])
        (self._workspace / "scenario").write_text(name)
        if SCENARIOS[name].in_git:
            git = ["git", "init", "--quiet", self._workspace]
            subprocess.run(git, env=self.daemon.environment, check=True)
        return self.daemon.call("task_submit", **task)["task_id"]

    def is_over(self, task_id):
        """Has the task ended, or its child done all that it will?"""
        ended = self.daemon.status(task_id)["status"] in TERMINAL
        return ended or (self._workspace / "hanging").exists()

    def end(self, task_id):
        """Its error code or status. A task whose child hangs is cancelled."""
        # A wait would not do: each pending request ends it.
        wait_until(lambda: self.is_over(task_id), timeout=600)
        self.daemon.code("task_cancel", task_id=task_id)
        status = self.daemon.status(task_id)
        return status.get("error_code") or status["status"]

    @property
    def peak(self):
        return int(re.search(r"VmHWM:\s+(\d+)", (self._proc / "status").read_text())[1]) * 1024

    @property
    def written(self):
        """The bytes that the daemon has handed to files, pipes and sockets."""
        return int(re.search(r"wchar: (\d+)", (self._proc / "io").read_text())[1])

    @property
    def watches(self):
        count = 0
        for path in (self._proc / "fdinfo").iterdir():
            try:
                count += path.read_text().count("inotify wd:")
            except OSError:  # closed meanwhile
                continue
        return count


@contextmanager
def open_arena():
    with open_daemon(start=False) as daemon:
        profiles = {runtime: {"runtime": runtime, **_CHILD} for runtime in ("zcode", "codex")}
        daemon.configure(default_profile="sim", profiles={"sim": daemon.sim_profile(), **profiles})
        yield Arena(daemon.start())
