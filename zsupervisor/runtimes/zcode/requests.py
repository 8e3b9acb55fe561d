"""The answers to what ZCode asks of its host."""

import os
from collections.abc import Callable

from msgspec import Raw

from ...contract.interactions import PARAMS_BYTES, RequestKind
from ...contract.text import clip
from ...wire.parts import decode, lenient
from ...wire.peer import RequestId, RpcError
from ..common import COMMAND_LIMIT, NAME_LIMIT, remember
from ..decisions import Decisions
from ..seam import Action, Answer, Binding, Host, Request
from .account import Account
from .messages import Asked, HeadersWanted, Schema, ToolInput

_PERMISSION = "interaction/requestPermission"
_USER_INPUT = "interaction/requestUserInput"

_FIXED_ANSWERS: dict[str, object] = {
    "session/requestRuntimePreferences": {
        "nativeSearchEnhancementsEnabled": False,
        "memoryEnabled": False,
        "askUserQuestionAutoResolutionEnabled": False,
    },
    "interaction/requestOfficialMcpAuthHeaders": {
        "ok": False,
        "reason": "official_auth_unavailable",
    },
    "session/readReplyLanguage": {"language": None},
}
_NO_BROWSER = {
    "ok": False,
    "elapsedMs": 0,
    "error": {"code": "backend_unavailable", "message": "There is no browser"},
}
# Without a reason, ZCode tells the model to stop and wait, and no report would come.
_DENIED = "This was denied and did not run. Do not work around it; name it in your final answer."
_NOT_APPROVED = "The plan was not approved."
_GIVE_UP = "Change nothing and propose no other plan; say so in your final answer."
_PLAIN_COMMAND_KEYS = {"command", "description", "timeout", "run_in_background"}


class Requests:
    def __init__(self, host: Host, account: Account | None, binding: Callable[[], Binding]) -> None:
        self._host = host
        self._account = account
        self._binding = binding
        self.decisions = Decisions(host)
        self.plan_feedback = False  # is this build known to take other text as a plan's refusal?
        self.withheld_keys: dict[str | None, str] = {}  # why, for each provider now refused one

    async def answer(self, id: RequestId, method: str, params: Raw) -> object:
        browser = self._host.browser
        if method in _FIXED_ANSWERS:
            return _FIXED_ANSWERS[method]
        if method in (_PERMISSION, _USER_INPUT):
            request = await self._read(id, method, params)
            return self._reply(request.kind, await self.decisions.ask(request))
        if method == "interaction/requestProviderRuntimeHeaders":
            return self._headers(await decode(params, HeadersWanted))
        if method.startswith("interaction/browser") and len(params) > PARAMS_BYTES:
            raise RpcError(-32602, f"A browser request may take {PARAMS_BYTES:,} bytes at most")
        if method == "interaction/browserList":
            return await browser.list(params, self._binding()) if browser else {"browsers": []}
        if method == "interaction/browserExecute":
            return await browser.execute(params, self._binding()) if browser else _NO_BROWSER
        self._host.note(f"refused the request {clip(method, NAME_LIMIT)}")
        raise RpcError(-32601, "zsupervisor does not answer this request")

    async def _read(self, id: RequestId, method: str, params: Raw) -> Request:
        asked = await decode(params, Asked)
        kind: RequestKind = "permission"
        if method == _USER_INPUT:
            schema = await lenient(asked.schema, Schema) or Schema()
            kind = "plan" if schema.interaction == "plan_approval" else "question"
        foreign = asked.session_id not in (None, self._binding().session_id)
        action = await _action(asked) if kind == "permission" and not foreign else None
        return Request(str(asked.request_id or f"rpc-{id}"), method, kind, params, action, foreign)

    def _headers(self, wanted: HeadersWanted) -> object:
        account = self._account
        if account is None:
            refusal = "zsupervisor has no key for this provider; set `plan_key_file` in the profile"
        elif wanted.provider_id != account.provider_id:
            refusal = f"The profile's plan key is for {account.provider_id} only"
        elif wanted.reason != "model-request":
            refusal = "zsupervisor cannot pass a captcha or any other verification"
        else:
            self.withheld_keys.pop(wanted.provider_id, None)
            return {"headersApplied": True, "requestAuth": {"apiKey": account.key}}
        remember(self.withheld_keys, wanted.provider_id, refusal)
        self._host.note(f"refused runtime headers: {refusal}")
        return {"headersApplied": False, "errorMessage": refusal}

    def _reply(self, kind: RequestKind, answer: Answer) -> object:
        if kind == "permission":
            denial = {"decision": "deny", "reason": answer.reason or _DENIED}
            return {"decision": "allow"} if answer.granted else denial
        if kind == "plan" and answer.granted:
            return {"action": "accept", "content": {"answer": "approve"}}
        if kind == "plan" and self.plan_feedback:
            # `decline` would end the turn at once, with no report and the reason unheard.
            feedback = f"{_NOT_APPROVED} {answer.reason or _GIVE_UP}"
            return {"action": "accept", "content": {"answer": feedback}}
        if answer.granted:
            return {"action": "accept", "content": {"answers": dict(answer.answers or {})}}
        return {"action": "decline"} | ({"reason": answer.reason} if answer.reason else {})


async def _action(asked: Asked) -> Action | None:
    """None unless a command or a path tells all that the call would do."""
    given = await lenient(asked.input, ToolInput) if len(asked.input) <= PARAMS_BYTES else None
    if not (asked.tool_name and given) or len(given.command or given.file_path) > COMMAND_LIMIT:
        return None
    if given.command:
        command = await lenient(given.command, str)
        keys = await lenient(asked.input, dict[str, Raw])
        plain = command and keys and keys.keys() <= _PLAIN_COMMAND_KEYS
        return Action(asked.tool_name, command=command) if plain else None
    path = await lenient(given.file_path, str)
    # A relative path starts from wherever the agent's shell has gone.
    return Action(asked.tool_name, paths=(path,)) if path and os.path.isabs(path) else None
