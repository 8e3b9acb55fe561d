"""The daemon's side of systemd's protocols: sd_notify(3), sd_listen_fds(3) and the watchdog."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import NoReturn

import trio

from ..contract.errors import Refusal
from ..contract.operations import OPERATIONS
from ..control.server import ControlServer
from ..paths import SetupError
from ..terminal import printable

_FIRST_PASSED_DESCRIPTOR = 3
_EXPLAINING_S = 1
_EXIT_S = 10  # from the end of teardown to the end of the process


class ServiceManager:
    """Takes systemd's variables out of the environment. Without them, it does nothing."""

    def __init__(self) -> None:
        names = "NOTIFY_SOCKET LISTEN_PID LISTEN_FDS LISTEN_FDNAMES WATCHDOG_PID WATCHDOG_USEC"
        ours = "ZSUPERVISOR_DELEGATED"  # set by our unit, which has Delegate=yes
        given = {name: os.environ.pop(name, "") for name in (*names.split(), ours)}
        pid = str(os.getpid())
        address = given["NOTIFY_SOCKET"]
        self.delegates_cgroup = given[ours] == "1"
        self.listener = _adopt(given["LISTEN_FDS"]) if given["LISTEN_PID"] == pid else None
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._watchdog_us = given["WATCHDOG_USEC"] if given["WATCHDOG_PID"] in ("", pid) else ""

    def passed_socket(self) -> socket.socket | None:
        """A copy of `listener`, for the caller to close."""
        return self.listener and self.listener.dup()

    def notify(self, *assignments: str) -> bool:
        """Never blocks. Says whether anyone heard."""
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with suppress(OSError), socket.socket(socket.AF_UNIX, kind) as sender:
                return bool(sender.sendto("\n".join(assignments).encode(), self._address))
        return False

    def announce_stop(self, teardown_s: float) -> None:
        """A profile's timeouts may need longer than the unit's TimeoutStopSec allows."""
        self.notify("STOPPING=1", f"EXTEND_TIMEOUT_USEC={int((teardown_s + _EXIT_S) * 1e6)}")

    async def feed_watchdog(self) -> None:
        """From the event loop, so that a loop that is stuck starves it."""
        while self._watchdog_us.isdigit():
            self.notify("WATCHDOG=1")
            await trio.sleep(int(self._watchdog_us) / 2e6)


@asynccontextmanager
async def open_service_manager() -> AsyncIterator[ServiceManager]:
    """A `SetupError` from the block is told to systemd and to the waiting clients on its way."""
    manager = ServiceManager()
    with manager.listener or nullcontext():
        try:
            yield manager
        except SetupError as error:
            manager.notify(f"STATUS={printable(str(error))}")
            if manager.listener:
                await _turn_away(manager.listener, f"the daemon cannot start: {error}")
            raise


def _adopt(descriptors: str) -> socket.socket:
    if descriptors != "1":
        raise SetupError("the socket unit must pass one socket; run `zsupervisor service install`")
    listener = socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
    listener.set_inheritable(False)
    return listener


async def _turn_away(listener: socket.socket, reason: str) -> None:
    """A client left in the socket's queue would have systemd start us again, and again."""

    async def refuse(_: object) -> NoReturn:
        raise Refusal("CONFIG_INVALID", reason)

    server = ControlServer(is_worker=lambda _: False)
    for operation in OPERATIONS:
        server.offer(operation, refuse)
    with trio.move_on_after(_EXPLAINING_S):
        await server.serve(listener)
