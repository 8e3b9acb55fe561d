"""What is asked of a verified session: prompts strictly in order, and the commands."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from ..runtimes.zcode.dialogue import Busy, Dialogue
from ..wire.peer import MalformedReply, PeerLost, RpcError
from .pane import UNKNOWN, Pane
from .screen import Screen

QUEUE_LIMIT = 1000
_PREVIEW = 60
_OTHER_STOP_S = 0.5  # for the second way of stopping to get on the wire


class Exchange:
    """Every prompt goes through one queue with one sender, so none can overtake another."""

    def __init__(self, dialogue: Dialogue, pane: Pane, screen: Screen, reply_s: float) -> None:
        self.waiting: deque[str] = deque()
        self.total = 0
        self._dialogue = dialogue
        self._pane = pane
        self._screen = screen
        self._reply_s = reply_s
        self._sending = False
        self._held = False
        self._changed = trio.Event()

    async def queue(self, text: str) -> None:
        await self._wait_until(lambda: len(self.waiting) < QUEUE_LIMIT)
        self.waiting.append(text)
        self.total += 1
        self._wake()

    def preview(self, text: str) -> str:
        return self._screen.scrub(text)[:_PREVIEW]

    @property
    def is_empty(self) -> bool:
        return not (self.waiting or self._sending)

    async def emptied(self) -> None:
        await self._wait_until(lambda: self.is_empty)

    async def caught_up(self) -> None:
        """Returns once each prompt has been sent, or waits for nothing but a running turn."""
        await self._wait_until(lambda: self.is_empty or self._held)

    async def send_forever(self) -> None:
        while True:
            await self._wait_until(lambda: self.waiting)
            if self._dialogue.peer.failure:
                return
            text = self.waiting.popleft()
            try:
                await self._send(text)
            except Busy:
                self.waiting.appendleft(text)
                if not self._held:
                    self._screen.tell("[driver] held (turn running): {}", self.preview(text))
                self._held = True
                self._wake()
                await self._dialogue.wait_for_turn()
            else:
                self._held = False
                self._wake()

    async def read(self) -> None:
        with self._reported("read"):
            status, model = await self._dialogue.read()
            self._pane.read_back(model)
            line = "[driver] read ✓ status={} model={}"
            self._screen.tell(line, status or UNKNOWN, model or UNKNOWN)

    async def stop(self) -> None:
        """The first way of stopping that ZCode takes settles it: the other may never answer."""
        taken = False

        def announce() -> None:
            nonlocal taken
            if not taken:
                taken = True
                self._screen.tell("[driver] stop ✓")
                patience.deadline = trio.current_time() + _OTHER_STOP_S

        with self._reported("stop"), trio.CancelScope() as patience:
            if (error := await self._dialogue.stop(announce)) and not taken:
                raise error

    async def compact(self) -> None:
        with self._reported("compact"):
            await self._dialogue.compact()
            self._screen.tell("[driver] compact ✓")

    async def _send(self, text: str) -> None:
        """A prompt with no verdict is never sent again: it may have started a turn."""
        self._sending = True
        try:
            with self._reported("send"):
                accepted = await self._dialogue.send(text)
                self._screen.tell("[driver] send ✓ accepted={}", accepted)
        finally:
            self._sending = False

    @contextmanager
    def _reported(self, step: str) -> Iterator[None]:
        try:
            with trio.fail_after(self._reply_s):
                yield
        except RpcError as error:
            self._pane.refused(step, error)
        except MalformedReply as error:
            self._pane.failed(step, "malformed", str(error))
        except trio.TooSlowError:
            self._pane.failed(step, "timeout", f"no reply within {self._reply_s:g} s")
        except (PeerLost, trio.Cancelled) as error:
            self._pane.failed(step, "unconfirmed", "the session ended before the reply")
            if not isinstance(error, PeerLost):
                raise

    async def _wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
