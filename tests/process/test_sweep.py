"""Ending a tree that does not want to end, while its owner lives."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from tests.support.processes import eventually, is_alive, is_stopped, parent_of, running_in
from zsupervisor.process.containment import open_containment
from zsupervisor.process.proof import probe

STUBBORN = [sys.executable, "-IS", str(Path(__file__).with_name("stubborn.py"))]


@pytest.fixture
async def containment():
    async with open_containment() as containment:
        yield containment


@pytest.fixture
def spawn(containment, tmp_path):
    async def spawn(*argv, name="runtime", kill_timeout=0.05):
        env, proof = {"PATH": "/usr/bin:/bin"}, tmp_path / name / "proof"
        return await containment.spawn(
            argv, cwd=str(tmp_path), env=env, proof=proof, kill_timeout=kill_timeout
        )

    return spawn


async def test_terminate_is_shielded_and_idempotent(spawn, tmp_path):
    async with await spawn(*STUBBORN) as worker:
        descendant = int(await worker.stdout.receive_some())
        with trio.CancelScope() as scope:
            scope.cancel()
            cleanup = await worker.terminate()
        assert cleanup.verified
        assert not is_alive(descendant)
        assert worker.returncode == -signal.SIGTERM
        assert await worker.terminate() == cleanup
        assert (await probe(tmp_path / "runtime", patience=0)).verified


async def test_exit_is_reported_while_a_descendant_holds_stdout(spawn):
    async with await spawn(*STUBBORN, kill_timeout=100) as worker:
        descendant = int(await worker.stdout.receive_some())
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(worker.wait)
            await worker.stdin.send_all(b"exit\n")
        assert worker.returncode == 7
        assert is_alive(descendant)
        os.kill(descendant, signal.SIGKILL)


async def test_tree_is_swept_unasked_when_the_child_exits(spawn):
    async with await spawn(*STUBBORN) as worker:
        descendant = int(await worker.stdout.receive_some())
        await worker.stdin.send_all(b"exit\n")
        assert await worker.stdout.receive_some() == b""
        await eventually(lambda: not is_alive(descendant))


async def test_every_descendant_is_asked_first_even_a_stopped_one(spawn, tmp_path):
    inner = "trap 'echo bye > farewell; exit' TERM; echo $$; kill -STOP $$; sleep 100"
    outer = 'trap : TERM; setsid sh -c "$0" & wait; wait'
    async with await spawn("sh", "-c", outer, inner, kill_timeout=100) as worker:
        descendant = int(await worker.stdout.receive_some())
        await eventually(lambda: is_stopped(descendant))
        assert (await worker.terminate()).verified
    assert (tmp_path / "farewell").read_text() == "bye\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
async def test_signalled_keeper_sweeps(spawn, number):
    async with await spawn(*STUBBORN) as worker:
        await worker.stdout.receive_some()
        os.kill(parent_of(worker.pid), number)
        assert await worker.wait() == -signal.SIGTERM
        assert await worker.stdout.receive_some() == b""


async def test_killed_keepers_orphans_go_and_nothing_else_does(spawn, containment, tmp_path):
    async with (
        await spawn(*STUBBORN) as victim,
        await spawn(*STUBBORN, name="other") as other,
    ):
        doomed = int(await victim.stdout.receive_some())
        spared = int(await other.stdout.receive_some())
        with (
            subprocess.Popen(["cat"], stdin=subprocess.PIPE) as running,
            subprocess.Popen(["false"]) as unreaped,
        ):
            await eventually(lambda: not is_alive(unreaped.pid))
            os.kill(parent_of(victim.pid), signal.SIGKILL)
            assert containment.is_worker(doomed)
            assert await victim.stdout.receive_some() == b""  # swept without being asked
            assert await victim.wait() == -signal.SIGKILL
            assert (await victim.terminate()).verified
            assert not Path(f"/proc/{doomed}").exists()
            assert (await probe(tmp_path / "runtime", patience=0)).verified
            assert all(map(is_alive, [other.pid, spared, running.pid]))
            assert unreaped.wait() == 1


async def test_keepers_killed_while_others_start(spawn):
    async def killer(name):
        script = "setsid sleep 100 & kill -KILL $PPID; wait"
        async with await spawn("sh", "-c", script, name=name) as worker:
            assert await worker.wait() == -signal.SIGKILL
            assert (await worker.terminate()).verified

    async def bystander(name):
        async with await spawn("sleep", "100", name=name, kill_timeout=100) as worker:
            pass
        assert worker.returncode == -signal.SIGTERM

    async with trio.open_nursery() as nursery:
        for n in range(5):
            nursery.start_soon(killer, f"killer{n}")
            nursery.start_soon(bystander, f"bystander{n}")


async def test_exit_is_reported_through_a_stopped_keeper(spawn):
    async with await spawn("sh", "-c", "kill -STOP $PPID; exit 5") as worker:
        assert await worker.wait() == 5
        assert (await worker.terminate()).verified


async def test_child_that_keeps_stopping_its_keeper(spawn, tmp_path):
    script = "trap '' TERM; echo; while kill -STOP $PPID; do :; done"
    async with await spawn("sh", "-c", script) as worker:
        await worker.stdout.receive_some()
        assert (await worker.terminate()).verified
    assert running_in(tmp_path) == []


async def test_child_that_kills_its_own_group_keeps_its_keeper(spawn):
    async with await spawn("sh", "-c", "kill -USR1 0") as worker:
        assert await worker.wait() == -signal.SIGUSR1


# Each storm has a few processes at a time and ends by itself, should the sweep fail.
STORM = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
end = time.monotonic() + 20
if os.fork():
    os.write(1, b".")
    time.sleep(20)
os.fork()
while time.monotonic() < end:
    if os.fork():
        os._exit(0)
    {step}
"""


@pytest.mark.parametrize("step", ["pass", "os.setsid()"])
@pytest.mark.parametrize("keeper_killed", [False, True])
async def test_processes_that_keep_changing_pid(spawn, step, keeper_killed):
    async with await spawn(sys.executable, "-ISc", STORM.format(step=step)) as worker:
        await worker.stdout.receive_some()
        if keeper_killed:
            os.kill(parent_of(worker.pid), signal.SIGKILL)
        assert (await worker.terminate()).verified
        with trio.fail_after(10):
            assert await worker.stdout.receive_some() == b""


async def test_process_whose_main_thread_has_left(spawn):
    code = (
        "import ctypes, signal, threading, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "threading.Thread(target=time.sleep, args=[100]).start()\n"
        "ctypes.CDLL(None).prctl(15, b'a) Z 1 (\\xff')\n"
        "ctypes.CDLL(None).pthread_exit(0)"
    )
    async with await spawn(sys.executable, "-ISc", code) as worker:
        await eventually(lambda: not is_alive(worker.pid))  # it now reads as a zombie
        assert (await worker.terminate()).verified
        assert worker.returncode == -signal.SIGKILL


async def test_is_worker(spawn, containment):
    async with await spawn(*STUBBORN) as worker:
        descendant = int(await worker.stdout.receive_some())
        assert containment.is_worker(worker.pid)
        assert containment.is_worker(descendant)
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as plain:
            assert not containment.is_worker(plain.pid)
        assert not containment.is_worker(os.getpid())
        assert not containment.is_worker(os.getppid())
    assert containment.is_worker(descendant), "a peer that has vanished is not trusted"
    assert containment.is_worker(0), "nor is one from another pid namespace"


async def test_memory_counts_detached_descendants(spawn):
    hog = "import time; held = b'x' * 30_000_000; print(flush=True); time.sleep(100)"
    script = 'setsid -f "$0" -ISc "$1"; exec sleep 100'
    async with await spawn("sh", "-c", script, sys.executable, hog) as worker:
        await worker.stdout.receive_some()
        assert 30e6 < await trio.to_thread.run_sync(worker.memory) < 90e6
    assert worker.memory() is None


async def test_probe_leaves_a_live_worker_alone(spawn, tmp_path):
    async with await spawn(*STUBBORN) as worker:
        descendant = int(await worker.stdout.receive_some())
        cleanup = await probe(tmp_path / "runtime", patience=0.01)
        assert not cleanup.verified
        assert {worker.pid, descendant} <= set(cleanup.survivors)
        assert is_alive(worker.pid)


async def test_unkillable_processes_are_named_and_the_sweep_goes_on(spawn, tmp_path, monkeypatch):
    def refuse(handle, number):
        raise PermissionError

    async with await spawn(*STUBBORN) as worker:
        descendant = int(await worker.stdout.receive_some())
        with monkeypatch.context() as patch:
            patch.setattr("zsupervisor.process.linux.pidfd_send_signal", refuse)
            patch.setattr("zsupervisor.process.contained.KILL_PATIENCE", 0)
            os.kill(parent_of(worker.pid), signal.SIGKILL)
            with trio.fail_after(30):
                while not (cleanup := await worker.terminate()).survivors:
                    await trio.sleep(0.01)
            assert not cleanup.verified
            assert set(cleanup.survivors) == {worker.pid, descendant}
            assert not (await probe(tmp_path / "runtime", patience=0)).verified
        assert (await probe(tmp_path / "runtime", patience=30)).verified
        assert (await worker.terminate()).verified
        assert not is_alive(descendant)
