"""One end of a two-way RPC conversation with a child: JSON-RPC without the `jsonrpc` key."""

import json
import logging
import math
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol, TypeVar

import msgspec
import trio
from msgspec import Raw, Struct

from .frames import FrameError, FrameSplitter, decode_frame, decode_large_frame
from .pace import SMALL, give_way, let_queue_pass
from .parts import Name, decode

T = TypeVar("T")
RequestId = int | str

OPEN_REQUEST_LIMIT = 1024
OPEN_REQUEST_BYTES = 16 * 1024 * 1024
UNSENT_BYTES = 16 * 1024 * 1024  # of `Raw` results, the only ones that can be large

_FRAMES_A_TURN = 128  # of the event loop: a few milliseconds' work at most

logger = logging.getLogger(__name__)


class RpcError(Exception):
    """An error reply: raised by `Peer.call`, and by a handler to send one."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


class MalformedReply(Exception):
    """A result of another shape than the caller asked for."""


class PeerLost(Exception):
    """The conversation is over. `Peer.failure` holds the first cause."""


class LeaveUnanswered(Exception):
    """Raised by a handler to send no reply at all."""


class Handler(Protocol):
    async def on_notification(self, method: str, params: Raw) -> None:
        """Called in wire order, and holds up later frames: it may await only their decoding.

        Params of the wrong shape may simply raise, which drops them.
        """

    async def on_request(self, id: RequestId, method: str, params: Raw) -> object:
        """Runs in a task of its own, and returns plain JSON data, or a `Raw` line of ASCII."""

    def on_stray_line(self, line: bytes | bytearray, error: FrameError) -> None:
        """Raises `error` to end the conversation, or returns to skip the line."""


class _Error(Struct):
    code: int
    message: str = ""


class _Envelope(Struct, gc=False):
    id: int | Name | None = None
    method: Name | None = None
    params: Raw = Raw(b"{}")
    result: Raw = Raw(b"null")
    error: _Error | None = None


_envelopes = msgspec.json.Decoder(_Envelope)


@dataclass
class _Call:
    reply: _Envelope | None = None
    settled: trio.Event = field(default_factory=trio.Event)
    collected: trio.Event = field(default_factory=trio.Event)


class Peer:
    """Whoever owns the streams runs `run`, and closes them afterwards.

    The first failure is latched: it fails every pending call and refuses all later ones.
    """

    def __init__(self, send: trio.abc.SendStream, receive: trio.abc.ReceiveStream) -> None:
        self.failure: FrameError | PeerLost | None = None
        self.has_replied = False
        self._failed = trio.Event()
        self._send = send
        self._receive = receive
        # One task writes, so that a cancelled caller never leaves half a frame behind.
        self._outbox, self._outgoing = trio.open_memory_channel[bytes](0)
        self._ids = count(1)
        self._calls: dict[RequestId, _Call] = {}
        self._open_requests = 0
        self._open_bytes = 0
        self._unsent_bytes = 0
        self._silence_limit = math.inf
        self._receiving = trio.CancelScope()

    async def run(self, handler: Handler) -> None:
        """Returns once the conversation has failed or ended."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                nursery.start_soon(self._read, handler, nursery)
                await self._failed.wait()
                nursery.cancel_scope.cancel()
        finally:
            self.fail(PeerLost("the connection was closed"))

    async def call(self, method: str, params: object, result: type[T]) -> T:
        """Raises `RpcError`, `MalformedReply` or `PeerLost`.

        No later frame is handled until the caller next awaits, so it can act on the reply
        before the notifications that follow it.
        """
        async with self.calling(method, params, result) as reply:
            return reply

    @asynccontextmanager
    async def calling(self, method: str, params: object, result: type[T]) -> AsyncIterator[T]:
        """As `call`, but the frames that follow the reply wait until the block has ended."""
        id = next(self._ids)
        call = self._calls[id] = _Call()
        try:
            await self._post({"id": id, "method": method, "params": params})
            await call.settled.wait()
            if call.reply is None:
                raise self._lost()
            self.has_replied = True
            yield await _result_of(method, call.reply, result)
        finally:
            del self._calls[id]
            call.collected.set()

    async def notify(self, method: str, params: object) -> None:
        await self._post({"method": method, "params": params})

    def fail(self, cause: FrameError | PeerLost) -> None:
        if self.failure is None:
            self.failure = cause
            self._failed.set()
            self._outgoing.close()
            for call in self._calls.values():
                call.settled.set()

    async def wait_failed(self) -> None:
        await self._failed.wait()

    def limit_silence(self, seconds: float) -> None:
        """Ends the conversation once a read waits that long. Handling frames is no silence."""
        self._silence_limit = self._receiving.relative_deadline = seconds

    def _lost(self) -> PeerLost:
        return PeerLost(str(self.failure))

    async def _post(self, message: dict[str, object]) -> None:
        # ASCII, because ZCode decodes its input chunk by chunk.
        if isinstance(result := message.get("result"), Raw):
            await give_way(len(result))
            start = f'{{"id":{json.dumps(message["id"])},"result":'.encode()
            frame = b"".join([start, memoryview(result), b"}\n"])  # `%` would copy it twice
        else:
            frame = json.dumps(message, separators=(",", ":")).encode() + b"\n"
        try:
            await self._outbox.send(frame)
        except trio.BrokenResourceError:
            raise self._lost() from None

    async def _write(self) -> None:
        # What the child writes after it stopped reading still counts: the reader decides.
        with suppress(trio.ClosedResourceError):
            async for frame in self._outgoing:
                with suppress(trio.BrokenResourceError):
                    await self._send.send_all(frame)

    async def _read(self, handler: Handler, nursery: trio.Nursery) -> None:
        splitter = FrameSplitter()
        try:
            while chunk := await self._receive_some():
                await self._handle(splitter.feed(chunk), handler, nursery)
        except FrameError as error:
            self.fail(FrameError(error.code, error.size))  # without the frame in its traceback
        else:
            self.fail(PeerLost("the child closed its output"))

    async def _receive_some(self) -> bytes | bytearray:
        self._receiving = trio.move_on_after(self._silence_limit)
        with self._receiving:
            return await self._receive.receive_some()
        return b""

    async def _handle(
        self, frames: Iterable[bytes | bytearray], handler: Handler, nursery: trio.Nursery
    ) -> None:
        """Apart from `_read`, so that no frame is kept while the next one arrives."""
        for number, frame in enumerate(frames, 1):
            if number % _FRAMES_A_TURN == 0:
                await trio.lowlevel.checkpoint()
            size = len(frame)
            try:
                if size <= SMALL:
                    message = decode_frame(frame, _envelopes)
                else:
                    message = await decode_large_frame(frame, _Envelope)
            except (FrameError, msgspec.ValidationError):
                handler.on_stray_line(frame, FrameError("invalid_frame", size))
                continue
            if message.method is None:
                await self._settle(message)
            elif message.id is None:
                try:
                    await handler.on_notification(message.method, message.params)
                except (msgspec.DecodeError, RecursionError):
                    logger.debug("dropped a notification of an unknown shape")
            elif self._admit(size):
                request = message.id, message.method, message.params
                nursery.start_soon(self._serve, handler, *request, size)
                await let_queue_pass()
            else:
                # Written by the reader, so a child that floods without reading stalls only itself.
                await self._reply(message.id, RpcError(-32000, "Too many open requests"))

    async def _settle(self, reply: _Envelope) -> None:
        call = None if reply.id is None else self._calls.get(reply.id)
        if call is not None:  # else late, doubled or unasked
            call.reply = reply
            call.settled.set()
            await call.collected.wait()

    def _admit(self, size: int) -> bool:
        """`size` is that of the request's whole frame, which its params keep alive."""
        too_large = self._open_bytes + size > OPEN_REQUEST_BYTES
        if too_large or self._open_requests >= OPEN_REQUEST_LIMIT:
            return False
        self._open_requests += 1
        self._open_bytes += size
        return True

    async def _serve(
        self, handler: Handler, id: RequestId, method: str, params: Raw, size: int
    ) -> None:
        try:
            try:
                outcome = self._if_room(await handler.on_request(id, method, params))
            except RpcError as error:
                # A copy: its traceback would keep the frame alive until the next collection.
                outcome = RpcError(error.code, error.message)
            except (msgspec.DecodeError, RecursionError):
                outcome = RpcError(-32602, "Invalid params")
            await self._reply(id, outcome)
        except LeaveUnanswered:
            pass
        finally:
            self._open_requests -= 1
            self._open_bytes -= size

    def _if_room(self, outcome: object) -> object:
        if self._unsent_bytes + _raw_size(outcome) > UNSENT_BYTES:
            return RpcError(-32000, "The result was dropped, as too many others are unread")
        return outcome

    async def _reply(self, id: RequestId, outcome: object) -> None:
        message: dict[str, object] = {"id": id, "result": outcome}
        if isinstance(outcome, RpcError):
            message = {"id": id, "error": {"code": outcome.code, "message": outcome.message}}
        self._unsent_bytes += _raw_size(outcome)
        try:
            await self._post(message)
        except PeerLost:
            logger.debug("a reply came too late for its child")
        finally:
            self._unsent_bytes -= _raw_size(outcome)


def _raw_size(outcome: object) -> int:
    return len(outcome) if isinstance(outcome, Raw) else 0


async def _result_of(method: str, reply: _Envelope, shape: type[T]) -> T:
    if error := reply.error:
        raise RpcError(error.code, error.message)
    try:
        return await decode(reply.result, shape)
    except (msgspec.DecodeError, RecursionError) as problem:
        raise MalformedReply(f"{method}: {problem}") from None
