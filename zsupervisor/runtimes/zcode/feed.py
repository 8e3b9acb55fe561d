"""A session's events, each once and in order, whether they come live or by replay."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio
from msgspec import Raw

from ...wire.parts import ITEM_LIMIT, decode
from ...wire.peer import MalformedReply, Peer, PeerLost, RpcError
from ..seam import Host
from .messages import Event, Replayed

SILENCE_S = 10
REPLAY_EVERY_S = 5
_REPLAY_TRIES = 3


class Feed:
    """An old build may leave out the session id or `seq`, which skips that one check."""

    def __init__(self, peer: Peer, host: Host, session_id: str, baseline: int) -> None:
        self.deliver: Callable[[Event], Awaitable[None]] | None = None
        self.seq = baseline
        self._peer = peer
        self._host = host
        self._session_id = session_id
        self._last_live = trio.current_time()
        self._tries_left = _REPLAY_TRIES

    async def on_live(self, params: Raw) -> None:
        if self._admit(event := await decode(params, Event)):
            self._last_live = trio.current_time()
            if self.deliver:
                await self.deliver(event)

    async def replay_in_silence(self) -> None:
        """Runs until it is cancelled, or until replay proves unavailable."""
        due = self._last_live = trio.current_time()
        while self._tries_left:
            heard = self._last_live
            await trio.sleep_until(max(due, heard + SILENCE_S))
            if heard == self._last_live:
                due = trio.current_time() + REPLAY_EVERY_S
                await self.replay()

    async def replay(self) -> None:
        """Fetches what the live stream may have missed. Each page has `REPLAY_EVERY_S` to come."""
        while self._tries_left:
            before = self.seq
            if await self._replay_page() < ITEM_LIMIT or self.seq == before:
                return

    async def _replay_page(self) -> int:
        """How many events it had. Live ones wait meanwhile, or they would overtake the rest."""
        params = {"sessionId": self._session_id, "afterSeq": self.seq}
        try:
            with trio.fail_after(REPLAY_EVERY_S) as patience:
                async with self._peer.calling("session/events", params, Replayed) as page:
                    patience.deadline = math.inf
                    self._tries_left = self._tries_left and _REPLAY_TRIES
                    for raw in page.events:
                        await self._on_replayed(raw)
        except (RpcError, MalformedReply, trio.TooSlowError) as error:
            self._host.note(f"session/events: {str(error) or 'no reply'}")
            self._count_failure(final=isinstance(error, RpcError) and error.code == -32601)
            return 0
        except PeerLost:  # the worker sees that for itself
            return 0
        return len(page.events)

    async def _on_replayed(self, raw: Raw) -> None:
        await trio.lowlevel.checkpoint()
        with suppress(msgspec.DecodeError, RecursionError):
            if self._admit(event := await decode(raw, Event)) and self.deliver:
                await self.deliver(event)

    def _admit(self, event: Event) -> bool:
        if event.session_id not in (self._session_id, None):
            return False
        if event.seq is not None:
            if event.seq <= self.seq:
                return False
            self.seq = event.seq
        return True

    def _count_failure(self, *, final: bool) -> None:
        if self._tries_left:
            self._tries_left = 0 if final else self._tries_left - 1
            if not self._tries_left:
                summary = "ZCode does not replay events; only live ones are followed"
                self._host.emit("session_event_replay_unavailable", summary)
