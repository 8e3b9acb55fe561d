"""The daemon's side of systemd's protocols: sd_notify(3), sd_listen_fds(3) and the watchdog."""

import os
import socket
from contextlib import suppress

import trio

from ..paths import SetupError

_FIRST_PASSED_DESCRIPTOR = 3


class ServiceManager:
    """Takes systemd's variables out of the environment. Without them, it does nothing."""

    def __init__(self) -> None:
        names = "NOTIFY_SOCKET LISTEN_PID LISTEN_FDS LISTEN_FDNAMES WATCHDOG_PID WATCHDOG_USEC"
        ours = "ZSUPERVISOR_DELEGATED"  # set by our unit, which has Delegate=yes
        given = {name: os.environ.pop(name, "") for name in (*names.split(), ours)}
        pid = str(os.getpid())
        address = given["NOTIFY_SOCKET"]
        self.delegates_cgroup = given[ours] == "1"
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._passed = given["LISTEN_FDS"] if given["LISTEN_PID"] == pid else ""
        self._watchdog_us = given["WATCHDOG_USEC"] if given["WATCHDOG_PID"] in ("", pid) else ""

    def passed_socket(self) -> socket.socket | None:
        if not self._passed:
            return None
        if self._passed != "1":
            raise SetupError(
                "the socket unit must pass one socket; run `zsupervisor service install`"
            )
        listener = socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
        listener.set_inheritable(False)
        return listener

    def notify(self, *assignments: str) -> bool:
        """Never blocks. Says whether anyone heard."""
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with suppress(OSError), socket.socket(socket.AF_UNIX, kind) as sender:
                return bool(sender.sendto("\n".join(assignments).encode(), self._address))
        return False

    async def feed_watchdog(self) -> None:
        """From the event loop, so that a loop that is stuck starves it."""
        while self._watchdog_us.isdigit():
            self.notify("WATCHDOG=1")
            await trio.sleep(int(self._watchdog_us) / 2e6)
