"""What a contained child is given, and how a start fails."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import zsupervisor
from tests.support.processes import children_of, is_alive, parent_of, running_in
from zsupervisor.process.contained import SpawnError
from zsupervisor.process.containment import open_containment
from zsupervisor.process.proof import probe

ENV = {"PATH": "/usr/bin:/bin"}


@pytest.fixture
async def spawn(tmp_path):
    async with open_containment() as containment:

        async def spawn(*argv, **options):
            defaults = {"cwd": str(tmp_path), "env": ENV, "proof": tmp_path / "attempt/runtime"}
            return await containment.spawn(argv, **defaults | options)

        yield spawn


async def read_all(stream):
    return b"".join([chunk async for chunk in stream])


async def test_pipes_directory_and_exit_code(spawn, tmp_path):
    async with await spawn("sh", "-c", "cat; pwd >&2; exit 3") as worker:
        assert worker.returncode is None
        await worker.stdin.send_all(b"hello")
        await worker.stdin.aclose()
        assert await read_all(worker.stdout) == b"hello"
        assert await read_all(worker.stderr) == f"{tmp_path}\n".encode()
        assert await worker.wait() == worker.returncode == 3
    assert stat.S_IMODE((tmp_path / "attempt").stat().st_mode) == 0o700


async def test_merged_stderr(spawn):
    async with await spawn("sh", "-c", "echo a; echo b >&2", merge_stderr=True) as worker:
        assert await read_all(worker.stdout) == b"a\nb\n"
        assert await read_all(worker.stderr) == b""


async def test_keeper_holds_none_of_the_pipes(spawn):
    async with await spawn("sh", "-c", "exec sleep 100 <&- >&- 2>&-") as worker:
        assert await read_all(worker.stdout) == await read_all(worker.stderr) == b""
        with pytest.raises(trio.BrokenResourceError):
            await worker.stdin.send_all(b"x" * 1_000_000)
        assert is_alive(worker.pid)


async def test_child_gets_exactly_its_environment_and_nothing_else(spawn):
    env = {"SECRET": "hunter2 é\udcff", **{f"BIG{n}": "x" * 100_000 for n in range(4)}}
    previous = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    try:
        worker = await spawn("/bin/cat", env=env)
    finally:
        signal.signal(signal.SIGUSR2, previous)
    async with worker:
        await worker.stdin.send_all(b".")
        await worker.stdout.receive_some()  # it has finished loading
        child, keeper = Path(f"/proc/{worker.pid}"), Path(f"/proc/{parent_of(worker.pid)}")
        given = "".join(f"{name}={value}\0" for name, value in env.items())
        assert (child / "environ").read_bytes() == os.fsencode(given)
        assert sorted(os.listdir(child / "fd")) == ["0", "1", "2"]
        status = dict(line.split(":", 1) for line in (child / "status").read_text().splitlines())
        assert int(status["SigBlk"], 16) == 0
        assert int(status["SigIgn"], 16) & 0x7FFFFFFF == 0  # the next two belong to libc
        assert b"hunter2" not in (keeper / "cmdline").read_bytes()
        assert b"hunter2" not in (keeper / "environ").read_bytes()


async def test_program_is_found_on_the_childs_path(spawn, tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "tool").chmod(0o755)
    async with await spawn("tool", env={"PATH": str(tmp_path)}) as worker:
        assert await worker.wait() == 9
    with pytest.raises(SpawnError, match="cannot run 'sh'"):
        await spawn("sh", env={"PATH": str(tmp_path)})


@pytest.mark.parametrize(
    ("argv", "options", "message"),
    [
        (["no-such\nprogram"], {}, "cannot run .*No such file"),
        (["/etc/passwd"], {}, "cannot run .*Permission denied"),
        (["true", "a\0b"], {}, "null byte"),
        (["true", "\ud83d"], {}, "surrogates"),
        ([], {}, "empty command"),
        (["true"], {"cwd": "/no/such/place"}, "cannot enter directory '/no/such/place'"),
        (["true"], {"env": {**ENV, "A=B": ""}}, "environment variable name"),
        (["true"], {"memory_max": 1 << 30}, "memory_max cannot be enforced"),
        (["true"], {"proof": Path("/dev/null/proof")}, "cannot start 'true'"),
    ],
)
async def test_failed_start_is_one_line_and_leaves_nothing(spawn, tmp_path, argv, options, message):
    before = children_of(os.getpid()), os.listdir("/proc/self/fd")
    with pytest.raises(SpawnError, match=message) as caught:
        await spawn(*argv, **options)
    assert "\n" not in str(caught.value)
    assert set(children_of(os.getpid())) <= set(before[0])
    assert len(os.listdir("/proc/self/fd")) <= len(before[1])
    assert (await probe(tmp_path / "attempt", patience=0)).verified


async def test_keeper_that_cannot_start_is_explained(spawn, tmp_path, monkeypatch):
    (tmp_path / "python").write_text("#!/bin/sh\necho broken install >&2; exit 1\n")
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(SpawnError, match="keeper process failed: broken install"):
        await spawn("true")
    assert (await probe(tmp_path / "attempt", patience=0)).verified


async def test_spawn_cancelled_at_any_step_leaves_nothing(spawn, tmp_path):
    class CancelAtStep(trio.abc.Instrument):
        def __init__(self, steps):
            self.steps = steps

        def before_task_step(self, task):
            if task is me:
                self.steps -= 1
                if self.steps == 0:
                    scope.cancel()

    me = trio.lowlevel.current_task()
    children, descriptors = children_of(os.getpid()), os.listdir("/proc/self/fd")
    for steps in range(1, 100):
        trio.lowlevel.add_instrument(instrument := CancelAtStep(steps))
        with trio.CancelScope() as scope:
            await (await spawn("sleep", "100")).aclose()
        trio.lowlevel.remove_instrument(instrument)
        assert running_in(tmp_path) == []
        assert set(children_of(os.getpid())) <= set(children)
        assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
        assert (await probe(tmp_path / "attempt", patience=0)).verified
        if not scope.cancelled_caught:
            break
    assert 5 < steps < 99


async def test_proof_of_a_live_tree_is_not_overwritten(spawn):
    async with await spawn("sleep", "100"):
        with pytest.raises(SpawnError, match="not known to have ended"):
            await spawn("true")


async def test_leaving_ends_the_workers_and_passes_the_exception_through():
    error = KeyError("mine")
    with pytest.raises(KeyError) as caught:  # noqa: PT012
        async with open_containment() as containment:
            worker = await containment.spawn(["sleep", "100"], cwd="/", env=ENV, proof=None)
            raise error
    assert caught.value is error
    assert error.__context__ is None
    assert not is_alive(worker.pid)


async def test_cancelling_the_containment_ends_the_workers():
    with trio.CancelScope() as scope:
        async with open_containment() as containment:
            worker = await containment.spawn(["sleep", "100"], cwd="/", env=ENV, proof=None)
            scope.cancel()
            await trio.sleep_forever()
    assert worker.returncode == -signal.SIGTERM
    assert (await worker.terminate()).verified


async def test_inside_worker_goes_by_ancestry(spawn):
    root = Path(zsupervisor.__file__).parent.parent
    ask = (
        f"import sys; sys.path.append({str(root)!r})\n"
        "from zsupervisor.process.ancestry import inside_worker\n"
        "print(inside_worker())"
    )
    assert subprocess.check_output([sys.executable, "-ISc", ask]) == b"False\n"
    detached = 'setsid -f env -i "$0" -ISc "$1"; exec sleep 100 >&-'
    async with await spawn("sh", "-c", detached, sys.executable, ask) as worker:
        assert await read_all(worker.stdout) == b"True\n"


def test_keeper_imports_nothing_slow():
    root = Path(zsupervisor.__file__).parent.parent
    code = "import sys, zsupervisor.process.keeper; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-ESc", code], cwd=root, text=True).split()
    assert not {"ctypes", "enum", "typing", "re", "collections", "functools"} & set(loaded)
