"""The requests that wait for the host's decision."""

import trio

from ..wire.peer import LeaveUnanswered
from .common import remember
from .seam import Answer, Host, Request

# ZCode repeats a request every 10 s for as long as a person takes, and a reply to any one copy
# settles it. Holding them all would run into the peer's limit, whose error reply settles it too.
_COPIES_HELD = 8
_BYTES_HELD = 64 * 1024


class Decisions:
    """Puts requests to the host, and takes back those that the runtime no longer waits for."""

    def __init__(self, host: Host) -> None:
        self.closed = False
        self._host = host
        self._waiting: dict[trio.CancelScope, Request] = {}
        # Of each recent key: does it go unanswered from now on? By hash, as keys can be long.
        self._retired: dict[int, bool] = {}

    async def ask(self, request: Request) -> Answer:
        """Raises `LeaveUnanswered` if the request is withdrawn, or enough copies of it wait."""
        if self._retired.get(hash(request.key)):
            raise LeaveUnanswered
        remember(self._retired, hash(request.key), False)
        copies = [*self._waiting.values()].count(request)
        if not self.closed and copies < _COPIES_HELD and copies * len(request.params) < _BYTES_HELD:
            with trio.CancelScope() as scope:
                self._waiting[scope] = request
                try:
                    return await self._host.ask(request)
                finally:
                    del self._waiting[scope]
        raise LeaveUnanswered

    def withdraw(self, key: str | None = None) -> None:
        """Stops waiting for one decision, or for all."""
        if key is not None and hash(key) not in self._retired:  # it may still be being read
            remember(self._retired, hash(key), True)
        for scope, request in self._waiting.items():
            if key in (None, request.key):
                scope.cancel()

    def retire(self, key: str) -> None:
        """As `withdraw`, but a later copy does not get the earlier answer either."""
        remember(self._retired, hash(key), True)
        self.withdraw(key)

    def close(self) -> None:
        """Withdraws every request, those still to come included."""
        self.closed = True
        self.withdraw()
