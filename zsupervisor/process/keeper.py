"""The keeper: the parent of one child, and of every orphan that the child's tree produces.

As a subreaper it inherits each orphan, so "no children left" from the kernel proves that the whole
tree is gone. Only then does it mark the proof clean and exit 0; it never gives up.

It runs under `python -I -S`, starts with the child's stdio as its own, and is given descriptors:

CONTROL  A socket. The order comes in and the child's exit code goes out. Its end means "sweep".
LAUNCH   A pipe. It carries the child's pid, then why it could not start, and closes at exec.
PROOF    Optional: a locked file, held for as long as the keeper lives.

Every spawn waits for this module to load, so each import has to pay its way.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would bring `enum` with it
import fcntl
import marshal
import os
import sys
import time

from . import ancestry, linux

CLEAN = b"clean\n"


def command(*descriptors: int) -> list[str]:
    """The command line of a keeper. Unlike a script, an imported module is compiled only once."""
    start = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as k; k.main()"
    root = __file__.rsplit("/", 3)[0]
    return [sys.executable, "-I", "-S", "-c", start, root, *map(str, descriptors)]


def tell(descriptor: int, message: bytes) -> None:
    """Write if possible: neither a dead owner nor a full disk may stop a sweep."""
    try:  # noqa: SIM105
        os.write(descriptor, message)
    except OSError:
        pass


def start_child(
    launch: int,
    argv: list[bytes],
    cwd: bytes,
    env: dict[bytes, bytes],
    merge_stderr: bool,
    cgroup: str | None,
) -> int:
    gate, gate_holder = os.pipe()
    if child := os.fork():
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        for descriptor in (null, launch, gate, gate_holder):
            os.close(descriptor)
        return child

    step, advice = "cannot join the worker's cgroup", ""
    try:
        os.setsid()  # so that its `kill 0` does not reach the keeper
        os.write(launch, b"%d\n" % os.getpid())
        if cgroup:
            os.write(os.open(f"{cgroup}/cgroup.procs", os.O_WRONLY), b"0")
        step = f"cannot enter directory {os.fsdecode(cwd)!r}"
        os.chdir(cwd)
        step = f"cannot run {os.fsdecode(argv[0])!r}"
        advice = " (check the command, and that the worker's PATH leads to it)"
        if merge_stderr:
            os.dup2(1, 2)
        for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        # Wait until the keeper has let go of our pipes: the program might freeze it at once.
        os.close(gate_holder)
        os.read(gate, 1)
        os.execvpe(argv[0], argv, env)
    except (OSError, ValueError) as error:
        tell(launch, f"{step}: {getattr(error, 'strerror', error)}{advice}".encode())
    finally:
        os._exit(127)


class Keeper:
    """Watches one tree. All signals are blocked, and taken one at a time where they matter."""

    def __init__(self, control: int, child: int) -> None:
        self.control = control
        self.child: int | None = child

    def reap(self) -> bool:
        """Collect the dead, reporting the child's exit. Return whether anything is left."""
        try:
            while (dead := os.waitpid(-1, os.WNOHANG))[0]:
                if dead[0] == self.child:
                    self.child = None
                    tell(self.control, b"%d" % os.waitstatus_to_exitcode(dead[1]))
        except ChildProcessError:
            return False
        return True

    def dismissed(self) -> bool:
        try:
            os.read(self.control, 1)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        return True

    def watch(self) -> None:
        """Return when the child has exited, the owner has hung up or a signal says to stop."""
        fcntl.fcntl(self.control, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self.control, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)  # SIGIO at its end
        stop = {_signal.SIGTERM, _signal.SIGHUP}
        while self.reap() and self.child and not self.dismissed():
            if _signal.sigwait({_signal.SIGCHLD, _signal.SIGIO, *stop}) in stop:
                return

    def ask_to_leave(self, patience: float) -> None:
        """SIGTERM the tree, and each orphan that turns up later. Nobody is asked twice."""
        deadline = time.monotonic() + patience
        me = os.getpid()
        asked: set[tuple[int, int]] = set()
        while self.reap() and time.monotonic() < deadline:
            # A later process whose parent lives may be that parent's way of cleaning up.
            everyone = not asked
            for process in ancestry.descendants(me):
                identity = (process.pid, process.started)
                if identity not in asked and (everyone or process.parent == me):
                    asked.add(identity)
                    process.signal(_signal.SIGTERM, _signal.SIGCONT)
            _signal.sigtimedwait({_signal.SIGCHLD}, max(0, deadline - time.monotonic()))

    def kill(self, cgroup: str | None) -> None:
        """SIGKILL until nothing is left, slowing down for what cannot be killed yet."""
        pause = 0.005
        while self.reap():
            if cgroup and os.access(switch := f"{cgroup}/cgroup.kill", os.W_OK):
                with open(switch, "wb") as file:
                    file.write(b"1")
            ancestry.kill(ancestry.descendants(os.getpid()))
            if not _signal.sigtimedwait({_signal.SIGCHLD}, pause):
                pause = min(2 * pause, 5)


def main() -> None:
    control, launch, *proofs = map(int, sys.argv[2:])
    _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals())
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)  # if it were ignored, exit codes would be lost
    linux.prctl(linux.PR_SET_NAME, ancestry.KEEPER_NAME)
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    linux.prctl(linux.PR_SET_PDEATHSIG, _signal.SIGCONT)  # even a stopped keeper sees its owner die
    for descriptor in (control, launch, *proofs):
        os.set_inheritable(descriptor, False)
    try:
        with open(control, "rb", closefd=False) as orders:
            argv, cwd, env, merge_stderr, cgroup, kill_timeout = marshal.load(orders)
    except (EOFError, ConnectionError):
        pass  # the owner died or thought better of it
    else:
        keeper = Keeper(control, start_child(launch, argv, cwd, env, merge_stderr, cgroup))
        keeper.watch()
        keeper.ask_to_leave(kill_timeout)
        keeper.kill(cgroup)
    for proof in proofs:
        tell(proof, CLEAN)
    os._exit(0)  # the owner is waiting, and there is nothing to finalise
