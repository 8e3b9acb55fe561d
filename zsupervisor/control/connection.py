"""A blocking client of the control socket. One-shot commands import this: keep it light."""

from __future__ import annotations

import json
import os
import socket

from ..contract.errors import Refusal

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Self

    Json = dict[str, Any]

REQUEST_LIMIT = 16 * 1024 * 1024


class Unreachable(Exception):
    """No daemon of ours answers. The message is one line that names the cause and the fix."""


class NotListening(Unreachable):
    """Nothing listens on the socket, so starting a daemon would help."""


class Connection:
    """Owns one socket, connected on construction, and makes one call at a time.

    A call that is interrupted leaves the connection of no further use.
    """

    def __init__(self, socket_path: str) -> None:
        self._path = socket_path
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile("rb")
        try:
            self.peer_pid = self._connect()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def fileno(self) -> int:
        """Readable once the reply to `send` has begun to arrive."""
        return self._socket.fileno()

    def call(self, method: str, params: Mapping[str, object] | None = None) -> Json:
        """The method's result. Raises `Refusal` with the daemon's code, or `Unreachable`."""
        self.send(method, params)
        return self.receive()

    def send(self, method: str, params: Mapping[str, object] | None = None) -> None:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        try:
            line = json.dumps(request, ensure_ascii=False, allow_nan=False).encode()
        except UnicodeEncodeError:
            raise Refusal("TASK_INVALID", "some of the text is not UTF-8; re-encode it") from None
        except (TypeError, ValueError) as error:
            raise Refusal("TASK_INVALID", f"a value cannot be sent: {error}") from None
        if len(line) > REQUEST_LIMIT:
            raise Refusal("TASK_INVALID", "the request is larger than 16 MiB; shorten it")
        try:
            self._socket.sendall(line + b"\n")
        except BrokenPipeError:
            pass  # a daemon that turns us away says why, and `receive` reads it
        except OSError:
            raise self._lost() from None

    def receive(self) -> Json:
        try:
            reply = json.loads(self._replies.readline())
        except (OSError, ValueError):
            raise self._lost() from None
        match reply:
            case {"result": dict(result)}:
                return result
            case {"error": {"message": message, "data": {"code": code}}}:
                raise Refusal(code, message)
            case {"error": {"message": message}}:
                raise Refusal("INTERNAL_ERROR", message)
        raise Unreachable(f"{self._path} is another program's socket; check --socket")

    def _connect(self) -> int:
        try:
            self._socket.connect(self._path)
        except (FileNotFoundError, ConnectionRefusedError):
            raise NotListening(
                f"no daemon is listening on {self._path}; `zsupervisor run` or `serve` starts one"
            ) from None
        except OSError as error:
            raise Unreachable(f"cannot use {self._path}: {error.strerror or error}") from None
        credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = memoryview(credentials).cast("I")
        if uid != os.getuid():
            raise Unreachable(
                f"{self._path} is served by another user (uid {uid}); choose your own with --socket"
            )
        return pid

    def _lost(self) -> Unreachable:
        return Unreachable(
            f"the daemon on {self._path} hung up without an answer; see `zsupervisor status`"
        )
