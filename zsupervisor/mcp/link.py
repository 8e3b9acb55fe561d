"""The way to the daemon."""

import logging

import trio

from ..contract.errors import Refusal
from ..contract.operations import CONTINUE, SUBMIT, Operation, P, R
from ..control.autostart import ensure_daemon
from ..control.client import NotListening, Unreachable, open_client
from ..paths import Locations, SetupError

UNREACHABLE = "DAEMON_UNREACHABLE"

logger = logging.getLogger(__name__)


class Link:
    """Each call has a connection of its own.

    So a restarted daemon is simply found by the next call, no call ever needs repeating, and a
    cancelled wait ends in the daemon too.
    """

    def __init__(self, locations: Locations) -> None:
        self._locations = locations
        self._has_started = False

    async def start_early(self) -> None:
        try:
            await self._start()
        except Refusal as refusal:
            logger.warning("zsupervisor: %s", refusal.message)  # the next call tries again

    async def call(self, operation: Operation[P, R], params: P) -> R:
        """Raises `Refusal`. Once a daemon has run, only new work undoes the user's `stop`."""
        if not self._has_started or operation in (SUBMIT, CONTINUE):
            await self._start()
        try:
            async with open_client(self._locations.socket) as client:
                return await client.call(operation, params)
        except NotListening as error:
            advice = "So do zcode_task and zcode_continue. Tasks and results are kept."
            raise Refusal(UNREACHABLE, f"{error}. {advice}") from None
        except Unreachable as error:
            advice = (
                "The call may have taken effect: check before you repeat it."
                if operation.mutates
                else "The call is safe to repeat."
            )
            raise Refusal(UNREACHABLE, f"{error}. {advice}") from None

    async def _start(self) -> None:
        try:
            await trio.to_thread.run_sync(ensure_daemon, self._locations, abandon_on_cancel=True)
        except (SetupError, Unreachable) as error:
            raise Refusal(UNREACHABLE, f"the daemon cannot be started: {error}") from None
        self._has_started = True
