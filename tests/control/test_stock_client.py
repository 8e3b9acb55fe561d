"""trio-jsonrpc's own client against a real daemon. Only the transport is ours."""

from collections import deque

import pytest
import trio
from trio_jsonrpc import JsonRpcException, JsonRpcMethodNotFoundError
from trio_jsonrpc.main import jsonrpc_client
from trio_jsonrpc.transport import BaseTransport, TransportClosed

from tests.support.simulator import report, write
from zsupervisor.nurseries import open_background
from zsupervisor.wire.frames import FrameSplitter


class Lines(BaseTransport):
    def __init__(self, stream):
        self._stream = stream
        self._sending = trio.Lock()
        self._splitter = FrameSplitter()
        self._lines = deque()

    async def send(self, data):
        async with self._sending:
            await self._stream.send_all(data + b"\n")

    async def recv(self):
        while not self._lines:
            if not (chunk := await self._stream.receive_some()):
                raise TransportClosed
            self._lines.extend(self._splitter.feed(chunk))
        return bytes(self._lines.popleft())


@pytest.fixture
async def rpc(shared_daemon):
    stream = await trio.open_unix_socket(shared_daemon.socket)
    async with stream, open_background() as nursery:
        yield jsonrpc_client(Lines(stream), nursery)


async def test_it_submits_approves_and_reads_a_task_with_a_wait_in_flight(shared_daemon, rpc):
    async def wait(task_id):
        waited = await rpc.request("task_wait", {"task_ids": [task_id], "wait_ms": 60_000})
        statuses[task_id] = waited["tasks"][0]

    statuses = {}
    task = shared_daemon.task(write("a.txt", content="hi"), report(summary="写好了"))
    first = (await rpc.request("task_submit", task))["task_id"]
    second = (await rpc.request("task_submit", shared_daemon.task(after=[first])))["task_id"]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait, second)
        await wait(first)
        [request_id] = statuses[first]["pending_requests"]
        reply = {"task_id": first, "request_id": request_id, "decision": "allow"}
        assert (await rpc.request("interaction_reply", reply))["state"] == "answered"
    assert statuses[second]["status"] == "completed"
    assert (await rpc.request("task_result", {"task_id": first}))["summary"] == "写好了"


async def test_errors_are_its_own_exceptions_and_leave_it_usable(shared_daemon, rpc):
    with pytest.raises(JsonRpcMethodNotFoundError):
        await rpc.request("no_such_method")
    # By number, because the library takes -32602 for its internal error.
    with pytest.raises(JsonRpcException) as invalid:
        await rpc.request("task_status", {"task": "a"})
    assert (invalid.value.code, invalid.value.data) == (-32602, {"code": "TASK_INVALID"})
    with pytest.raises(JsonRpcException) as absent:
        await rpc.request("task_status", {"task_id": "absent"})
    assert (absent.value.code, absent.value.data) == (-1, {"code": "TASK_NOT_FOUND"})

    await rpc.notify("daemon_status")
    assert (await rpc.request("daemon_status"))["pid"] == shared_daemon.process.pid
