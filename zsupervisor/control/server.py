"""The control socket: JSON-RPC 2.0, one object a line, and a task for each connection."""

import logging
import os
import resource
import select
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio
from msgspec import Raw
from trio_jsonrpc import Dispatch

from ..contract.errors import Refusal
from ..contract.operations import Operation, P, R
from ..contract.text import headline
from ..contract.validation import explain
from .conversation import Conversation, busy, error_line

MUTATION_LIMIT = 1_024
_ACCEPT_RETRY_S = 0.1

logger = logging.getLogger(__name__)


class ControlServer:
    """`is_worker` says whether a pid is in a worker's tree: such a peer may only read."""

    def __init__(self, is_worker: Callable[[int], bool]) -> None:
        self._is_worker = is_worker
        self._dispatch = Dispatch()  # type: ignore[no-untyped-call]
        self._instant: set[str] = set()
        self._mutations = 0
        self._conversations: dict[int, Conversation] = {}  # by descriptor

    def offer(self, operation: Operation[P, R], perform: Callable[[P], Awaitable[R]]) -> None:
        """`perform` refuses by raising a `CodedError`. Any other error fails only that request."""
        decoder = msgspec.json.Decoder(operation.params)

        async def handler(raw: Raw, conversation: Conversation) -> R:
            try:
                params = decoder.decode(raw)
            except (msgspec.DecodeError, RecursionError) as error:
                raise Refusal("TASK_INVALID", headline(explain(error), 400)) from None
            if operation.mutates:
                return await self._mutate(perform, params, conversation)
            with conversation.while_listening():
                return await perform(params)
            raise trio.BrokenResourceError

        if operation.instant:
            self._instant.add(operation.method)
        handler.__name__ = operation.method
        self._dispatch.handler(handler)  # type: ignore[no-untyped-call]

    async def serve(
        self,
        listener: socket.socket,
        *,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Serves until cancelled. The caller keeps `listener`, and closes it."""
        listener.setblocking(False)
        with select.epoll() as hang_ups:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._notice, hang_ups)
                task_status.started()
                while True:
                    client = await _accept(listener)
                    if stream := self._admit(client):
                        nursery.start_soon(self._converse, stream, hang_ups)

    async def finish_replies(self) -> None:
        """Returns once the requests that are open now have been answered."""
        for conversation in list(self._conversations.values()):
            for answered in list(conversation.open_requests):
                await answered.wait()

    async def _mutate(
        self, perform: Callable[[P], Awaitable[R]], params: P, conversation: Conversation
    ) -> R:
        if conversation.from_worker:
            raise Refusal("FORBIDDEN", "a process inside a worker may read, but change nothing")
        if self._mutations >= MUTATION_LIMIT:
            raise busy("too many calls are waiting")
        self._mutations += 1
        try:
            return await perform(params)
        finally:
            self._mutations -= 1

    def _admit(self, client: socket.socket) -> trio.SocketStream | None:
        """Opens a conversation, or closes `client`."""
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        # Half of our descriptors are kept for workers and the store.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        if uid != os.geteuid() or len(self._conversations) >= limit:
            with client, suppress(OSError):
                if uid == os.geteuid():
                    refusal = busy(f"{limit:,} clients are connected already")
                    client.send(error_line(None, refusal), socket.MSG_DONTWAIT)
            return None
        stream = trio.SocketStream(trio.socket.from_stdlib_socket(client))
        self._conversations[stream.socket.fileno()] = Conversation(
            stream, self._dispatch, self._instant, from_worker=self._is_worker(pid)
        )
        return stream

    async def _converse(self, stream: trio.SocketStream, hang_ups: select.epoll) -> None:
        descriptor = stream.socket.fileno()
        async with stream:
            hang_ups.register(descriptor, select.EPOLLHUP | select.EPOLLONESHOT)
            try:
                await self._conversations[descriptor].run()
            finally:
                hang_ups.unregister(descriptor)
                del self._conversations[descriptor]

    async def _notice(self, hang_ups: select.epoll) -> None:
        """Reading cannot tell who has gone: socat closes its own half, and awaits its answers."""
        while True:
            await trio.lowlevel.wait_readable(hang_ups)
            for descriptor, _ in hang_ups.poll(0):
                self._conversations[descriptor].hang_up()


async def _accept(listener: socket.socket) -> socket.socket:
    """While we are out of descriptors, clients wait in the kernel. No event tells when it ends."""
    complained = False
    while True:
        await trio.lowlevel.wait_readable(listener)
        try:
            # Closing the copy leaves a descriptor free, with which to find out who has called.
            with suppress(BlockingIOError), listener.dup() as spare:
                return spare.accept()[0]
        except OSError as error:
            if not complained:
                logger.error("clients have to wait: %s", error.strerror)
            complained = True
            await trio.sleep(_ACCEPT_RETRY_S)
