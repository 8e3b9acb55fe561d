"""What may be asked of the browser, by whom and for how long. No I/O."""

import re
from typing import Literal, TypeVar, get_args

import msgspec
from msgspec import Raw, Struct

from ..contract.browser import Binding
from ..contract.text import clip
from ..contract.validation import explain
from ..wire.peer import RpcError
from . import commands as c

T = TypeVar("T")
Payload = dict[str, object]
ErrorCode = Literal[
    "backend_unavailable",
    "cancelled",
    "capability_unsupported",
    "duplicate_request_id",
    "execution_error",
    "navigation_blocked",
    "timeout",
]

COMMAND_LIMIT_S = 30
_MARGIN_S = 2
_PATIENCE_MS = 3_000

# ZCode keeps these from its agent, so that it never tries them.
HIDDEN_APIS = (
    "BrowserUser.openTabs",
    "BrowserUser.history",
    "PlaywrightAPI.waitForEvent",
    "PlaywrightDownload.path",
    "PlaywrightFileChooser.setFiles",
    "PlaywrightLocator.downloadMedia",
    "PlaywrightLocator.evaluate",
    "CUAAPI.downloadMedia",
    "DomCUAAPI.downloadMedia",
)
_HIDDEN_ACTIONS = {"waitForEvent", "downloadPath", "fileChooserSetFiles"}
_UNSUPPORTED = {
    "capabilities", "browserVisibilityGet", "browserVisibilitySet",
    "recordingStart", "recordingStatus", "recordingCancel",
    "claimTab", "finalize", "finalizeTabs", "markDeliverable", "markHandoff",
}  # fmt: skip
_CHANGING = (
    c.Navigate, c.Back, c.Forward, c.Reload, c.Evaluate, c.RunScript, c.HandleDialog,
    c.BrowserViewportSet, c.BrowserViewportReset, c.NewTab, c.ActivateTab, c.Close, c.CloseSession,
)  # fmt: skip
_ALLOWED_URL = re.compile(r"https?://|about:blank\Z", re.IGNORECASE | re.ASCII)


class Failure(Exception):
    """A command's structured error. Its message may quote the page, so only the agent sees it."""

    def __init__(self, code: ErrorCode, message: str, *, uncertain: bool = False) -> None:
        super().__init__(code)
        self.code = code
        self.message = message
        self.uncertain = uncertain

    def payload(self) -> Payload:
        error = {
            "code": self.code,
            "message": clip(self.message, 2000),
            "sideEffect": "uncertain" if self.uncertain else "none",
        }
        return {"ok": False, "error": error}


class ListParams(Struct, rename="camel", kw_only=True):
    request_id: c.Name
    session_id: c.Name
    turn_id: c.Name | None = None
    workspace_key: c.Name | None = None
    workspace_path: c.Name | None = None
    workspace_identity: c.Name | None = None
    remote_session_id: c.Name | None = None
    client_mode: Literal["desktop-continuous", "web-remote-replayable"] | None = None
    session_context: Literal["live", "cached"] | None = None


class ExecuteParams(ListParams):
    browser_id: c.Name
    browser_generation: int
    command: Raw


class _ActionName(Struct):
    name: str


class _CommandName(Struct):
    method: str
    action: _ActionName | None = None


def parse(document: Raw, shape: type[T], within: str = "") -> T:
    """Raises `RpcError` for anything of another shape."""
    try:
        return msgspec.json.decode(document, type=shape)
    except msgspec.DecodeError as error:
        raise RpcError(-32602, clip(f"Invalid params: {explain(error, within)}", 500)) from None


def parse_command(document: Raw) -> c.Command:
    """Raises `RpcError` for an invalid command, and `Failure` for one that is never run."""
    named = parse(document, _CommandName, "command")
    if named.method in _UNSUPPORTED:
        raise Failure("capability_unsupported", f"This browser does not offer {named.method}")
    if named.method == "playwright" and named.action and named.action.name in _HIDDEN_ACTIONS:
        raise Failure("backend_unavailable", f"This browser does not offer {named.action.name}")
    command: c.Command = parse(document, c.AnyCommand, "command")  # type: ignore[arg-type]
    match step_of(command):
        case c.Navigate(url=url) if not _ALLOWED_URL.match(url):
            raise Failure("navigation_blocked", "Give an http:// or https:// URL, or about:blank")
        case c.Locator(operation=operation) if operation in get_args(c.HiddenOperation):
            raise Failure("backend_unavailable", f"This browser offers no {operation} on a locator")
        case c.WaitForLoadState(state="networkidle") | c.WaitForURL(wait_until="networkidle"):
            raise Failure("execution_error", "networkidle is not offered; wait for an element")
    return command


def check_binding(params: ListParams, binding: Binding) -> None:
    """Raises `Failure` unless the request comes from the attempt's own session, turn and folder."""
    identity = binding.workspace_identity
    keys = (identity,) if identity else (binding.project, binding.directory)
    if params.session_id != binding.session_id:
        other = "session"
    elif binding.turn_id and params.turn_id not in (None, binding.turn_id):
        other = "turn"
    elif params.workspace_path not in (None, binding.directory):
        other = "directory"
    elif params.workspace_key not in (None, *keys):
        other = "workspace"
    else:
        return
    raise Failure("backend_unavailable", f"This browser belongs to another {other}")


def time_limit(command: c.Command) -> float:
    """Seconds until the daemon answers `timeout`, whatever the browser is doing."""
    step = step_of(command)
    if isinstance(step, c.TimedAction | c.PlaywrightWaitForTimeout) and step.timeout_ms is not None:
        return step.timeout_ms / 1000 + _MARGIN_S
    return COMMAND_LIMIT_S


def patience_ms(asked: int | None) -> int:
    """How long a script, a locator or a wait for the page may take."""
    return min(asked or _PATIENCE_MS, _PATIENCE_MS)


def is_input(command: c.Command) -> bool:
    """Does it only work the mouse or the keyboard?"""
    step = step_of(command)
    if isinstance(step, c.Locator):
        return step.operation in get_args(c.InputOperation)
    return isinstance(step, c.Input)


def changes_state(command: c.Command) -> bool:
    return is_input(command) or isinstance(step_of(command), _CHANGING)


def step_of(command: c.Command) -> c.Command | c.Action:
    return command.action if isinstance(command, c.Playwright) else command
