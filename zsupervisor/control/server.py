"""The control socket: JSON-RPC 2.0, one object a line, a task for each connection and request."""

import logging
import os
import socket
import sqlite3
import struct
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec
import trio
from msgspec import UNSET, Raw, Struct, UnsetType
from trio_jsonrpc import (
    Dispatch,
    JsonRpcApplicationError,
    JsonRpcError,
    JsonRpcException,
    JsonRpcInvalidParamsError,
    JsonRpcInvalidRequestError,
    JsonRpcParseError,
)

from ..contract.errors import CodedError, Refusal
from ..contract.operations import Operation, P, R
from ..contract.text import headline
from ..contract.validation import explain
from ..wire.frames import FrameError, FrameSplitter, decode_frame

RequestId = int | float | str | None

MUTATION_LIMIT = 1_024
CONNECTION_REQUEST_LIMIT = 2 * MUTATION_LIMIT

logger = logging.getLogger(__name__)


class _Request(Struct, gc=False):
    jsonrpc: Literal["2.0"]
    method: str
    id: RequestId | UnsetType = UNSET
    params: Raw = Raw(b"{}")


class _OnlyId(Struct):
    id: RequestId = None


_requests = msgspec.json.Decoder(_Request)
_ids = msgspec.json.Decoder(_OnlyId)


class ControlServer:
    """`is_worker` says whether a pid is in a worker's tree: such a peer may only read."""

    def __init__(self, is_worker: Callable[[int], bool]) -> None:
        self._is_worker = is_worker
        self._dispatch = Dispatch()  # type: ignore[no-untyped-call]
        self._mutations = 0
        self._connections: set[_Connection] = set()

    def offer(self, operation: Operation[P, R], perform: Callable[[P], Awaitable[R]]) -> None:
        """`perform` refuses by raising a `CodedError`. Any other error fails only that request."""
        decoder = msgspec.json.Decoder(operation.params)

        async def handler(raw: Raw, connection: _Connection) -> R:
            try:
                params = decoder.decode(raw)
            except (msgspec.DecodeError, RecursionError) as error:
                raise Refusal("TASK_INVALID", headline(explain(error), 400)) from None
            if operation.mutates:
                return await self._mutate(perform, params, connection)
            with connection.while_listening():
                return await perform(params)
            raise trio.BrokenResourceError

        handler.__name__ = operation.method
        self._dispatch.handler(handler)  # type: ignore[no-untyped-call]

    async def serve(
        self,
        listener: socket.socket,
        *,
        task_status: trio.TaskStatus[object] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Serves until cancelled. The caller keeps `listener`, and closes it."""
        accepting = trio.SocketListener(trio.socket.from_stdlib_socket(listener.dup()))
        await trio.serve_listeners(self._converse, [accepting], task_status=task_status)

    async def finish_replies(self) -> None:
        """Returns once the requests that are open now have been answered."""
        for connection in list(self._connections):
            for answered in list(connection.open_requests):
                await answered.wait()

    async def _mutate(
        self, perform: Callable[[P], Awaitable[R]], params: P, connection: "_Connection"
    ) -> R:
        if connection.from_worker:
            raise Refusal("FORBIDDEN", "a process inside a worker may read, but change nothing")
        if self._mutations >= MUTATION_LIMIT:
            raise Refusal("BRIDGE_BUSY", "too many calls are waiting; retry with the same id")
        self._mutations += 1
        try:
            return await perform(params)
        finally:
            self._mutations -= 1

    async def _converse(self, stream: trio.SocketStream) -> None:
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        if uid != os.geteuid():
            return
        connection = _Connection(stream, self._dispatch, from_worker=self._is_worker(pid))
        self._connections.add(connection)
        try:
            await connection.run()
        finally:
            self._connections.remove(connection)


class _Connection:
    def __init__(self, stream: trio.SocketStream, dispatch: Dispatch, *, from_worker: bool) -> None:
        self.from_worker = from_worker
        self.open_requests: set[trio.Event] = set()
        self._stream = stream
        self._dispatch = dispatch
        self._sending = trio.StrictFIFOLock()
        self._room = trio.Semaphore(CONNECTION_REQUEST_LIMIT)
        self._queries: set[trio.CancelScope] = set()
        self._hung_up = False

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            try:
                await self._read(nursery)
                # A client that only closed its own half, as socat does, still wants its answers.
                await self._stream.socket.send(b"")
            except (trio.BrokenResourceError, OSError):
                self._hang_up()
            except FrameError as error:
                await self._refuse(None, JsonRpcInvalidRequestError(str(error)))
                self._hang_up()

    @contextmanager
    def while_listening(self) -> Iterator[None]:
        """Abandons a query, such as a long wait, once nobody is there to read its answer."""
        with trio.CancelScope() as scope:
            if self._hung_up:
                scope.cancel()
            self._queries.add(scope)
            try:
                yield
            finally:
                self._queries.remove(scope)

    def _hang_up(self) -> None:
        self._hung_up = True
        for scope in self._queries:
            scope.cancel()

    async def _read(self, nursery: trio.Nursery) -> None:
        splitter = FrameSplitter()
        while True:
            chunk = await self._stream.receive_some()
            # At the end, a last request counts even without its newline.
            for index, frame in enumerate(splitter.feed(chunk or b"\n")):
                await self._make_room(yield_first=index > 0)
                nursery.start_soon(self._answer, frame)
            if not chunk:
                return

    async def _make_room(self, *, yield_first: bool) -> None:
        """A client that does not read its answers gets no more work done for it."""
        if yield_first or not self._room.value:
            await self._room.acquire()
        else:
            self._room.acquire_nowait()
        if self._sending.locked():
            async with self._sending:
                pass

    async def _answer(self, frame: bytes | bytearray) -> None:
        self.open_requests.add(answered := trio.Event())
        try:
            try:
                request = decode_frame(frame, _requests)
            except FrameError:
                return await self._refuse(None, JsonRpcParseError())
            except msgspec.ValidationError as error:
                problem = headline(explain(error), 400)
                return await self._refuse(_id_of(frame), JsonRpcInvalidRequestError(problem))
            try:
                result = await self._dispatch.get_handler(request.method)(request.params, self)
            except trio.BrokenResourceError:
                return None
            except Exception as error:
                return await self._refuse(request.id, _as_rpc_error(request.method, error))
            await self._send(request.id, "result", result)
        finally:
            self._room.release()
            self.open_requests.remove(answered)
            answered.set()

    async def _refuse(self, id: RequestId | UnsetType, error: JsonRpcException) -> None:
        await self._send(id, "error", error.get_error().to_json_dict())

    async def _send(self, id: RequestId | UnsetType, key: str, value: object) -> None:
        if id is UNSET or self._hung_up:  # a notification gets no answer
            return
        line = msgspec.json.encode({"jsonrpc": "2.0", "id": id, key: value}) + b"\n"
        try:
            async with self._sending:
                await self._stream.send_all(line)
        except trio.BrokenResourceError:
            self._hang_up()


def _id_of(frame: bytes | bytearray) -> RequestId:
    try:
        return decode_frame(frame, _ids).id
    except (FrameError, msgspec.ValidationError):
        return None


def _as_rpc_error(method: str, error: Exception) -> JsonRpcException:
    if isinstance(error, JsonRpcException):
        return error
    if isinstance(error, sqlite3.Error):
        error = Refusal("STORAGE_FAILED", f"cannot read the database: {error}")
    if not isinstance(error, CodedError):
        logger.error("%s failed", method, exc_info=error)
        # Built by hand, because the library's own class for it has the wrong number.
        message = "an internal error occurred; the daemon's log has the details"
        return JsonRpcException(JsonRpcError(-32603, message, {"code": "INTERNAL_ERROR"}))
    if error.code == "TASK_INVALID":
        return JsonRpcInvalidParamsError(error.message, {"code": error.code})
    return JsonRpcApplicationError(error.message, data={"code": error.code.upper()})
