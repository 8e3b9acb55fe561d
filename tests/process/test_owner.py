"""The owner as a process of its own: unprivileged, killed, or with a delegated cgroup."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest
import trio

from tests.support.processes import is_alive, is_stopped, parent_of, unprivileged, wait_until
from zsupervisor.process import linux
from zsupervisor.process.proof import probe

OWNER = Path(__file__).with_name("owner.py").read_text()
STUBBORN = Path(__file__).with_name("stubborn.py").read_text()


class Owner:
    def __init__(self, process, directory, stack):
        self.process, self.directory = process, directory
        facts = json.loads(process.stdout.readline())
        self.child, self.descendant = facts["child"], facts["descendant"]
        self.description = facts["by"]
        self.keeper = parent_of(self.child)
        for pid in (self.child, self.descendant):
            stack.callback(end, linux.pidfd_open(pid))

    def order(self, line):
        return json.loads(self.process.communicate(line + "\n")[0])

    def die(self):
        self.process.kill()
        self.process.wait()

    def die_with_keeper(self):
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: is_stopped(self.process.pid))
        os.kill(self.keeper, signal.SIGKILL)
        self.die()

    def probe(self):
        return trio.run(partial(probe, self.directory, patience=30))


def end(handle):
    with suppress(ProcessLookupError):
        linux.pidfd_send_signal(handle, signal.SIGKILL)
    os.close(handle)


@contextmanager
def start_owner(python, directory, *cgroup, **options):
    argv = [python, "-c", OWNER, STUBBORN, directory / "runtime", *cgroup]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, **pipes, **options) as process, ExitStack() as stack:
        stack.callback(process.kill)
        yield Owner(process, directory, stack)


@pytest.fixture(scope="module")
def user():
    with unprivileged() as user:
        yield user


@pytest.fixture
def owner(user, tmp_path):
    with start_owner(user.python, user.home / tmp_path.name, **user.options) as owner:
        assert Path(f"/proc/{owner.child}").stat().st_uid != 0
        yield owner


@pytest.mark.parametrize(
    ("order", "code"), [("terminate", -signal.SIGTERM), ("exit", 7), ("crash", -signal.SIGUSR1)]
)
def test_descendant_is_gone(owner, order, code):
    assert owner.order(order) == {"code": code, "verified": True}
    assert not is_alive(owner.descendant)
    assert owner.probe().verified


def test_killed_keeper(owner):
    os.kill(owner.keeper, signal.SIGKILL)
    assert owner.order("wait") == {"code": -signal.SIGKILL, "verified": True}
    assert not is_alive(owner.descendant)
    assert owner.probe().verified


def test_killed_owner(owner):
    owner.die()
    assert owner.probe().verified
    assert not is_alive(owner.descendant)


def test_killed_owner_of_a_stopped_keeper(owner):
    os.kill(owner.keeper, signal.SIGSTOP)
    wait_until(lambda: is_stopped(owner.keeper))
    owner.die()
    wait_until(lambda: not is_alive(owner.descendant))
    assert owner.probe().verified


def test_both_killed_is_never_verified(owner):
    owner.die_with_keeper()
    cleanup = owner.probe()
    assert not cleanup.verified
    assert "both killed" in cleanup.reason
    assert not is_alive(owner.child)
    assert is_alive(owner.descendant)
    assert not owner.probe().verified


@pytest.fixture
def cgroup():
    """A cgroup of the test's own, inside the one that it runs in."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    mount = next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)
    if mount is None:
        pytest.skip("no cgroup v2 hierarchy is mounted")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    path = Path(mount + own, f"zsupervisor-test-{os.urandom(4).hex()}")
    try:
        path.mkdir()
    except OSError as error:
        pytest.skip(f"the cgroup v2 hierarchy is not writable: {error}")
    yield path
    wait_until(lambda: "populated 0" in (path / "cgroup.events").read_text())
    for directory, _, _ in os.walk(path, topdown=False):
        os.rmdir(directory)


def members(cgroup):
    return set(map(int, (cgroup / "cgroup.procs").read_text().split()))


def test_worker_has_its_own_cgroup_while_it_lives(cgroup, tmp_path):
    with start_owner(sys.executable, tmp_path, cgroup) as owner:
        assert "cgroup for each worker" in owner.description
        [worker] = cgroup.glob("worker-*")
        assert members(worker) >= {owner.child, owner.descendant}
        assert members(cgroup / "supervisor") == {owner.process.pid, owner.keeper}
        (worker / "made-by-the-worker").mkdir()
        assert owner.order("terminate")["verified"]
        assert not worker.exists()


def test_both_killed_is_verified_through_the_cgroup(cgroup, tmp_path):
    with start_owner(sys.executable, tmp_path, cgroup) as owner:
        owner.die_with_keeper()
        assert is_alive(owner.descendant)
        assert owner.probe().verified
        wait_until(lambda: not is_alive(owner.descendant), timeout=5)
        assert list(cgroup.glob("worker-*")) == []
        assert owner.probe().verified


MEMORY_LIMIT = """
import sys, pathlib, trio
from zsupervisor.process.containment import open_containment
async def main():
    pathlib.Path(sys.argv[1], "cgroup.procs").write_text("0")
    async with open_containment(cgroups=True) as containment:
        worker = await containment.spawn(
            ["/bin/cat"], cwd="/", env={}, proof=None, memory_max=64 << 20)
        [limit] = pathlib.Path(sys.argv[1]).glob("worker-*/memory.max")
        print(int(limit.read_text()) >> 20, worker.memory() > 0)
trio.run(main)
"""


def test_memory_limit_reaches_the_kernel(cgroup):
    if "memory" not in (cgroup / "cgroup.controllers").read_text().split():
        pytest.skip("the cgroup v2 memory controller is not available here")
    assert subprocess.check_output([sys.executable, "-c", MEMORY_LIMIT, cgroup]) == b"64 True\n"
