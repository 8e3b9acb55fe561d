"""One turn, followed through Codex's notifications."""

import msgspec
import trio
from msgspec import Raw

from ...contract.errors import AttemptError
from ...contract.text import clip
from ...wire.parts import decode, lenient
from ..common import (
    CAPTURE_LIMIT,
    NAME_LIMIT,
    QUOTA_MESSAGE,
    announce_output,
    announce_tool_call,
    announce_tool_state,
    cap_response,
    readable_error,
    says_quota_is_gone,
)
from ..seam import Host, Ready, Turn
from .messages import (
    AboutItem,
    AboutTurn,
    Delta,
    ErrorNotice,
    InThread,
    Item,
    Rerouted,
    TurnError,
    TurnState,
    UsageUpdate,
)
from .patches import Patches

_TOOLS = {
    "commandExecution": "Bash",
    "fileChange": "Write",
    "webSearch": "WebSearch",
    "imageView": "ViewImage",
    "imageGeneration": "GenerateImage",
    "sleep": "Sleep",
}
_QUOTA_CODES = {
    "usageLimitExceeded",
    "apiKeySpendLimitExceeded",
    "projectSpendLimitExceeded",
    "organizationSpendLimitExceeded",
}


class TurnTracker:
    """Tells the host what happens in a thread, until its one turn has an outcome."""

    def __init__(self, host: Host, ready: Ready) -> None:
        self.running_id: str | None = None  # for as long as Codex may be working on it
        self.patches = Patches()
        self.outcome: Turn | None = None
        self._ended = trio.Event()
        self._host = host
        self._ready = ready
        self._id: str | None = None
        self._speaking: int | None = None  # the hash of the id that text last came from
        self._response = ""
        self._tokens_before: dict[str, int] | None = None
        self._usage: dict[str, int] = {}

    def bind(self, turn_id: str) -> None:
        if self._id is None:
            self._id = self.running_id = turn_id

    async def wait(self) -> Turn:
        await self._ended.wait()
        assert self.outcome is not None
        return self.outcome

    async def on_notification(self, method: str, params: Raw) -> None:
        if method == "item/agentMessage/delta":  # nearly all the traffic, so decoded only once
            delta = await decode(params, Delta)
            if self.outcome is None and delta.thread_id == self._ready.session_id:
                self._say(delta.item_id, delta.delta)
            return
        if method in ("item/started", "item/completed"):  # decoded once too: these can be large
            about = await decode(params, AboutItem)
            if self.outcome is None and about.thread_id == self._ready.session_id:
                if method == "item/started":
                    self._on_item_started(about.item)
                else:
                    self._on_item_completed(about.item)
            return
        thread_id = (await decode(params, InThread)).thread_id
        if self.outcome or thread_id != self._ready.session_id:
            return
        match method:
            case "turn/started":
                self.bind((await decode(params, AboutTurn)).turn.id)
                self._host.emit("turn_started", "The turn has started", turn_id=self._public_id)
            case "thread/tokenUsage/updated":
                self._on_usage(await decode(params, UsageUpdate))
            case "error" if (notice := await decode(params, ErrorNotice)).will_retry:
                self._host.note(f"retrying after {_describe(notice.error)}")
            case "model/rerouted":
                self._on_rerouted(await decode(params, Rerouted))
            case "turn/completed":
                if (turn := (await decode(params, AboutTurn)).turn).id == self._id:
                    self._on_end(turn, await lenient(readable_error(turn.error), TurnError))

    @property
    def _public_id(self) -> str | None:
        return self._id and clip(self._id, NAME_LIMIT)

    def _say(self, message_id: str, text: str) -> None:
        if self._speaking is None:
            announce_output(self._host, self._ready)
        elif self._speaking != hash(message_id):
            self._host.say("\n")
        self._speaking = hash(message_id)
        self._host.say(text)

    def _on_item_started(self, item: Item) -> None:
        if item.changes:
            self.patches.add(item.id, item.changes)
        if tool := _tool_name(item):
            announce_tool_call(self._host, tool, clip(item.id, NAME_LIMIT))
            announce_tool_state(self._host, tool, clip(item.id, NAME_LIMIT), "started")

    def _on_item_completed(self, item: Item) -> None:
        self.patches.forget(item.id)
        if tool := _tool_name(item):
            state = "error" if item.status in ("failed", "declined") else "result"
            announce_tool_state(self._host, tool, clip(item.id, NAME_LIMIT), state)
        elif item.type == "agentMessage" and item.text:
            if self._speaking != hash(item.id):  # it was not streamed
                self._say(item.id, item.text)
            aside = item.phase == "commentary" or item.delivery == "async"
            if not (aside and self._response):
                self._response = item.text

    def _on_usage(self, update: UsageUpdate) -> None:
        """Codex counts over the thread's life, and repeats the count when a thread is resumed."""
        total: dict[str, int] = msgspec.to_builtins(update.token_usage.total)
        if update.turn_id != self._id:
            self._tokens_before = total
            return
        if self._tokens_before is None:
            self._tokens_before = _minus(total, msgspec.to_builtins(update.token_usage.last))
        if total != self._tokens_before:
            self._usage = _minus(total, self._tokens_before)
            self._host.spent(self._usage["totalTokens"])

    def _on_rerouted(self, rerouted: Rerouted) -> None:
        self._host.note(f"rerouted to the model {rerouted.to_model} ({rerouted.reason})")
        self._fail(
            "zcode_nonzero_exit",
            f"The provider answered with another model than {self._ready.model}, so the turn was"
            " stopped; see `zsupervisor logs`",
        )

    def _on_end(self, turn: TurnState, error: TurnError | None) -> None:
        self.running_id = None
        if turn.status == "failed":
            self._on_failure(error or TurnError("no cause was given"))
            return
        self._host.emit(
            "turn_completed",
            "The turn has ended",
            turn_id=self._public_id,
            token_count=self._usage.get("totalTokens"),
            usage=self._usage or None,
        )
        if turn.status == "completed":
            self._end()
        else:
            self._host.note(f"the turn ended as {turn.status}")
            self._end(AttemptError("zcode_nonzero_exit", "The turn was interrupted"), exit_code=1)

    def _on_failure(self, error: TurnError) -> None:
        self._host.note(f"the turn failed: {_describe(error)}")
        code, status = _classify(error)
        if code in _QUOTA_CODES or says_quota_is_gone(error.message):
            self._fail("zcode_usage_exhausted", QUOTA_MESSAGE)
        elif code == "unauthorized" or status == 401:
            advice = "run `codex login` or correct the key"
            message = f"The provider rejected Codex's credentials; {advice}"
            self._fail("zcode_nonzero_exit", message, key_rejected=True)
        elif code == "rateLimitExceeded" or status == 429:
            advice = "continue the task later, or lower the profile's `max_workers`"
            self._fail("zcode_nonzero_exit", f"The provider is limiting requests; {advice}")
        elif code == "modelNotFound":
            message = f"The provider has no model {self._ready.model}; see `zsupervisor models`"
            self._fail("zcode_nonzero_exit", message)
        else:
            self._fail("zcode_nonzero_exit", "The turn failed; see `zsupervisor logs`")

    def _fail(self, code: str, message: str, *, key_rejected: bool = False) -> None:
        self._host.emit("turn_failed", "The turn failed", error_code=code)
        self._end(AttemptError(code, message), exit_code=None, key_rejected=key_rejected)

    def _end(
        self,
        error: AttemptError | None = None,
        *,
        exit_code: int | None = 0,
        key_rejected: bool = False,
    ) -> None:
        self.outcome = Turn(
            responses=[cap_response(self._response)],
            turn_id=self._public_id,
            usage=self._usage,
            error=error,
            exit_code=exit_code,
            key_rejected=key_rejected,
            truncated=len(self._response) > CAPTURE_LIMIT,
        )
        self.patches.clear()
        self._ended.set()


def _tool_name(item: Item) -> str | None:
    if item.type == "mcpToolCall":
        return clip(f"mcp__{item.server}__{item.tool}", NAME_LIMIT)
    return _TOOLS.get(item.type)


def _minus(total: dict[str, int], earlier: dict[str, int]) -> dict[str, int]:
    return {name: max(count - earlier[name], 0) for name, count in total.items()}


def _classify(error: TurnError) -> tuple[str | None, int | None]:
    """Codex's code for the error, and the HTTP status if there was one."""
    info = error.codex_error_info
    if isinstance(info, dict):
        code, about = next(iter(info.items()), (None, None))
        return code, about.get("httpStatusCode") if isinstance(about, dict) else None
    return info, None


def _describe(error: TurnError) -> str:
    code, status = _classify(error)
    parts = (code, status and f"HTTP {status}", error.message, error.additional_details)
    return ": ".join(str(part) for part in parts if part)
