"""The process's side of the wire, its journal, and what its threads share."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import select
import sys
import threading
from collections.abc import Callable, Iterator

from . import schema
from .values import Json, encode, new_id


class RpcError(Exception):
    """Becomes the error reply to the request being served."""

    def __init__(self, code: int, message: str, reason: str | None = None) -> None:
        self.body: Json = {"code": code, "message": message}
        if code == -32603:
            name = "ModelProtocolError" if reason else "Error"
            self.body["data"] = {"name": name, "stack": f"{name}: {message}"}
            self.body["data"] |= {"code": reason} if reason else {}


class Call:
    """One reverse request. It may go out under several ids; the first reply settles it."""

    def __init__(self, method: str, params: Json) -> None:
        self.method = method
        self.params = params
        self.reply: Json = None


class Peer:
    def __init__(self, options: Json) -> None:
        self.options = options
        self.old = options["generation"] == "old"
        self.reading = True
        self.tool_groups: set[int] = set()
        self.output = threading.RLock()
        """Held to write a frame, and across several steps that must not be interleaved."""
        self._changed = threading.Condition()
        self._calls: dict[str, Call] = {}
        self._ids = itertools.count(1)
        self._replies = schema.replies(self.old)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._journal = os.open(options["journal"], flags, 0o600) if options["journal"] else None

    def record(self, kind: str, /, **details: Json) -> None:
        """Append to the journal in one write, so that many processes can share a file."""
        if self._journal is not None:
            os.write(self._journal, encode({"kind": kind, "pid": os.getpid(), **details}) + b"\n")

    def start(self, job: Callable[[], object]) -> None:
        """Run `job` in a thread. A bug there ends the process instead of hanging its host."""

        def run() -> None:
            try:
                job()
            except Exception:
                sys.excepthook(*sys.exc_info())
                os._exit(1)

        threading.Thread(target=run, daemon=True).start()

    def wait(self, until: Callable[[], object], timeout: float | None = None) -> bool:
        """Block until `until()` holds. Whoever changes what it reads calls `wake`."""
        with self._changed:
            return bool(self._changed.wait_for(until, timeout))

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def signal_tool(self, group: int, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)

    def write(self, data: bytes, descriptor: int = 1) -> None:
        rest = memoryview(data)
        with self.output:
            try:
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            except BrokenPipeError:
                if "EOF" not in self.options["ignore"]:
                    os._exit(1)

    def send(self, message: Json) -> None:
        self.write(encode(message) + b"\n")

    def notify(self, method: str, params: Json) -> None:
        self.send({"method": method, "params": params})

    def announce(self, call: Call) -> None:
        request_id = f"server-{next(self._ids)}"
        self._calls[request_id] = call
        request = {"id": request_id, "method": call.method, "params": call.params}
        if call.method == "interaction/requestProviderRuntimeHeaders":
            request["trace"] = {"traceId": new_id("trace"), "spanId": new_id("span")}
        self.send(request)

    def refuse(self, request_id: Json, code: int, message: str) -> None:
        """Answer something that breaks the protocol."""
        self.record("violation", problem=message)
        self.send({"id": request_id, "error": {"code": code, "message": message}})

    def requests(self) -> Iterator[Json]:
        """Yield the host's requests until EOF, dealing with every other line on the way."""
        for line in self._lines():
            try:
                message = json.loads(line)
            except ValueError:
                self.refuse("parse-error", -32700, "Parse error")
                continue
            self.record("received", message=message)
            if problem := schema.flaw(message, schema.ENVELOPE, "message"):
                self.refuse("invalid-message", -32600, f"Invalid message: {problem}")
            elif "method" not in message:
                self._settle(message)
            elif "id" in message:
                yield message

    def _lines(self) -> Iterator[bytes]:
        partial: list[bytes] = []
        while True:
            select.select([0], [], [])
            self.wait(lambda: self.reading)
            if not (chunk := os.read(0, 65536)):
                return
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                if line := b"".join([*partial, end]).strip():
                    yield line
                partial.clear()
            partial.append(rest)

    def _settle(self, reply: Json) -> None:
        call = self._calls.pop(reply.pop("id"), None)
        if call is None or call.reply is not None:
            return
        shape = self._replies.get(call.method, object)
        if "result" in reply and (problem := schema.flaw(reply["result"], shape, "result")):
            self.record("violation", problem=f"{call.method}: {problem}")
            reply = {"error": {"code": -32602, "message": problem}}
        self.record("answer", method=call.method, request_id=call.params.get("requestId"), **reply)
        call.reply = reply
        self.wake()
