"""Whatever a client of the socket does, the daemon keeps serving and keeps nothing of it."""

import json
import os
import random
import resource
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.guarantees import gauges
from tests.guarantees.gauges import MIB, SOAK
from tests.support.daemon import open_daemon
from tests.support.processes import is_alive, unprivileged, wait_until
from tests.support.simulator import hang, repeated, script, shell, stubborn, text, wait_for
from zsupervisor.contract.operations import LIST, OPERATIONS
from zsupervisor.contract.params import ListQuery
from zsupervisor.control.client import Refusal, open_client

pytestmark = gauges.UNHURRIED

PARSE_ERROR, INVALID_REQUEST, NO_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
DAY_MS = 86_400_000


class Wire(ExitStack):
    """A connection that takes any bytes."""

    def __init__(self, daemon):
        super().__init__()
        self.socket = self.enter_context(socket.socket(socket.AF_UNIX))
        self.socket.connect(daemon.socket)
        self.socket.settimeout(60)
        self.send = self.socket.sendall
        self.replies = self.enter_context(self.socket.makefile("rb"))

    def receive(self):
        return json.loads(self.replies.readline())

    def ask(self, line):
        self.send(line.removesuffix(b"\n") + b"\n")
        return self.receive()

    def sync(self):
        """Returns once the daemon has begun all that was sent, and has answered none of it."""
        assert self.ask(call("default_model", id="sync"))["id"] == "sync"


def call(method, /, id=1, **params):
    request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return json.dumps(request).encode() + b"\n"


@pytest.fixture(scope="module")
def paused():
    """Its task "queued" never starts, so a wait for it never ends."""
    with open_daemon() as daemon:
        daemon.call("daemon_pause")
        daemon.submit(task_id="queued")
        yield daemon


@contextmanager
def leaking_nothing(daemon):
    with Wire(daemon) as wire:
        wire.sync()
        before = gauges.descriptors(daemon)
        yield
        wait_until(lambda: gauges.descriptors(daemon) <= before)
        wire.sync()


def envelope(id=b"1", method=b'"task_list"', params=b"{}"):
    return b'{"jsonrpc":"2.0","id":%s,"method":%s,"params":%s}' % (id, method, params)


MALFORMED = {
    "prose": (b"GET / HTTP/1.1", PARSE_ERROR, None),
    "cut short": (envelope()[:-1], PARSE_ERROR, None),
    "cut short after a wrong field": (b'{"id":1,"jsonrpc":1,"meth', PARSE_ERROR, None),
    "a batch cut short": (b"[1,", PARSE_ERROR, None),
    "two on a line": (envelope() * 2, PARSE_ERROR, None),
    "not UTF-8": (envelope(params=b'{"profile":"\xff"}'), PARSE_ERROR, None),
    "an encoded surrogate": (envelope(id=b'"\xed\xa0\xbd"'), PARSE_ERROR, None),
    "a bare NUL": (b"\0", PARSE_ERROR, None),
    "NaN": (envelope(id=b"NaN"), PARSE_ERROR, None),
    "deep params": (envelope(params=b"[" * 200_000 + b"]" * 200_000), PARSE_ERROR, None),
    "deep and open": (b'{"a":' * 200_000, PARSE_ERROR, None),
    "a number": (b"1", INVALID_REQUEST, None),
    "null": (b"null", INVALID_REQUEST, None),
    "an empty batch": (b"[]", INVALID_REQUEST, None),
    "a batch": (b"[%s]" % envelope(), INVALID_REQUEST, None),
    "no version": (b'{"id":7,"method":"task_list"}', INVALID_REQUEST, 7),
    "another version": (b'{"jsonrpc":"1.0","id":7,"method":"task_list"}', INVALID_REQUEST, 7),
    "a response": (b'{"jsonrpc":"2.0","id":7,"result":{}}', INVALID_REQUEST, 7),
    "a method that is no string": (envelope(method=b"1"), INVALID_REQUEST, 1),
    "true as id": (envelope(id=b"true"), INVALID_REQUEST, None),
    "an object as id": (envelope(id=b"{}"), INVALID_REQUEST, None),
    "an infinite id": (envelope(id=b"1e999"), INVALID_REQUEST, None),
    "an id of a million digits": (envelope(id=b"9" * 10**6), INVALID_REQUEST, None),
    "no such method": (envelope(method=b'"__init__"'), NO_METHOD, 1),
    "a long method": (envelope(method=b'"%s"' % (b"m" * MIB)), NO_METHOD, 1),
    "params by position": (envelope(params=b"[1]"), INVALID_PARAMS, 1),
    "a long unknown param": (envelope(params=b'{"%s":1}' % (b"p" * MIB)), INVALID_PARAMS, 1),
    "a huge limit": (envelope(params=b'{"limit":%s}' % (b"9" * 10**6)), INVALID_PARAMS, 1),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_request_gets_the_standard_error_and_the_next_is_served(paused, case):
    line, number, id = MALFORMED[case]
    with Wire(paused) as wire:
        reply = wire.ask(line)
        assert (reply["jsonrpc"], reply["error"]["code"], reply["id"]) == ("2.0", number, id)
        assert len(reply["error"]["message"]) < 500
        wire.sync()


@pytest.mark.parametrize("id", [None, 0, -1, 1.5, 2**64, -(10**40), "", "\0\n任务"])
def test_an_odd_id_comes_back_as_it_was_sent(paused, id):
    with Wire(paused) as wire:
        assert wire.ask(call("default_model", id=id))["id"] == id


def test_notifications_and_blank_lines_get_no_answer(paused):
    with Wire(paused) as wire:
        for method in b"task_list", b"task_status", b"unknown":
            wire.send(b'{"jsonrpc":"2.0","method":"%s"}\r\n\n \r\n' % method)
        wire.sync()


def test_16_mib_are_served_and_one_byte_more_ends_the_connection(paused):
    with leaking_nothing(paused), Wire(paused) as wire:
        assert "result" in wire.ask(envelope().ljust(16 * MIB))
        wire.send(envelope().ljust(16 * MIB + 1))
        error = wire.receive()["error"]
        assert error["code"] == INVALID_REQUEST
        assert "over the limit of 16,777,216" in error["message"]
        assert wire.replies.read() == b""


def test_nul_and_half_an_emoji_are_stored_and_reach_the_agent(daemon):
    sent, kept = "a\0b\ud83d';--", "a\0b\ufffd';--"
    package = daemon.task(shell("true"), task_id="odd", requirements=[sent])
    package["objective"] = f"{sent} {package['objective']}"
    with Wire(daemon) as wire:
        assert "result" in wire.ask(call("task_submit", **package))
        ids = {"task_id": "odd", "request_id": daemon.request("odd")}
        assert "result" in wire.ask(call("interaction_reply", **ids, decision="deny", reason=sent))
        assert daemon.finish("odd")["status"] == "completed"
        feedback = f"{sent} {script()}"
        for operation_id in sent, sent, "a\0c":  # alike up to the NUL, yet another operation
            again = call(
                "task_continue", task_id="odd", feedback=feedback, operation_id=operation_id
            )
            assert "result" in wire.ask(again)
            daemon.finish("odd")
    assert daemon.call("task_list")["tasks"][0]["objective"].startswith(kept)
    assert [kept in prompt for prompt in daemon.sim.prompts] == [True] * 3
    assert daemon.sim.answers("interaction/requestPermission")[0]["reason"] == kept


ODD_TEXT = ["", "\0", "/\0", "/tmp/\ud83d", "/" * 5_000, "/" + "x" * 5_000, "1\n", "%s\x1b[2J"]
ODD_VALUES = [
    *ODD_TEXT,
    *([each] for each in ODD_TEXT),
    *(dict.fromkeys(["provider_id", "model_id"], each) for each in ODD_TEXT),
    *(None, True, -1, 2**53, 2**63, 2**64, 10**400, 1e308, [[]], {"mode": "\0"}),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:60Z"),
]


def test_no_value_in_any_param_is_an_internal_error(daemon):
    done = daemon.run()["task_id"]
    usual = daemon.task() | {
        "task_ids": [done],
        "feedback": "More",
        "request_id": "1:r",
        "decision": "deny",
        "provider_id": "sim",
        "model_id": "m1",
        "wait_ms": 0,
        "older_than_days": 1,
    }
    daemon.reconfigure(profile={"command": ["true"]})  # for `model_catalog`
    calls = 0
    with Wire(daemon) as wire:
        for operation in OPERATIONS:
            fields = operation.params.__struct_fields__
            for field in fields:
                daemon.call("daemon_pause")
                for value in ODD_VALUES if operation.method != "daemon_resume" else ODD_TEXT:
                    calls += 1
                    usual["task_id"] = f"new{calls}" if operation.method == "task_submit" else done
                    params = {name: usual[name] for name in fields if name in usual}
                    reply = wire.ask(call(operation.method, **params | {field: value}))
                    code = reply.get("error", {}).get("data", {}).get("code")
                    assert "result" in reply or code, (operation.method, field, value, reply)
                    assert code not in ("INTERNAL_ERROR", "STORAGE_FAILED"), (field, value, reply)
    print(f"{calls:,} calls with an odd param")


def test_a_request_with_any_bytes_changed_is_answered_once_or_not_at_all(paused):
    chance, rounds = random.Random(1), 50_000 if SOAK else 1_000
    with Wire(paused) as wire:
        for _ in range(rounds):
            line = bytearray(call("task_events", id="x", task_id="queued", limit=1, view="raw"))
            for _ in range(chance.randint(1, 3)):
                at = chance.randrange(len(line) - 1)
                line[at : at + chance.randint(0, 1)] = [chance.choice(b'\0\xff\xc3"\\{}[]:,-9e u')]
            reply = wire.ask(bytes(line) + call("default_model", id="sync"))
            if reply["id"] != "sync":  # else it had become a notification
                assert reply.get("error", {}).get("code") != -32603, line
                assert wire.receive()["id"] == "sync", line
    print(f"{rounds:,} mangled requests")


def test_500_clients_at_once_each_get_their_own_answers(paused):
    with leaking_nothing(paused), ExitStack() as stack:
        wires = [stack.enter_context(Wire(paused)) for _ in range(500)]
        package = paused.task()
        for number, wire in enumerate(wires):
            wire.send(call("task_submit", **package | {"task_id": f"many{number}"}))
        for number, wire in enumerate(wires):
            assert wire.receive()["result"]["task_id"] == f"many{number}"
            wire.send(call("task_wait", id=number, task_ids=[f"many{number}"], wait_ms=DAY_MS))
        for number, wire in enumerate(wires):
            wire.send(call("task_cancel", id="cancel", task_id=f"many{(number + 1) % 500}"))
        for number, wire in enumerate(wires):
            replies = {reply["id"]: reply["result"] for reply in (wire.receive(), wire.receive())}
            (task,) = replies[number]["tasks"]
            assert (task["task_id"], task["status"]) == (f"many{number}", "cancelled")


def test_a_client_that_never_reads_is_not_read_either(paused):
    request = call("task_status", task_id="queued")
    with leaking_nothing(paused), Wire(paused) as wire:
        wire.socket.settimeout(0.3)
        sent = 0
        with suppress(TimeoutError):
            while sent < 20_000:
                wire.send(request * 100)
                sent += 100
        assert sent < 20_000
        assert paused.status("queued")["status"] == "queued"
        wire.socket.settimeout(60)
        assert all("result" in wire.receive() for _ in range(sent))


def test_unread_answers_take_bounded_memory_and_do_not_delay_a_stop(daemon, tmp_path):
    gate = tmp_path / "gate"
    task_id = daemon.begin(text("x"), wait_for(gate), text(repeated("x", 200_000)), hang())
    seen = daemon.event(task_id, "model_output")["seq"]
    before = gauges.peak_memory(daemon)
    with Wire(daemon) as wire:
        # All wake together, each with an answer of 200 kB.
        wire.send(call("task_events", task_id=task_id, after_seq=seen, wait_ms=25_000) * 1_000)
        wire.sync()
        gate.touch()
        daemon.event(task_id, "model_output", 101)
        assert gauges.peak_memory(daemon) - before < 100 * MIB
        assert daemon.stop() == 0


@pytest.mark.parametrize(("padding", "admitted"), [(0, 2_048), (MIB, 4)])
def test_one_connection_holds_only_so_many_open_requests(paused, padding, admitted):
    wait = call("task_wait", task_ids=["queued"], wait_ms=DAY_MS).rjust(padding + 1)
    with leaking_nothing(paused), Wire(paused) as wire:
        wire.send(wait * admitted)
        reply = wire.ask(call("task_list", id="more"))
        assert (reply["id"], reply["error"]["data"]["code"]) == ("more", "BRIDGE_BUSY")
        assert paused.code("task_list") is None


@pytest.mark.parametrize("manner", ["close", "half-close first", "mid-request", "answer unread"])
def test_a_client_that_leaves_in_mid_wait_leaves_nothing_behind(paused, manner):
    wait = call("task_wait", task_ids=["queued"], wait_ms=DAY_MS)
    poll = call("task_events", task_id="queued", after_seq=9, wait_ms=25_000)

    def come_and_go(clients):
        with leaking_nothing(paused), ExitStack() as stack:
            for _ in range(clients):
                wire = stack.enter_context(Wire(paused))
                wire.send(wait + poll)
                wire.sync()
                if manner == "half-close first":
                    wire.socket.shutdown(socket.SHUT_WR)
                elif manner == "mid-request":
                    wire.send(wait[:30])
                elif manner == "answer unread":
                    wire.send(call("task_list"))
            paused.call("task_list")
        return gauges.memory(paused)

    rounds = 50 if SOAK else 2
    first, *_, last = (come_and_go(100) for _ in range(rounds))
    assert last - first < 3 * MIB
    print(f"{rounds * 100:,} clients left: {(last - first) / MIB:+.1f} MiB")


def test_a_client_that_closes_only_its_own_half_is_answered(paused):
    task_id = paused.submit()
    with Wire(paused) as wire:
        wire.send(call("task_wait", task_ids=[task_id], wait_ms=DAY_MS).rstrip())
        wire.socket.shutdown(socket.SHUT_WR)
        paused.cancel(task_id)
        assert wire.receive()["result"]["tasks"][0]["status"] == "cancelled"
        assert wire.replies.read() == b""


def test_a_change_is_finished_though_its_caller_has_gone(paused):
    with Wire(paused) as wire:
        wire.send(call("task_submit", **paused.task(task_id="orphan")))
    wait_until(lambda: paused.code("task_status", task_id="orphan") is None)


_STRANGER = """
import socket, sys
with socket.socket(socket.AF_UNIX) as client:
    try:
        client.connect(sys.argv[1])
        client.sendall(sys.argv[2].encode())
        print(client.recv(100) or "hung up")
    except PermissionError:
        print("denied")
    except ConnectionError:
        print("hung up")
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_gets_nothing_even_if_the_socket_is_left_open(daemon):
    with unprivileged() as user:

        def attempt():
            command = [user.python, "-c", _STRANGER, daemon.socket, call("daemon_pause")]
            return subprocess.check_output(command, text=True, **user.options).strip()

        daemon.root.chmod(0o755)
        assert attempt() == "denied"
        os.chmod(daemon.socket, 0o666)
        assert attempt() == "hung up"
    assert daemon.call("daemon_status")["state"] == "running"


@contextmanager
def descriptor_limit(daemon, limit):
    pid = daemon.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)


async def test_clients_cannot_take_the_descriptors_that_workers_need(daemon):
    with descriptor_limit(daemon, 100), daemon.connect() as early, ExitStack() as crowd:
        for _ in range(150):
            crowd.enter_context(Wire(daemon))
        assert daemon.refusal("task_list").startswith("BRIDGE_BUSY: 50 clients are connected")
        async with open_client(daemon.socket) as late:
            with pytest.raises(Refusal, match="BRIDGE_BUSY"):
                await late.call(LIST, ListQuery())
        early.call("task_submit", daemon.task(task_id="t"))
        waited = early.call("task_wait", {"task_ids": ["t"], "wait_ms": 60_000})
        assert waited["tasks"][0]["status"] == "completed"
        crowd.close()
        wait_until(lambda: daemon.code("task_list") is None)


def test_with_no_descriptor_left_workers_still_end_and_new_clients_wait(daemon):
    running = daemon.begin(stubborn(), hang())
    straggler = daemon.sim.wait("spawn")["child"]
    with daemon.connect() as early, ExitStack() as stack:
        early.call("task_list")
        with descriptor_limit(daemon, 3):
            late = stack.enter_context(daemon.connect())
            late.send("task_submit", daemon.task(task_id="late"))
            wait_until(lambda: "clients have to wait: Too many open files" in daemon.log)
            status = early.call("task_cancel", {"task_id": running})
            assert (status["status"], is_alive(straggler)) == ("cancelled", False)
            early.call("task_submit", daemon.task(task_id="starved"))
            waited = early.call("task_wait", {"task_ids": ["starved"], "wait_ms": 60_000})
            (starved,) = waited["tasks"]
            assert starved["error_code"] == "spawn_failed"
            assert "Too many open files" in starved["error"]
        assert late.receive()["status"] == "queued"
    assert daemon.finish("late")["status"] == "completed"
    assert daemon.log.count("clients have to wait") == 1
