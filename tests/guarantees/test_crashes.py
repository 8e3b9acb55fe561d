"""SIGKILL at every step and at random: nothing is lost, repeated or left behind."""

import fcntl
import os
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.guarantees.gauges import SOAK
from tests.guarantees.ledger import Ledger, outcome
from tests.guarantees.mortal import open_mortal
from tests.guarantees.workload import keep_busy
from tests.support.processes import is_alive, parent_of, running_in, wait_until
from tests.support.simulator import hang, report, shell, stubborn, wait_for, write

PROFILE = {"run_tests": True, "approve": [{"tool": "Write", "paths": ["notes.txt"]}]}


@pytest.fixture
def mortal(launcher):
    with open_mortal(launcher, PROFILE) as daemon:
        yield daemon


def commit(text):
    return "zsupervisor.store.store.Store._apply", text


def frame(text):
    return "trio.lowlevel.FdStream.send_all", text


def call(function, text=""):
    return f"zsupervisor.{function}", text


def approved(ledger):
    return ledger.submit(stubborn(), shell("true"))


def preapproved(ledger):
    return ledger.submit(write("notes.txt"))


def checked(ledger):
    return ledger.submit(test_commands=["sleep 600 & sleep 600"])


def continued(ledger):
    ledger.follow(task_id := ledger.submit())
    ledger.proceed(task_id)
    return task_id


def cancelled(ledger):
    ledger.wait(task_id := ledger.submit(stubborn(), shell("true")))
    ledger.cancel(task_id)
    return task_id


def dequeued(ledger):
    ledger.daemon.call("daemon_pause")
    ledger.cancel(task_id := ledger.submit())
    return task_id


def orphaned(ledger):
    """The dependent of a task that is cancelled."""
    ledger.daemon.call("daemon_pause")
    task_id = ledger.submit(after=[dependency := ledger.submit()])
    ledger.cancel(dependency)
    return task_id


LOST, DONE, STOPPED = "worker_lost", "completed", "cancelled"
OUTCOME = commit("SET result")
TEARDOWN = call("process.contained.Contained.terminate")

# A story, a step of it, and the task's outcome if the daemon dies just before or just after.
STEPS = {
    "submit": (approved, commit("Attempt 1 is queued"), DONE, DONE),
    "begin": (approved, commit("workspace_ready"), DONE, LOST),
    "keeper": (approved, ("trio.lowlevel.open_process", "keeper"), LOST, LOST),
    "keeper's record": (approved, call("process.proof.Proof.record_keeper"), LOST, LOST),
    "child's record": (approved, call("process.proof.Proof.record_child"), LOST, LOST),
    "prompt": (approved, frame("session/send"), LOST, LOST),
    "request": (approved, commit("interaction_requested"), LOST, LOST),
    "answer": (approved, commit("interaction_reply_submitted"), LOST, LOST),
    "grant": (approved, frame('"decision":"allow"'), LOST, LOST),
    "standing approval": (preapproved, commit("standing_approval_used"), LOST, LOST),
    "outcome": (approved, OUTCOME, LOST, DONE),
    "close": (approved, frame("session/close"), DONE, DONE),
    "teardown": (approved, TEARDOWN, DONE, DONE),
    "tests": (checked, call("process.contained.Contained.launch", "/bin/sh"), DONE, DONE),
    "ending": (approved, commit("task_finished"), DONE, DONE),
    "continue": (continued, commit("Attempt 2 is queued"), DONE, DONE),
    "cancel: outcome": (cancelled, OUTCOME, LOST, STOPPED),
    "cancel: teardown": (cancelled, TEARDOWN, STOPPED, STOPPED),
    "cancel: ending": (cancelled, commit("task_finished"), STOPPED, STOPPED),
    "cancel: queued": (dequeued, commit("task_finished"), STOPPED, STOPPED),
    "cancel: dependent": (orphaned, commit("dependency_failed"), *["dependency_failed"] * 2),
}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("step", STEPS)
def test_a_kill_at_each_step(mortal, step, moment):
    story, trap, before, after = STEPS[step]

    def revive():
        assert mortal.wait_for_death() == -signal.SIGKILL, mortal.log
        mortal.start()

    mortal.start((*trap, moment))
    ledger = Ledger(mortal, on_lost=revive)
    task_id = story(ledger)
    ledger.follow(task_id)
    if not mortal.deaths:  # the last commit can be read an instant before its trap springs
        revive()
    ledger.audit()
    assert outcome(mortal.finish(task_id)) == (before if moment == "before" else after)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_during_recovery(mortal, moment):
    mortal.configure(profile={"kill_timeout": 0.5})  # the sweep outlasts a daemon's start
    ledger = Ledger(mortal.start(), on_lost=lambda: pytest.fail(mortal.log))
    ledger.wait(task_id := approved(ledger))
    mortal.stop(signal.SIGKILL)
    mortal.launch((*commit("task_finished"), moment))
    assert mortal.wait_for_death() == -signal.SIGKILL
    mortal.start()
    ledger.audit()
    assert outcome(mortal.finish(task_id)) == LOST


@pytest.mark.timeout(0 if SOAK else 120)
@pytest.mark.parametrize("seed", range(5 if SOAK else 1))
def test_kills_at_random_moments_under_load(launcher, seed):
    kills, clients = 110 if SOAK else 6, 4
    chance, enough, abandoned = random.Random(seed), threading.Event(), threading.Event()

    def wait_for_a_daemon():
        assert not abandoned.wait(0.01)

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(clients))
        stack.callback(abandoned.set)
        # A slot for each client, or one could wait behind a request that only it can answer.
        options = {"max_workers": 2 * clients, "disk_seconds": 0.004}
        daemon = stack.enter_context(open_mortal(launcher, PROFILE, **options)).start()
        ledger = Ledger(daemon, on_lost=wait_for_a_daemon)
        places = [[daemon.workspace(f"{n}/{name}") for name in "ab"] for n in range(clients)]
        subprocess.run(["git", "init", "-q", places[0][0]], check=True)
        working = [
            pool.submit(keep_busy, ledger, random.Random(f"{seed}/{n}"), places[n], enough)
            for n in range(clients)
        ]

        for _ in range(kills):
            # Counted in calls, so that a busy machine gets as far as an idle one.
            goal = ledger.calls + chance.randrange(60)
            wait_until(lambda goal=goal: ledger.calls >= goal or any(c.done() for c in working), 90)
            time.sleep(chance.uniform(0, 0.03))
            assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL, daemon.log
            if chance.random() < 0.15:  # and again, as it recovers
                daemon.launch()
                time.sleep(chance.uniform(0, 0.08))
                assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL, daemon.log
            daemon.start()
        enough.set()
        for client in working:
            client.result()
        counts = ledger.audit()
        print(f"\nseed {seed}: {len(daemon.deaths)} kills, {dict(counts)}")


BUGS = {
    "planning": (call("daemon.attempt.make_plan", "buggy"), "worker_error"),
    "the turn": (call("runtimes.worker.Worker.run_turn", "buggy"), "worker_error"),
    "a background task": (frame("TASK buggy"), "worker_error"),
    "a request": (call("daemon.desk.Desk.ask"), "worker_error"),
    "verification": (call("daemon.witness.Witness.look_after", "buggy"), "completed"),
    "the ending": (call("daemon.scheduler.conclude", "buggy"), "worker_error"),
}


@pytest.mark.parametrize("place", BUGS)
def test_a_bug_in_an_attempt_ends_only_that_attempt(mortal, tmp_path, place):
    trap, expected = BUGS[place]
    mortal.start((*trap, "bug"))
    other = mortal.begin(wait_for(gate := tmp_path / "gate"))
    workspace = mortal.workspace("shared")
    buggy = mortal.submit(stubborn(), write("notes.txt"), task_id="buggy", workspace=workspace)
    assert outcome(mortal.finish(buggy)) == expected
    assert mortal.status(buggy)["observation"]["cleanup"] == "verified"
    assert not running_in(workspace)
    assert "a planted bug" in mortal.log
    gate.touch()
    mortal.proceed(buggy)
    assert mortal.finish(other)["status"] == mortal.finish(buggy)["status"] == "completed"


def test_an_ending_that_can_be_read_is_final(mortal):
    """Readers see a commit a moment before the scheduler hears that it is done."""
    task_id = mortal.start((*commit("task_finished"), "late")).submit()
    wait_until(lambda: mortal.status(task_id)["status"] == "completed")
    assert mortal.code("task_cancel", task_id=task_id) == "TASK_STATE"


def test_a_pause_that_races_a_resume_reads_the_same_after_a_restart(launcher):
    with open_mortal(launcher, disk_seconds=0.002) as daemon, ExitStack() as stack:
        daemon.start()
        clients = [stack.enter_context(daemon.connect()) for _ in range(2)]
        db = stack.enter_context(closing(sqlite3.connect(daemon.state / "state.sqlite")))
        for _ in range(40):
            for client, method in zip(clients, ["daemon_resume", "daemon_pause"], strict=True):
                client.send(method)
            for client in clients:
                client.receive()
            ((stored,),) = db.execute("SELECT value FROM settings WHERE key = 'paused'")
            assert (daemon.call("daemon_status")["state"] == "paused") == (stored == b"true")


def keeper_of(daemon, task_id):
    return parent_of(daemon.status(task_id)["worker_pid"])


def test_a_killed_keeper_costs_only_its_own_task(mortal, tmp_path):
    mortal.start()
    other = mortal.submit(stubborn(), wait_for(gate := tmp_path / "gate"), report())
    spared = mortal.sim.wait("spawn")["child"]
    task_id = mortal.submit(stubborn(), shell("true"), workspace=mortal.workspace("doomed"))
    mortal.request(task_id)
    os.kill(keeper_of(mortal, task_id), signal.SIGKILL)
    mortal.event(task_id, "task_finished")
    assert not running_in(mortal.workspace("doomed"))
    assert outcome(mortal.finish(task_id)) == "zcode_nonzero_exit"
    assert mortal.status(task_id)["observation"]["cleanup"] == "verified"
    assert is_alive(spared)
    gate.touch()
    assert mortal.finish(other)["status"] == "completed"


def kill_with_its_keeper(daemon, task_id):
    keeper = keeper_of(daemon, task_id)
    os.kill(daemon.pid, signal.SIGSTOP)  # so that neither can clean up after the other
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not is_alive(keeper))
    daemon.stop(signal.SIGKILL)


def test_what_outlives_daemon_and_keeper_holds_its_directory_until_forced(mortal):
    workspace = mortal.workspace("haunted")
    task_id = mortal.start().submit(stubborn(), shell("true"), workspace=workspace)
    mortal.request(task_id)
    (survivor,) = mortal.sim.children
    try:
        kill_with_its_keeper(mortal, task_id)
        mortal.launch()
        wait_until(mortal.status_if_serving)
        assert is_alive(survivor)  # nothing leads to it any more
        assert outcome(mortal.finish(task_id)) == "cleanup_failed"
        waiting = mortal.submit(workspace=workspace)
        refused = mortal.cli("cancel", task_id)
        assert (refused.returncode, "--force" in refused.stderr) == (1, True)
        assert mortal.status(waiting)["status"] == "queued"
    finally:
        os.kill(survivor, signal.SIGKILL)
    assert mortal.cli("cancel", "--force", task_id).returncode == 0
    assert mortal.finish(waiting)["status"] == "completed"
    mortal.restart(signal.SIGKILL)
    assert mortal.call("daemon_status")["stuck"] == []
    assert outcome(mortal.finish(task_id)) == "cleanup_failed"


# Leaves only by SIGKILL or at the end of its input, and then lists the signals that it was sent.
BYSTANDER = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(flush=True)
sys.stdin.read()
print(list(signal.sigpending()))
"""


def test_a_bystander_with_a_stored_pid_is_never_signalled(mortal):
    task_id = mortal.start().begin(hang())
    child = mortal.status(task_id)["worker_pid"]
    keeper = parent_of(child)
    kill_with_its_keeper(mortal, task_id)
    wait_until(lambda: not mortal.strays())
    argv, pipes = [sys.executable, "-ISc", BYSTANDER], {"stdin": PIPE, "stdout": PIPE, "text": True}
    with subprocess.Popen(argv, start_new_session=True, **pipes) as bystander:
        bystander.stdout.readline()
        (proof,) = (mortal.state / "tasks" / task_id / "1/proofs").iterdir()
        facts = proof.read_text()
        for role, pid in ("keeper", keeper), ("child", child):
            assert f"{role} {pid} " in facts
            facts = facts.replace(f"{role} {pid} ", f"{role} {bystander.pid} ")
        proof.write_text(facts)
        with closing(sqlite3.connect(mortal.state / "state.sqlite")) as db, db:
            moved = "json_set(CAST(record AS TEXT), '$.attempt.worker_pid', ?)"
            db.execute(f"UPDATE tasks SET record = CAST({moved} AS BLOB)", [bystander.pid])

        result = mortal.start().finish(task_id)
        assert outcome(result) == "cleanup_failed"
        assert "pids" not in result["summary"]
        assert mortal.code("task_cancel", task_id=task_id) == "CANCEL_FAILED"
        mortal.cancel(task_id, force=True)
        assert bystander.communicate()[0] == "[]\n"


def test_a_lock_that_a_dead_daemons_fork_still_has_is_waited_for(mortal):
    """Until it executes its program, a new child shares all of the daemon's descriptors."""
    mortal.start().stop(signal.SIGKILL)
    with open(lock := mortal.state / "lock") as inherited:
        fcntl.flock(inherited, fcntl.LOCK_EX)
        mortal.launch()
        wait_until(lambda: not is_alive(mortal.pid) or has_open(mortal.pid, lock))
        time.sleep(0.05)  # for it to try
    assert wait_until(lambda: mortal.status_if_serving() or not is_alive(mortal.pid))
    assert is_alive(mortal.pid), mortal.log


def has_open(pid, path):
    with suppress(OSError):
        return any(link.readlink() == path for link in Path(f"/proc/{pid}/fd").iterdir())
    return False


@pytest.mark.parametrize("round", range(10 if SOAK else 1))
def test_of_daemons_started_at_once_exactly_one_serves(mortal, round):
    mortal.start().call("daemon_pause")
    task_id = mortal.submit()
    mortal.stop(signal.SIGKILL)  # which leaves its socket file too
    argv = [sys.executable, "-m", "zsupervisor", "serve"]
    options = {"env": mortal.environment, "stderr": PIPE, "text": True}
    with ExitStack() as stack:
        rivals = []
        for _ in range(4 if SOAK else 2):
            rivals.append(rival := stack.enter_context(subprocess.Popen(argv, **options)))
            stack.callback(rival.terminate)
        wait_until(lambda: sum(rival.poll() is None for rival in rivals) <= 1, 90)
        (winner,) = [rival for rival in rivals if rival.returncode is None]
        for loser in set(rivals) - {winner}:
            assert (loser.returncode, "another daemon" in loser.stderr.read()) == (64, True)
        assert wait_until(mortal.status_if_serving)["pid"] == winner.pid
        mortal.call("daemon_resume")
        assert mortal.finish(task_id)["status"] == "completed"
    assert len(mortal.sim.prompts) == 1
