"""The typed Python client of the control socket, for Trio and for blocking code.

    async with open_client() as client:
        status = await client.call(STATUS, OneTask("t1"))

Neither client starts the daemon (`autostart.ensure_daemon` does), reconnects or repeats a call.
"""

import math
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self

import msgspec
import trio
from msgspec import Struct

from ..contract.errors import Refusal as Refusal
from ..contract.operations import Operation, P, R
from ..contract.validation import explain
from ..nurseries import open_background
from ..paths import Locations
from ..wire.frames import FRAME_LIMIT, FrameError, FrameSplitter, decode_frame
from .connection import Connection
from .connection import NotListening as NotListening
from .connection import Unreachable as Unreachable


class _ErrorData(Struct):
    code: str = "INTERNAL_ERROR"


class _Error(Struct):
    message: str
    data: _ErrorData | None = None


class _Reply(Struct):
    id: int | None  # None: the whole connection is refused
    result: Any = None
    error: _Error | None = None


_replies = msgspec.json.Decoder(_Reply)


@dataclass
class _Call:
    reply: _Reply | None = None
    settled: trio.Event = field(default_factory=trio.Event)


class Client:
    """One connection, on which any number of tasks may call at once. `open_client` makes it."""

    def __init__(self, stream: trio.SocketStream, nursery: trio.Nursery) -> None:
        self._stream = stream
        # One task writes, so that a cancelled caller never leaves half a request behind.
        self._outbox, self._outgoing = trio.open_memory_channel[bytes](0)
        self._ids = count(1)
        self._calls: dict[int, _Call] = {}
        self._ending = "the client was closed"
        self._turned_away: _Reply | None = None
        nursery.start_soon(self._write)
        nursery.start_soon(self._read)

    async def call(self, operation: Operation[P, R], params: P) -> R:
        """Raises `Refusal` with the daemon's code, or `Unreachable` once the connection is lost.

        A call that is cancelled or lost may still take effect. Cancelling harms no other call.
        """
        id = next(self._ids)
        request = _encode(id, operation.method, params)
        call = self._calls[id] = _Call()
        try:
            with suppress(trio.BrokenResourceError):  # the connection has ended
                await self._outbox.send(request)
                await call.settled.wait()
        finally:
            del self._calls[id]
        if (reply := call.reply or self._turned_away) is None:
            raise Unreachable(self._ending)
        if error := reply.error:
            raise Refusal((error.data or _ErrorData()).code, error.message)
        return _typed(reply.result, operation)

    async def _write(self) -> None:
        # Replies that were sent before the daemon hung up still count: the reader decides.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for request in self._outgoing:
                await self._stream.send_all(request)

    async def _read(self) -> None:
        splitter = FrameSplitter(math.inf)  # a result can list 200,000 files
        try:
            with suppress(trio.BrokenResourceError):
                async for chunk in self._stream:
                    for frame in splitter.feed(chunk):
                        self._settle(decode_frame(frame, _replies))
            self._ending = "the daemon hung up without an answer; see `zsupervisor status`"
        except (FrameError, msgspec.ValidationError) as error:
            self._ending = f"the daemon's reply cannot be read: {error}"
        finally:
            self._outgoing.close()
            for call in self._calls.values():
                call.settled.set()

    def _settle(self, reply: _Reply) -> None:
        if reply.id is None:
            self._turned_away = reply
        elif call := self._calls.get(reply.id):  # else its caller was cancelled
            call.reply = reply
            call.settled.set()


@asynccontextmanager
async def open_client(socket_path: str | None = None) -> AsyncIterator[Client]:
    """Connects, by default to the socket that the command line would use.

    Raises `NotListening`, or another `Unreachable` if the socket is not this user's daemon.
    """

    def connect() -> socket.socket:
        with Connection(socket_path or Locations().socket) as connection:
            return socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)

    connected = await trio.to_thread.run_sync(connect, abandon_on_cancel=True)
    with trio.socket.from_stdlib_socket(connected) as sock:
        async with open_background() as nursery:
            yield Client(trio.SocketStream(sock), nursery)


class BlockingClient:
    """One connection, for one call at a time. It raises what `open_client` and `Client` do."""

    def __init__(self, socket_path: str | None = None) -> None:
        self._connection = Connection(socket_path or Locations().socket)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def call(self, operation: Operation[P, R], params: P) -> R:
        try:
            result = self._connection.call(operation.method, msgspec.to_builtins(params))
        except Refusal:
            raise
        except BaseException:
            self.close()  # or the next call would be given this one's reply
            raise
        return _typed(result, operation)


def _encode(id: int, method: str, params: Struct) -> bytes:
    try:
        line = msgspec.json.encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    except (TypeError, UnicodeEncodeError) as error:
        raise Refusal("TASK_INVALID", f"a value cannot be sent: {error}") from None
    if len(line) > FRAME_LIMIT:
        raise Refusal("TASK_INVALID", "the request is larger than 16 MiB; shorten it")
    return line + b"\n"


def _typed(result: object, operation: Operation[P, R]) -> R:
    try:
        return msgspec.convert(result, operation.result)
    except msgspec.ValidationError as error:
        raise Unreachable(
            f"the daemon's answer to {operation.method} does not fit this version"
            f" ({explain(error)}); `zsupervisor stop` it and start it again"
        ) from None
