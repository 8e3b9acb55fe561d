"""The driver's side of the runtime seam: a line for each thing that the child says or asks."""

from collections.abc import Iterable

from msgspec import Raw

from ..contract.task import Model
from ..runtimes.zcode.dialogue import Console
from ..wire.frames import FrameError
from ..wire.peer import RpcError
from .screen import Screen, masked
from .speech import Speech

UNKNOWN = "?"


class Pane(Console):
    notes_at = "the line above"

    def __init__(self, screen: Screen) -> None:
        self.session_id = ""
        self.model: Model | None = None
        self._screen = screen
        self._speech = Speech(screen)

    def created(self, session_id: str) -> None:
        self.session_id = session_id
        self._screen.tell("[driver] session created: {}", session_id)

    def read_back(self, model: Model | None) -> None:
        self.model = model

    def refused(self, step: str, error: RpcError) -> None:
        self.failed(step, error.code, error.message)

    def failed(self, step: str, code: int | str, message: str) -> None:
        self._screen.tell("[driver] {} ✗ {}: {}", step, code, message)

    def note(self, line: str) -> None:
        self._screen.tell("[driver] note: {}", line)

    def on_stderr(self, line: str) -> None:
        structure = masked(line) if line.lstrip().startswith(("{", "[")) else None
        self._screen.relay("[driver] non-JSON line: {}", structure or line)

    def on_stray_line(self, line: bytes | bytearray, error: FrameError) -> None:
        self.on_stderr(line.decode(errors="replace").rstrip())

    def state_changed(self, status: str | None, reason: str | None) -> None:
        self._screen.relay("[session] {} ({})", status or UNKNOWN, reason or UNKNOWN)

    def tool_event(self, params: Raw) -> None:
        event = masked(bytes(params).decode()) or f'{{"bytesLeftOut": {len(params)}}}'
        self._screen.relay("[tool] {}", event)

    def notified(self, method: str, keys: Iterable[str]) -> None:
        names = ",".join(sorted(keys)) or "none"
        self._screen.relay("[notify] {} (params redacted; keys: {})", method, names)

    def say(self, text: str) -> None:
        self._speech.add(text)

    def said_all(self) -> None:
        self._speech.finish()

    def turn_failed(self, cause: str) -> None:
        self._screen.relay("[driver] turn failed: {}", cause)

    def answered_preferences(self, scope: str | None) -> None:
        self._screen.relay("[driver] answered runtimePreferences scope={}", scope or UNKNOWN)

    def declined(self, method: str, *, needs_authorization: bool) -> None:
        marker = "NEEDS-AUTHORIZATION" if needs_authorization else "UNSUPPORTED"
        self._screen.relay("[driver] {}: declined server request {}", marker, method)

    def declined_verification(self) -> None:
        self._screen.relay(
            "[driver] NEEDS-AUTHORIZATION: provider runtime verification was refused, so the model"
            " request fails, which is not completion; use a provider with an API key"
        )
