"""Codex's requests, put to the host in the shape that ZCode's have."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec
import trio
from msgspec import Raw

from ...contract.interactions import RequestKind
from ...wire.pace import give_way
from ...wire.parts import decode
from ...wire.peer import RequestId, RpcError
from ..common import COMMAND_LIMIT
from ..decisions import Decisions
from ..seam import Action, Answer, Host, Plan, Request
from .install import codex_home
from .messages import CommandApproval, Elicitation, PatchApproval, Questions
from .patches import Patches, whole_diff

_SHLEX_COST = 32  # what a character costs it, in bytes of any other pass
_OPTIONS = [
    {"optionId": "allow_once", "kind": "allow_once", "name": "Allow once"},
    {"optionId": "deny", "kind": "deny", "name": "Deny"},
]
_SYSTEM_SHELLS = frozenset(
    f"{folder}/{shell}" for folder in ("/bin", "/usr/bin") for shell in ("bash", "sh", "zsh")
)


class Approvals:
    """Answers the requests of one thread. Every grant is for that one request.

    Each is read in full before it waits, so that nothing decoded is kept meanwhile.
    """

    def __init__(self, plan: Plan, host: Host, thread_id: str, patches: Patches) -> None:
        self._plan = plan
        self._host = host
        self._thread_id = thread_id
        self._patches = patches
        self._decisions = Decisions(host)

    def withdraw(self, id: RequestId) -> None:
        self._decisions.retire(_key(id))

    def close(self) -> None:
        self._decisions.close()

    async def answer(self, id: RequestId, method: str, params: Raw) -> object:
        """Raises `RpcError` for what we do not understand, `LeaveUnanswered` once withdrawn."""
        key = _key(id)
        match method:
            case "item/commandExecution/requestApproval":
                return {"decision": await self._verdict(await self._read_command(key, params))}
            case "item/fileChange/requestApproval":
                return {"decision": await self._verdict(await self._read_patch(key, params))}
            case "mcpServer/elicitation/request":
                return {"action": await self._verdict(await self._read_tool_call(key, params))}
            case "item/tool/requestUserInput":
                answer = await self._decisions.ask(await self._read_questions(key, params))
                return {"answers": await _answers_by_id(params, answer)}
        self._host.note(f"refused the request {method}")
        raise RpcError(-32601, "zsupervisor does not answer this request")

    async def _verdict(self, asked: Request | bool) -> str:
        """A bool is a decision that needs nobody."""
        granted = asked if isinstance(asked, bool) else (await self._decisions.ask(asked)).granted
        return "accept" if granted else "decline"

    async def _read_command(self, key: str, params: Raw) -> Request:
        asked = await decode(params, CommandApproval)
        script = await _script(asked.command or "", self._plan.environment.get("SHELL"))
        extras = _present(
            kind=None if asked.kind == "command" else asked.kind,
            environment=None if asked.environment_id == "local" else asked.environment_id,
            additional_permissions=asked.additional_permissions,
            network=asked.network_approval_context,
        )
        plain = script and asked.cwd and not extras
        return self._permission(
            key,
            asked.thread_id,
            Action("Bash", command=script, cwd=asked.cwd) if plain else None,
            toolCallId=asked.item_id,
            toolName="Bash",
            reason=asked.reason or "Codex wants to run a command",
            input=_present(command=script or asked.command, cwd=asked.cwd, **extras),
        )

    async def _read_patch(self, key: str, params: Raw) -> Request | bool:
        asked = await decode(params, PatchApproval)
        changes = await self._patches.take(asked.item_id)
        if not changes:
            self._host.note("declined a patch that Codex had not announced, or too large to keep")
            return False
        paths = tuple(
            path for change in changes for path in (change.path, change.kind.move_path) if path
        )
        plain = asked.grant_root is None and asked.thread_id == self._thread_id
        unasked = plain and self._plan.mode == "edit"
        if unasked and await trio.to_thread.run_sync(_are_project_files, paths, self._plan):
            return not self._decisions.closed
        return self._permission(
            key,
            asked.thread_id,
            Action("Write", paths=paths) if plain else None,
            toolCallId=asked.item_id,
            toolName="Write",
            reason=asked.reason or "Codex wants to change files",
            input=_present(
                # A host that reads only `file_path` must not take one file for the whole patch.
                file_path=paths[0] if len(paths) == 1 else None,
                file_paths=paths,
                grant_root=asked.grant_root,
                diff=await whole_diff(changes),
            ),
        )

    async def _read_tool_call(self, key: str, params: Raw) -> Request | bool:
        """Codex asks for an MCP tool's approval as if the server had a form to fill in."""
        asked = await decode(params, Elicitation)
        meta = asked.meta
        if meta is None or meta.codex_approval_kind != "mcp_tool_call":
            self._host.note(f"declined a form from the MCP server {asked.server_name}")
            return False
        return self._permission(
            key,
            asked.thread_id,
            None,
            toolName=f"mcp__{asked.server_name}__{meta.tool_name or 'tool'}",
            reason=asked.message,
            input=meta.tool_params,
        )

    async def _read_questions(self, key: str, params: Raw) -> Request:
        asked = await decode(params, Questions)
        questions = [
            {
                "question": question.question,
                "header": question.header,
                "options": [
                    {
                        "value": choice.label,
                        "label": choice.label,
                        "description": choice.description,
                    }
                    for choice in question.options or ()
                ],
            }
            for question in asked.questions
        ]
        return self._request(
            key,
            "question",
            asked.thread_id,
            None,
            toolCallId=asked.item_id,
            toolName="AskUserQuestion",
            questions=questions,
        )

    def _permission(
        self, key: str, thread_id: str, action: Action | None, /, **params: object
    ) -> Request:
        return self._request(key, "permission", thread_id, action, **params, options=_OPTIONS)

    def _request(
        self,
        key: str,
        kind: RequestKind,
        thread_id: str,
        action: Action | None,
        /,
        **params: object,
    ) -> Request:
        name = "requestPermission" if kind == "permission" else "requestUserInput"
        encoded = Raw(msgspec.json.encode(_present(sessionId=thread_id, **params)))
        foreign = thread_id != self._thread_id
        return Request(key, f"interaction/{name}", kind, encoded, action, foreign)


def _key(id: RequestId) -> str:
    return f"rpc-{id}"


async def _answers_by_id(params: Raw, answer: Answer) -> dict[str, object]:
    if not (answer.granted and (given := answer.answers)):
        return {}
    questions = (await decode(params, Questions)).questions
    return {q.id: {"answers": [given[q.question]]} for q in questions if q.question in given}


def _present(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


async def _script(command: str, login_shell: str | None) -> str | None:
    """The script in `/bin/bash -lc SCRIPT`, if that is all that would run.

    Codex may find its shell on PATH, so a `bash` from anywhere else stays in plain sight.
    """
    if len(command) > COMMAND_LIMIT:  # and `shlex` takes quadratic time
        return None
    await give_way(_SHLEX_COST * len(command))
    try:
        shell, flag, script = shlex.split(command)
    except ValueError:
        return None
    trusted = shell in _SYSTEM_SHELLS or shell == login_shell
    return script if trusted and flag in ("-c", "-lc") else None


def _are_project_files(paths: Sequence[str], plan: Plan) -> bool:
    """Blocking. Do all lie in the directory, even through symlinks, and is none hidden?

    What runs code or grants permissions is hidden: `.git`, `.codex`, `.config` and the like.
    """
    home = os.path.realpath(codex_home(plan.environment))
    for path in paths:
        named = Path(plan.directory, path)
        for form in (named, Path(os.path.realpath(named))):
            if not form.is_relative_to(plan.directory) or form.is_relative_to(home):
                return False
            if any(part.startswith(".") for part in form.relative_to(plan.directory).parts):
                return False
    return True
