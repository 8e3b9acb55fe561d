"""`zsupervisor serve` on a clock that runs at real speed, and that a test can move forward.

The argument is a socket: each line on it is a number of seconds to jump. When it closes, the
daemon is told to stop, so that none outlives its test run.
"""

import os
import signal
import socket
import sys

import trio
import trio.testing

from zsupervisor.daemon.serve import run_daemon
from zsupervisor.nurseries import open_background
from zsupervisor.paths import Locations, SetupError

clock = trio.testing.MockClock(rate=1)


async def obey(remote):
    async for order in remote:
        clock.jump(float(order))
        await remote.send_all(b"\n")
    os.kill(os.getpid(), signal.SIGTERM)


async def main():
    remote = socket.socket(fileno=int(sys.argv[1]))
    remote.set_inheritable(False)
    async with open_background() as nursery:
        nursery.start_soon(obey, trio.SocketStream(trio.socket.from_stdlib_socket(remote)))
        await run_daemon(Locations())


try:
    trio.run(main, clock=clock)
except SetupError as error:
    print(f"zsupervisor: {error}", file=sys.stderr)
    sys.exit(64)
