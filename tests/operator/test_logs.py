import os
import subprocess
import sys

SPEAKER = """
import logging
from zsupervisor.daemon.logs import start_logging

start_logging()
logging.debug("not shown")
logging.warning("%s", "api_key=hunter2hunter2 \\x1b[2J\\n<0>forged")
try:
    raise ValueError("Authorization: Bearer hunter2hunter2")
except ValueError:
    logging.exception("task t1: the attempt broke")
"""


def spoken(path, journal):
    with path.open("w") as stderr:
        facts = os.stat(journal)
        environment = {"JOURNAL_STREAM": f"{facts.st_dev}:{facts.st_ino}"}
        subprocess.run([sys.executable, "-c", SPEAKER], stderr=stderr, env=environment, check=True)
    return path.read_text().splitlines()


def test_lines_are_redacted_inert_and_each_has_its_priority(tmp_path):
    warning, *error = spoken(tmp_path / "log", journal=tmp_path / "log")
    assert warning == r"<4>api_key=[REDACTED] \x1b[2J\n<0>forged"
    assert error[0] == "<3>task t1: the attempt broke"
    assert error[-1] == "<3>ValueError: Authorization: [REDACTED]"
    assert all(line.startswith("<3>") for line in error)


def test_an_inherited_journal_variable_does_not_fool_it(tmp_path):
    _, level, text = spoken(tmp_path / "log", journal=tmp_path)[0].split(maxsplit=2)
    assert (level, text[:18]) == ("warning", "api_key=[REDACTED]")
