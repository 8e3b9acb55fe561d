"""One client of the control socket: its requests, their answers, and the limits on both."""

import logging
import sqlite3
from collections.abc import Container, Iterator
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
from ..contract.text import clip, headline
from ..contract.validation import explain
from ..wire.frames import FrameError, FrameSplitter, decode_frame

RequestId = int | float | str | None

# A connection that holds this much has further requests, or further large answers, refused.
_OPEN_REQUESTS = 2_048
_OPEN_BYTES = 4 * 1024 * 1024
_UNSENT_BYTES = 32 * 1024 * 1024
_SMALL_ANSWER = 4_096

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
_any_json = msgspec.json.Decoder(Raw)


class Conversation:
    """Nothing that a client sends, or fails to read, raises out of `run`."""

    def __init__(
        self,
        stream: trio.SocketStream,
        dispatch: Dispatch,
        instant: Container[str],
        *,
        from_worker: bool,
    ) -> None:
        self.from_worker = from_worker
        self.open_requests: set[trio.Event] = set()
        self._stream = stream
        self._dispatch = dispatch
        self._instant = instant
        self._sending = trio.StrictFIFOLock()
        self._open_bytes = 0
        self._unsent_bytes = 0
        self._queries: set[trio.CancelScope] = set()
        self._hung_up = False

    async def run(self) -> None:
        """Returns once the client has no more to say, and its requests have ended."""
        async with trio.open_nursery() as nursery:
            try:
                await self._read(nursery)
            except trio.BrokenResourceError:
                self.hang_up()
            except FrameError as error:
                await self._send(error_line(None, JsonRpcInvalidRequestError(str(error))))
                self.hang_up()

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

    def hang_up(self) -> None:
        self._hung_up = True
        for scope in self._queries:
            scope.cancel()

    async def _read(self, nursery: trio.Nursery) -> None:
        splitter = FrameSplitter()
        while True:
            chunk = await self._stream.receive_some()
            # At the end, a last request counts even without its newline.
            for index, frame in enumerate(splitter.feed(chunk or b"\n")):
                if index:
                    await trio.lowlevel.checkpoint()
                if self._sending.locked():  # who reads no answers gets no more work done
                    async with self._sending:
                        pass
                request = _parse(frame)
                if isinstance(request, bytes):
                    await self._send(request)
                elif request.method in self._instant and not nursery.child_tasks:
                    await self._serve(request, len(frame))  # saves a turn of the loop
                else:
                    nursery.start_soon(self._serve, request, len(frame))
            if not chunk:
                return

    async def _serve(self, request: _Request, size: int) -> None:
        has_room = len(self.open_requests) < _OPEN_REQUESTS and self._open_bytes < _OPEN_BYTES
        self.open_requests.add(answered := trio.Event())
        self._open_bytes += size
        try:
            await self._send(await self._answer(request, has_room))
        finally:
            self._open_bytes -= size
            self.open_requests.remove(answered)
            answered.set()

    async def _answer(self, request: _Request, has_room: bool) -> bytes:
        method = clip(request.method, 100)  # an unknown one is quoted back
        try:
            if not has_room:
                raise busy("too many requests are open on this connection")
            result = await self._dispatch.get_handler(method)(request.params, self)
            line = _line(request.id, "result", result)
            if len(line) > _SMALL_ANSWER and self._unsent_bytes > _UNSENT_BYTES:
                raise busy("too many answers are unread on this connection")
        except trio.BrokenResourceError:
            return b""
        except Exception as error:
            return error_line(request.id, _as_rpc_error(method, error))
        return line

    async def _send(self, line: bytes) -> None:
        if not line or self._hung_up:
            return
        self._unsent_bytes += len(line)
        try:
            await self._take_turn()
            try:
                await self._stream.send_all(line)
            finally:
                self._sending.release()
        except trio.BrokenResourceError:
            self.hang_up()
        finally:
            self._unsent_bytes -= len(line)

    async def _take_turn(self) -> None:
        """`acquire` alone would add a turn of the event loop to every answer."""
        if self._sending.locked():
            await self._sending.acquire()
        else:
            self._sending.acquire_nowait()


def busy(cause: str) -> JsonRpcException:
    return JsonRpcApplicationError(f"{cause}; retry with the same id", data={"code": "BRIDGE_BUSY"})


def error_line(id: RequestId | UnsetType, error: JsonRpcException) -> bytes:
    return _line(id, "error", error.get_error().to_json_dict())


def _line(id: RequestId | UnsetType, key: str, value: object) -> bytes:
    if id is UNSET:  # a notification gets no answer
        return b""
    return msgspec.json.encode({"jsonrpc": "2.0", "id": id, key: value}) + b"\n"


def _parse(frame: bytes | bytearray) -> _Request | bytes:
    """The request, or the line that refuses it."""
    try:
        return decode_frame(frame, _requests)
    except FrameError:
        return error_line(None, JsonRpcParseError())
    except msgspec.ValidationError as error:
        return _reject(frame, headline(explain(error), 400))


def _reject(frame: bytes | bytearray, problem: str) -> bytes:
    """Decoding stopped at the first wrong field, so the rest may not even be JSON."""
    try:
        decode_frame(frame, _any_json)
        id = decode_frame(frame, _ids).id
    except FrameError:
        return error_line(None, JsonRpcParseError())
    except msgspec.ValidationError:
        id = None
    return error_line(id, JsonRpcInvalidRequestError(problem))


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
