"""The examples of docs/unattended.md, typed as they stand."""

import re
import shlex
from pathlib import Path

from tests.support.simulator import fail, wait_for

PAGE = Path(__file__).parents[2] / "docs/unattended.md"


def type_in(daemon, example):
    code = None
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", example):
        if command == "echo $?":
            assert f"{code}\n" == shown
        else:
            done = daemon.cli(*shlex.split(command)[1:], cwd=daemon.workspace("shop"))
            assert done.stdout + done.stderr == shown
            code = done.returncode


def test_the_examples_run_as_written(daemon, gate):
    queueing, waiting, lifting = re.findall(r"(?s)```console\n(.*?)```", PAGE.read_text())
    daemon.reconfigure(profiles={"glm": daemon.sim_profile()})
    daemon.sim.configure(script=[wait_for(gate), fail({"message": "Insufficient quota"})])
    type_in(daemon, queueing)
    gate.touch()
    type_in(daemon, waiting)
    daemon.sim.configure(script=[])
    type_in(daemon, lifting)
