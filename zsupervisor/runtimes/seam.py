"""The line between a front end, which decides, and an adapter, which speaks to one runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec import Raw, Struct

from ..config import Profile
from ..contract.browser import Binding as Binding
from ..contract.browser import Browser as Browser
from ..contract.errors import AttemptError
from ..contract.interactions import RequestKind
from ..contract.models import Catalog
from ..contract.operator import Check
from ..contract.status import TaskStatus
from ..contract.task import Mode, Model, ModelSource
from ..wire.frames import FrameError
from ..wire.peer import Peer, RequestId, RpcError


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The session that a worker is to open."""

    profile: Profile
    environment: Mapping[str, str]
    project: str
    directory: str
    data_dir: Path  # private, kept across a task's attempts; an adapter creates it if it needs it
    mode: Mode
    model: Model | None = None  # None: the default named in the runtime's own file
    model_source: ModelSource = "zcode_default"
    resume: str | None = None  # a session id


class Ready(Struct, frozen=True):
    """A session whose model and mode were read back and found right."""

    session_id: str
    expected: Model
    model: Model  # as read back; its level is None unless the runtime reported one


class Turn(Struct, frozen=True):
    """A turn that ran to its end, with all the background turns that it started."""

    responses: list[str]  # the final answer of each, oldest first
    turn_id: str | None = None
    usage: Mapping[str, object] = {}  # as the runtime reported it; see `contract.usage`
    error: AttemptError | None = None
    exit_code: int | None = 0  # 1 for an ending other than success; None for a failed turn
    key_rejected: bool = False  # the provider refused the credentials
    truncated: bool = False  # `responses` were cut to the capture limit


class Action(Struct, frozen=True):
    """What a permission would let happen, in the terms that standing approvals match."""

    tool: str
    command: str | None = None
    cwd: str | None = None
    paths: tuple[str, ...] = ()


class Request(Struct, frozen=True):
    """Something that only a person or a host may decide."""

    key: str  # the runtime's own id for it, the same each time it is announced
    method: str
    kind: RequestKind
    # A JSON object. Of its keys, these are kept: sessionId, toolCallId, toolName, reason,
    # input, options (each with a `kind`), schema, and questions (each with a `question`).
    params: Raw
    action: Action | None = None  # None if no standing approval may cover it
    foreign: bool = False  # it names a session that is not ours


class Answer(Struct, frozen=True):
    granted: bool
    reason: str | None = None
    answers: Mapping[str, str] | None = None  # keyed by the full question text


class Host:
    """A front end's policy. This base listens to nothing and grants nothing."""

    browser: Browser | None = None
    notes_at = "`zsupervisor logs`"  # where the owner finds what `note` was told

    def emit(self, type: str, summary: str, /, **details: object) -> None:
        """A public event: lifecycle metadata and tool names only. None details are left out."""

    def say(self, text: str) -> None:
        """A piece of the model's visible text."""

    def spent(self, tokens: int) -> None:
        """The tokens used so far by this attempt."""

    def note(self, line: str) -> None:
        """A line for the owner's private diagnosis; the host redacts it."""

    def on_stderr(self, line: str) -> None:
        self.note(line)

    def on_stray_line(self, line: bytes | bytearray, error: FrameError) -> None:
        """A line on stdout that is no frame. Returning skips it."""
        raise error

    async def ask(self, request: Request) -> Answer:
        """Waits for a decision. Cancel the call to withdraw the request."""
        raise RpcError(-32601, f"Nobody is here to answer {request.method}")


class Session(ABC):
    """One conversation with one child.

    Its calls may raise what `Peer.call` raises, and take as long as they like: the worker
    owns every timeout, and turns those errors into the attempt's.
    """

    def __init__(self, peer: Peer, host: Host) -> None:
        self.peer = peer
        self.host = host

    @abstractmethod
    async def open(self) -> Ready:
        """Creates or resumes the session and verifies it. Sends no prompt."""

    @abstractmethod
    async def catalog(self) -> Catalog:
        """Lists the models from a throwaway session. Used in place of `open`."""

    @abstractmethod
    async def run_turn(self, prompt: str) -> Turn:
        """Emits `turn_started` as soon as the prompt is known to have reached the session."""

    @abstractmethod
    async def close(self) -> None:
        """Stops a turn that is still running, then closes the session if there is one."""

    @abstractmethod
    async def on_notification(self, method: str, params: Raw) -> None: ...

    @abstractmethod
    async def on_request(self, id: RequestId, method: str, params: Raw) -> object: ...

    def on_stray_line(self, line: bytes | bytearray, error: FrameError) -> None:
        self.host.on_stray_line(line, error)

    def ended_turn(self) -> Turn | None:
        """The outcome, if the turn was already over when the conversation broke."""
        return None

    def explain_exit(self, last_lines: Sequence[str]) -> AttemptError | None:
        """A precise cause, if what a child said before it died while starting gives one."""
        return None

    async def publish_status(self, task_id: str, status: TaskStatus) -> None:  # noqa: B027
        """Best effort: shows the task in the runtime's own interface. Needs no live child."""


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    environment: Mapping[str, str]
    connect: Callable[[Peer, Host], Session]
    secrets: Sequence[str] = ()  # to be redacted wherever they turn up


class Adapter(Protocol):
    """What each runtime's package provides. All four block: run them in a thread."""

    def find(self, environment: Mapping[str, str]) -> Sequence[str] | None:
        """The command of the installed runtime, if there is one."""

    def prepare(self, plan: Plan) -> Launch:
        """Checks the profile's files. Raises `AttemptError` before anything is started."""

    def checks(self, profile: Profile, environment: Mapping[str, str]) -> list[Check]:
        """For `doctor`: read-only, and starts no session."""

    def settings_files(self, profile: Profile, environment: Mapping[str, str]) -> list[Path]:
        """The files whose change outdates a cached catalog."""
