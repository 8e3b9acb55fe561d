"""One daemon serves this folder. Each test gets it idle, with a new config and a new simulator."""

from itertools import count

import pytest

from tests.support.daemon import open_daemon
from tests.support.simulator import Simulator

_simulators = count(1)


@pytest.fixture(scope="session")
def reused_daemon():
    with open_daemon() as daemon:
        yield daemon


@pytest.fixture
def daemon(reused_daemon):
    """A test may reconfigure it, restart it and move its clock."""
    daemon = reused_daemon
    logged = len(daemon.log)
    yield daemon
    if daemon.process is None or daemon.process.poll() is not None:
        daemon.restart()
    status = daemon.call("daemon_pause")
    for task in (*status["queue"], *status["workers"], *status["stuck"]):
        daemon.code("task_cancel", task_id=task["task_id"], force=True)
    violations = daemon.sim.violations
    daemon.sim = Simulator(daemon.root, f"sim{next(_simulators)}")
    daemon.reconfigure()
    daemon.call("clear_default_model")
    daemon.call("daemon_resume")
    assert "Traceback" not in daemon.log[logged:]
    assert violations == []


@pytest.fixture
def gate(tmp_path):
    """For `wait_for(gate)`; `gate.touch()` lets the agent go on."""
    return tmp_path / "gate"
