"""No kill leaves a state directory that the next daemon refuses."""

import os
import random
import signal
import socket
import time

import pytest

from tests.guarantees.gauges import SOAK
from tests.guarantees.mortal import open_mortal
from tests.support.processes import wait_until
from tests.support.simulator import hang, silence, wait_for
from zsupervisor.control.listener import bind_control_socket
from zsupervisor.paths import SetupError


@pytest.fixture
def mortal(launcher):
    with open_mortal(launcher, {"close_timeout": 100}) as daemon:
        yield daemon


@pytest.mark.parametrize("seed", range(100 if SOAK else 2))
def test_a_kill_while_the_state_directory_is_being_made(mortal, seed):
    mortal.launch()
    wait_until(mortal.state.exists)
    time.sleep(random.Random(seed).uniform(0, 0.015))
    mortal.restart(signal.SIGKILL)
    assert mortal.call("task_list")["tasks"] == []


def test_a_new_database_never_needs_a_rollback_journal(mortal):
    """A read-only inspection could not roll back one that a kill had left."""
    mortal.launch(("zsupervisor.store.schema._inspect", "", "before"))
    mortal.wait_for_death()
    assert (mortal.state / "state.sqlite").read_bytes()[18:20] == b"\2\2"


def test_a_kill_after_an_outcome_could_not_be_saved(mortal, tmp_path):
    """The turn starts during the failing commit, so the record is saved without its outcome."""
    late_turn = {"session/send": {"after": [wait_for(gate := tmp_path / "gate")]}}
    mortal.sim.configure(faults=late_turn | silence("session/close"))
    mortal.start(trap="SET result")
    mortal.event(task_id := mortal.submit(hang()), "turn_started")
    with mortal.connect() as cancelling:
        cancelling.send("task_cancel", {"task_id": task_id})
        wait_until(lambda: "the disk is failing" in mortal.log)
        gate.touch()
        mortal.event(task_id, "outcome_checkpoint_failed")
        mortal.restart(signal.SIGKILL)
    assert mortal.finish(task_id)["error_code"] == "worker_lost"


def test_a_socket_that_is_about_to_listen_is_not_taken_for_dead(tmp_path, monkeypatch):
    """Two daemons with state directories of their own share no other lock."""
    path, listen = str(tmp_path / "s"), socket.socket.listen

    def listen_after_a_rival(listener, backlog):
        monkeypatch.undo()
        with pytest.raises(SetupError, match="another daemon"), bind_control_socket(path):
            pass
        listen(listener, backlog)

    monkeypatch.setattr(socket.socket, "listen", listen_after_a_rival)
    with bind_control_socket(path), socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        assert os.listdir(tmp_path) == ["s"]
