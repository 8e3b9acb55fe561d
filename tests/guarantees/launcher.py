"""Forks daemons on request, so that a test can afford hundreds, and sets traps in them.

Each line on stdin orders one daemon. Its pid, and later its exit code, go to stdout. The launcher
is a subreaper: whatever a dead daemon leaves behind becomes its child, where a test can see it.
"""

import inspect
import json
import os
import pkgutil
import random
import signal
import sqlite3
import sys
import time
import traceback
from contextlib import contextmanager

import trio

from zsupervisor.daemon.serve import run_daemon
from zsupervisor.nurseries import open_background
from zsupervisor.paths import Locations
from zsupervisor.process import linux
from zsupervisor.store.store import Store


def set_trap(function, text, moment):
    """Springs once, at the first call of `function` that has `text` among its arguments.

    `moment` is "before" or "after" for a SIGKILL, "bug" for an exception instead of the call, or
    "late" for a return that is held up.
    """
    owner_name, _, name = function.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    original = getattr(owner, name)

    @contextmanager
    def trapped(arguments):
        if text not in repr(arguments):
            yield
            return
        setattr(owner, name, original)
        if moment == "bug":
            raise RuntimeError("a planted bug")
        if moment != "before":
            yield
        if owner is Store and moment != "after":
            time.sleep(0.2)  # on the writer's thread: whatever does not wait for it gets ahead
        if moment != "late":
            os.kill(os.getpid(), signal.SIGKILL)

    def plain(*arguments, **options):
        with trapped(arguments):
            return original(*arguments, **options)

    async def awaited(*arguments, **options):
        with trapped(arguments):
            return await original(*arguments, **options)

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else plain)


def fail_writes(text):
    """Every transaction with `text` in it fails, and slowly."""
    transact = Store._transact

    def failing(store, changes):
        if text not in repr(changes):
            return transact(store, changes)
        print("the disk is failing", file=sys.stderr, flush=True)
        time.sleep(0.3)
        return sqlite3.OperationalError("disk I/O error")

    Store._transact = failing


def slow_the_disk(seconds):
    """Widens the moments in which a write is under way, for random kills to land in."""
    apply = Store._apply

    def slowly(store, batch):
        time.sleep(random.uniform(0, seconds))
        apply(store, batch)
        time.sleep(random.uniform(0, seconds))

    Store._apply = slowly


async def serve():
    async def stop_with_the_test_run():
        await trio.lowlevel.wait_readable(0)
        os.kill(os.getpid(), signal.SIGTERM)

    async with open_background() as nursery:
        nursery.start_soon(stop_with_the_test_run)
        await run_daemon(Locations())


def become_daemon(environment, log, trap, disk_seconds):
    try:
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
        os.dup2(2, 1)
        os.environ.clear()
        os.environ.update(environment)
        if isinstance(trap, str):
            fail_writes(trap)
        elif trap:
            set_trap(*trap)
        if disk_seconds:
            slow_the_disk(disk_seconds)
        trio.run(serve)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def main():
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    for order in sys.stdin:
        if (daemon := os.fork()) == 0:
            become_daemon(**json.loads(order))
        print(daemon, flush=True)
        while (ended := os.wait())[0] != daemon:
            pass
        print(os.waitstatus_to_exitcode(ended[1]), flush=True)


if __name__ == "__main__":
    main()
