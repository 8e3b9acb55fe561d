"""The typed clients, against the real control server with scripted operations behind it."""

import json
import signal
import tempfile
import threading
from contextlib import asynccontextmanager, suppress

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from zsupervisor.contract.operations import METRICS, REPLY, SET_DEFAULT_MODEL
from zsupervisor.contract.params import NewDefaultModel, Nothing, Replied, Reply
from zsupervisor.control.client import (
    BlockingClient,
    NotListening,
    Refusal,
    Unreachable,
    open_client,
)
from zsupervisor.control.listener import bind_control_socket
from zsupervisor.control.server import ControlServer
from zsupervisor.nurseries import open_background
from zsupervisor.wire.frames import FRAME_LIMIT


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory(prefix="zs-") as directory:
        yield f"{directory}/control.sock"


@asynccontextmanager
async def serving(path, operation, perform):
    server = ControlServer(is_worker=lambda pid: False)
    server.offer(operation, perform)
    with bind_control_socket(path) as listener:
        async with open_background() as nursery:
            await nursery.start(server.serve, listener)
            yield


@asynccontextmanager
async def impostor(path, converse):
    """Hands each connection's stream to `converse`, and hangs up when that returns."""
    with bind_control_socket(path) as sock:
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(sock.dup()))
        async with open_background() as nursery:
            await nursery.start(trio.serve_listeners, converse, [listener])
            yield


def reply(request_id, padding=""):
    return Reply("t1", request_id, "accept", answers={"q": padding})


def replied(request_id):
    return Replied("t1", request_id, "answered")


async def echo(params):
    if params.request_id == "stale":
        raise Refusal("TASK_STATE", "already answered")
    return replied(params.request_id)


async def call_async(path, operation, params):
    async with open_client(path) as client:
        return await client.call(operation, params)


async def call_blocking(path, operation, params):
    def call():
        with BlockingClient(path) as client:
            return client.call(operation, params)

    return await trio.to_thread.run_sync(call)


either_client = pytest.mark.parametrize("call", [call_async, call_blocking])


@either_client
async def test_results_are_typed_and_refusals_keep_their_code(path, call):
    async with serving(path, REPLY, echo):
        assert await call(path, REPLY, reply("1:你好")) == replied("1:你好")
        for params, code in [(reply("stale"), "TASK_STATE"), (reply(""), "TASK_INVALID")]:
            with pytest.raises(Refusal) as refusal:
                await call(path, REPLY, params)
            assert refusal.value.code == code
        with pytest.raises(Refusal, match="INTERNAL_ERROR"):  # an error without a stable code
            await call(path, METRICS, Nothing())


@either_client
async def test_a_reply_may_be_longer_than_a_request(path, call):
    async def at_length(_):
        return replied("x" * FRAME_LIMIT)

    async with serving(path, REPLY, at_length):
        assert len((await call(path, REPLY, reply("1"))).request_id) == FRAME_LIMIT


@either_client
async def test_the_default_socket_is_the_command_lines(path, call, monkeypatch):
    monkeypatch.setenv("ZSUPERVISOR_SOCKET", path)
    with pytest.raises(NotListening, match=path):
        await call(None, REPLY, reply("1"))
    async with serving(path, REPLY, echo):
        assert await call(None, REPLY, reply("1")) == replied("1")


@either_client
async def test_a_result_of_another_shape_is_told_in_one_line(path, call):
    async def answer(params):
        return {"configured": "yes"}

    async with serving(path, SET_DEFAULT_MODEL, answer):
        with pytest.raises(Unreachable, match=r"does not fit this version \(configured: "):
            await call(path, SET_DEFAULT_MODEL, NewDefaultModel("acme", "m1"))


async def test_concurrent_calls_get_their_own_answers_in_any_order(path):
    turns = [trio.Event() for _ in range(50)]
    finished = []

    async def last_first(params):
        await turns[int(params.request_id)].wait()
        return replied(params.request_id)

    async def call(number):
        assert await client.call(REPLY, reply(str(number))) == replied(str(number))
        finished.append(number)
        turns[number - 1].set()

    async with (
        serving(path, REPLY, last_first),
        open_client(path) as client,
        trio.open_nursery() as nursery,
    ):
        for number in range(50):
            nursery.start_soon(call, number)
        turns[-1].set()
    assert finished == list(reversed(range(50)))


async def test_a_call_cancelled_in_mid_write_leaves_the_connection_usable(path):
    begun, go_on = trio.Event(), trio.Event()
    seen = []

    async def slow_reader(stream):
        received = await stream.receive_some()
        begun.set()
        await go_on.wait()
        while received.count(b"\n") < 2:
            received += await stream.receive_some(1 << 20)
        for request in map(json.loads, received.splitlines()):
            seen.append(request["params"]["request_id"])
            result = {"task_id": "t1", "request_id": seen[-1], "state": "answered"}
            await stream.send_all(json.dumps({"id": request["id"], "result": result}).encode())
            await stream.send_all(b"\n")

    async with impostor(path, slow_reader), open_client(path) as client:
        async with open_background() as nursery:
            nursery.start_soon(client.call, REPLY, reply("half sent", "x" * 4_000_000))
            await begun.wait()
            nursery.start_soon(client.call, REPLY, reply("never sent"))
            await wait_all_tasks_blocked()
        go_on.set()
        assert await client.call(REPLY, reply("next")) == replied("next")
    assert seen == ["half sent", "next"]


@pytest.mark.parametrize(
    ("last_words", "cause"),
    [
        (b"", "hung up"),
        (b'{"id": 1, "resu', "hung up"),
        (b"HTTP/1.1 400 Bad Request\n", "cannot be read"),
    ],
    ids=["eof", "half a reply", "not json"],
)
async def test_a_lost_connection_fails_pending_and_later_calls(path, last_words, cause):
    async def hang_up(stream):
        received = b""
        while received.count(b"\n") < 3:
            received += await stream.receive_some()
        await stream.send_all(last_words)

    async def fails():
        with pytest.raises(Unreachable, match=cause):
            await client.call(METRICS, Nothing())

    async with impostor(path, hang_up), open_client(path) as client:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(fails)
        await fails()


async def test_a_client_is_of_no_use_after_its_block(path):
    async with serving(path, REPLY, echo):
        async with open_client(path) as client:
            pass
        with pytest.raises(Unreachable, match="closed"):
            await client.call(REPLY, reply("1"))


async def test_an_answer_that_cannot_be_encoded_fails_only_its_call(path):
    async def perform(params):
        return replied("\udcff" if params.request_id == "bad" else params.request_id)

    async with serving(path, REPLY, perform), open_client(path) as client:
        with pytest.raises(Refusal, match="INTERNAL_ERROR"):
            await client.call(REPLY, reply("bad"))
        assert await client.call(REPLY, reply("1")) == replied("1")


async def test_what_cannot_be_sent_is_refused_and_harms_no_other_call(path):
    params = {"task_id": "t1", "request_id": "1", "decision": "accept", "answers": {"q": ""}}
    envelope = {"jsonrpc": "2.0", "id": 1, "method": REPLY.method, "params": params}
    room = FRAME_LIMIT - len(json.dumps(envelope, separators=(",", ":")))
    async with serving(path, REPLY, echo), open_client(path) as client:
        for padding in ("x" * (room + 1), "\ud83d"):
            with pytest.raises(Refusal, match="TASK_INVALID"):
                await client.call(REPLY, reply("1", padding))
        assert await client.call(REPLY, reply("1", "x" * room)) == replied("1")


def test_an_interrupted_blocking_call_never_gives_its_answer_to_the_next(path):
    class Deadline(Exception):
        pass

    def interrupt(*_):
        raise Deadline

    def answer_late():
        with listener.accept()[0] as peer, suppress(OSError):
            peer.recv(4096)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            peer.sendall(b" ")  # wakes a read that began just after the signal
            interrupted.wait()
            peer.sendall(b'{"id": 1, "result": {"text": "stale"}}\n')
            peer.recv(4096)

    interrupted = threading.Event()
    previous = signal.signal(signal.SIGUSR1, interrupt)
    with bind_control_socket(path) as listener, BlockingClient(path) as client:
        server = threading.Thread(target=answer_late)
        try:
            with pytest.raises(Deadline):  # noqa: PT012
                server.start()
                client.call(METRICS, Nothing())
            interrupted.set()
            with pytest.raises(Unreachable):
                client.call(METRICS, Nothing())
        finally:
            interrupted.set()
            server.join()
            signal.signal(signal.SIGUSR1, previous)
