"""Our modes in Codex's terms, and the checks that nothing else decides in our place."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Raw

from ...contract.task import Mode, Model
from ..seam import Plan
from .messages import Hook, Layer, McpServer, OpenedThread, Settings


class Permissions(NamedTuple):
    approval_policy: str
    sandbox: str
    sandbox_read_back: str


# Every command and patch is asked for. A sandbox would confine nothing: when an approved command
# fails in it, Codex runs the command a second time outside, unasked. It also leaves its mount
# points (an empty `.git`, for one) in the project when a command is stopped.
_ASKING = Permissions("untrusted", "danger-full-access", "dangerFullAccess")
_PERMISSIONS: dict[Mode, Permissions] = {
    # Codex reads files by running commands, so a plan that had to ask could read nothing.
    "plan": Permissions("never", "read-only", "readOnly"),
    "build": _ASKING,
    "edit": _ASKING,  # Codex has no such policy: `approvals` lets the edits through
    "yolo": Permissions("never", "danger-full-access", "dangerFullAccess"),
}

# Subagents may pick another model, goals start turns of their own, and apps and plugins bring
# tools with approval settings of their own. What is typed into a terminal is never put to us.
_FEATURES_OFF = ("multi_agent", "multi_agent_v2", "goals", "apps", "plugins", "unified_exec_tty")
ARGUMENTS = (
    "app-server",
    "--config=agents.enabled=false",
    "--config=features.default_mode_request_user_input=true",  # else the model cannot ask
    *(f"--config=features.{name}=false" for name in _FEATURES_OFF),
)

# Of all rules files together, as parsing them holds the GIL.
_RULES_BYTES, _RULES_LINES = 32 * 1024, 4_000
_OUR_NAME = re.compile(r"\bzsupervisor[^/\s]*(?P<ends_word>\s)?")
_MCP = re.compile(r"\smcp\b")


def thread_options(plan: Plan, model: Model, settings: Settings) -> dict[str, object]:
    """The params that `thread/start` and `thread/resume` share.

    There is no `cwd`, as the child already runs there. Given one and a sandbox that can write,
    Codex marks the project as trusted in the user's config and loads the project's own settings.
    """
    servers = settings.mcp_servers or {}
    config: dict[str, object] = {
        "mcp_servers": {name: _restrained(server, plan.mode) for name, server in servers.items()}
    }
    if model.reasoning_level:
        config["model_reasoning_effort"] = model.reasoning_level
    return {
        "model": model.model_id,
        "modelProvider": model.provider_id,
        "approvalPolicy": _PERMISSIONS[plan.mode].approval_policy,
        "approvalsReviewer": "user",
        "sandbox": _PERMISSIONS[plan.mode].sandbox,
        "config": config,
    }


def _restrained(server: McpServer, mode: Mode) -> dict[str, object]:
    if _is_ours(server):
        return {"enabled": False}
    if mode == "yolo":
        return {}
    return {
        "default_tools_approval_mode": "prompt",
        "tools": {tool: {"approval_mode": "prompt"} for tool in server.tools or ()},
    }


def _is_ours(server: McpServer) -> bool:
    """Is it `zsupervisor … mcp`? One pattern for both words would take quadratic time."""
    line = " ".join([server.command or "", *(server.args or ())])
    program = next((name for name in _OUR_NAME.finditer(line) if name["ends_word"]), None)
    return bool(program and _MCP.search(line, program.start("ends_word")))


def mismatches(plan: Plan, model: Model, settings: Settings, opened: OpenedThread) -> Iterator[str]:
    """Each way in which the thread that Codex opened is not the one that we asked for."""
    permissions = _PERMISSIONS[plan.mode]
    wanted_and_found: dict[str, tuple[object, object]] = {
        "thread": (plan.resume, opened.thread.id),
        "directory": (plan.directory, opened.cwd),
        "provider": (model.provider_id, opened.model_provider),
        "model": (model.model_id, opened.model),
        "reasoning effort": (model.reasoning_level, opened.reasoning_effort),
        "approval policy": (permissions.approval_policy, opened.approval_policy),
        "approvals reviewer": ("user", opened.approvals_reviewer),
        "sandbox": (permissions.sandbox_read_back, opened.sandbox.type),
        "network access": (False if plan.mode == "plan" else None, opened.sandbox.network_access),
        "agents.enabled": (False, settings.agents and settings.agents.enabled),
    }
    for name, (wanted, found) in wanted_and_found.items():
        if wanted is not None and found != wanted:
            yield f"{name} {found!r} instead of {wanted!r}"
    for name in _FEATURES_OFF:
        if (settings.features or {}).get(name) != Raw(b"false"):
            yield f"feature {name} still on"


def approving_hook(hooks: Iterable[Hook]) -> str | None:
    """The problem, if a hook would see permission requests before we do."""
    for hook in hooks:
        runs = hook.enabled and hook.trust_status not in ("untrusted", "modified")
        if runs and hook.event_name == "permissionRequest":
            return (
                f"The PermissionRequest hook in {hook.source_path} could approve in your place;"
                " disable it, or give the profile a CODEX_HOME of its own"
            )
    return None


def config_folders(layers: Iterable[Layer]) -> Iterator[Path]:
    for layer in layers:
        if layer.disabled_reason is None:
            if layer.name.file:
                yield Path(layer.name.file).parent
            elif layer.name.dot_codex_folder:
                yield Path(layer.name.dot_codex_folder)


def approving_rules(folders: Iterable[Path]) -> str | None:
    """Blocking. The problem, if a rules file allows commands.

    Codex runs those unasked and outside its sandbox, and app-server cannot be told not to.
    """
    all_read, otherwise = b"", "or give the profile a CODEX_HOME of its own"
    try:
        for path in sorted({path for each in folders for path in _rules_files(each)}):
            if not path.is_file():  # a pipe would never end
                return f"{path} is no regular file, so it cannot be checked; remove it, {otherwise}"
            with path.open("rb") as file:
                all_read += (source := file.read(_RULES_BYTES + 1))
            lines = len(all_read.splitlines()) + all_read.count(b";")
            if len(all_read) > _RULES_BYTES or lines > _RULES_LINES:
                return (
                    f"With {path}, Codex's rules are too long to check (over {_RULES_BYTES:,} bytes"
                    f" or {_RULES_LINES:,} lines); shorten them, {otherwise}"
                )
            if not _only_restricts(source):
                return (
                    f"{path} may let commands run unasked and outside the sandbox; move its"
                    f" allow rules to the profile's `approve` list, {otherwise}"
                )
    except (OSError, ValueError) as error:  # the latter, for a NUL in a folder's name
        return f"Codex's rules cannot be checked ({error}); correct that, {otherwise}"
    return None


def _rules_files(folder: Path) -> list[Path]:
    """Not by `glob`, which takes a folder that it may not read for an empty one."""
    try:
        return [path for path in (folder / "rules").iterdir() if path.name.endswith(".rules")]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _only_restricts(source: bytes) -> bool:
    """Does each use of `prefix_rule` spell out another decision than the default, `allow`?"""
    try:
        nodes = list(ast.walk(ast.parse(source)))  # Starlark has Python's syntax
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    restricting = {
        call.func
        for call in nodes
        if isinstance(call, ast.Call)
        for keyword in call.keywords
        if keyword.arg == "decision"
        and isinstance(keyword.value, ast.Constant)
        and keyword.value.value in ("prompt", "forbidden")
    }
    uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == "prefix_rule"}
    return uses <= restricting
