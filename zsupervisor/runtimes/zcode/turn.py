"""One prompt's turn, and the turns that its subagents start, followed through their events."""

import uuid
from collections import Counter
from collections.abc import Callable

import trio
from msgspec import Raw

from ...contract.errors import AttemptError
from ...contract.text import clip
from ...contract.usage import public_usage
from ...wire.parts import decode, lenient, salvage
from ..common import (
    CAPTURE_LIMIT,
    NAME_LIMIT,
    announce_output,
    announce_tool_call,
    announce_tool_state,
    cap_response,
    readable_error,
    remember,
)
from ..seam import Host, Ready, Turn
from .failure import Failure, classify
from .jobs import Subagents
from .messages import Ended, Event, Resolved, Started, Streamed, ToolUpdate, Update
from .requests import Requests

_OPEN_STATES = ("scheduled", "started", "progress")
_CLOSED_STATES = ("result", "error")
_OTHER_ENDINGS = {
    "cancelled": "was cancelled",
    "error_max_turns": "reached ZCode's limit on model requests",
    "error_max_budget": "reached ZCode's budget",
    "error_max_tool_calls": "reached ZCode's limit on tool calls",
}
_USAGE_BYTES = 16_384
_USAGE_NAMES = 1_000
_TURN_LIMIT = 1_000


class TurnTracker:
    """Tells the host what happens, and keeps what the outcome needs. It does no I/O."""

    def __init__(
        self,
        host: Host,
        ready: Ready,
        subagents: Subagents,
        requests: Requests,
        *,
        has_history: bool,
    ) -> None:
        self.input_id = f"zsupervisor-{uuid.uuid4()}"
        self.subagents = subagents
        self.running = True  # the prompt's turn, or a later one
        self.current_id: str | None = None
        self.failure: Failure | None = None
        self.accepted = False
        self.prompt_failed = False  # said outside the event stream, perhaps with no event at all
        self.used_tools = False
        self._host = host
        self._ready = ready
        self._requests = requests
        self._has_history = has_history
        self._changed = trio.Event()
        self._ids: list[str | None] = []  # of our turns, oldest first
        self._spoke = False
        self._tool_names: dict[str | None, str] = {}  # of the calls still open
        self._responses: list[str] = []
        self._truncated = False
        self._usage: Counter[str] = Counter()
        self._other_usage: dict[str, None] = {}
        self._tokens_in_turn = 0
        self._exit_code: int | None = 0

    @property
    def outcome(self) -> Turn:
        return Turn(
            self._responses,
            _short(self._ids[0]) if self._ids else None,
            self._other_usage | self._usage,
            self.failure.error if self.failure else None,
            self._exit_code,
            key_rejected=bool(self.failure and self.failure.key_rejected),
            truncated=self._truncated,
        )

    @property
    def turn_count(self) -> int:
        return len(self._ids)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    def on_state(self, reason: str | None) -> None:
        """`prompt_completed` means nothing: old builds also send it before the turn."""
        if reason == "prompt_started":
            self.accepted = True
        elif reason == "prompt_failed" and self.accepted and not self._responses:
            self.prompt_failed = True
            self._wake()

    async def on_event(self, event: Event) -> None:
        """Reads all of it first, so that no other task sees an event half applied."""
        if self.failure:
            return
        kind = event.type
        if kind == "turn.started":
            self._on_started(event, await lenient(event.payload, Started) or Started())
        elif not self._is_ours(event.turn_id):
            return
        elif kind == "model.streaming":
            self._on_streamed(await decode(event.payload, Streamed))
        elif kind == "tool.updated":
            self._on_tool(await decode(event.payload, ToolUpdate))
        elif kind == "session.updated":
            self._on_update(await decode(event.payload, Update))
        elif kind == "permission.resolved":
            resolved = await decode(event.payload, Resolved)
            self._requests.decisions.withdraw(resolved.request_id or "")
        elif kind in ("turn.completed", "turn.failed"):
            ended = await salvage(event.payload, Ended)
            if self._ends_our_turn(event, ended):
                failure = await self.diagnose(ended.error) if kind == "turn.failed" else None
                self._on_ended(event, ended, failure, await _read_usage(ended.usage))

    async def diagnose(self, error: Raw) -> Failure:
        withheld = self._requests.withheld_keys.get(self._ready.model.provider_id)
        return await classify(readable_error(error), withheld)

    def fail(self, failure: Failure) -> None:
        self._host.note(f"the turn failed: {failure.diagnosis or 'ZCode gave no cause'}")
        self._host.emit("turn_failed", "The turn failed", error_code=failure.error.code)
        self.failure, self._exit_code, self.running = failure, None, False
        self._wake()

    def _is_ours(self, turn_id: str | None) -> bool:
        """A subagent's events name the turn that started it, even once that is over."""
        if not self._ids:
            return not self._has_history
        return turn_id in self._ids or turn_id is None or self.current_id is None

    def _on_started(self, event: Event, started: Started) -> None:
        automatic = started.input_source in ("background_task", "subagent_message")
        if not self._ids:
            if automatic or started.input_id not in (None, self.input_id):
                self._has_history = True
                return
        elif self.running or (event.turn_id and event.turn_id in self._ids):
            return
        elif started.background_source == "subagent":  # not its messages, nor a stall reminder
            self.subagents.results_taken += 1
        elif started.background_source == "bash" and not self.subagents.pending:
            return  # a shell job does not keep the attempt open
        self._bind(event.turn_id)
        self._host.emit(
            "turn_started",
            "Background work started a turn" if automatic else "The turn has started",
            turn_id=_short(event.turn_id),
            event_seq=event.seq,
        )

    def _bind(self, turn_id: str | None) -> None:
        self._ids.append(turn_id)
        self.current_id, self.running = turn_id, True
        self._wake()

    def _on_streamed(self, streamed: Streamed) -> None:
        if streamed.kind == "text_delta":
            if not self._spoke:
                self._spoke = True
                announce_output(self._host, self._ready)
            if streamed.delta:
                self._host.say(streamed.delta)
        elif streamed.kind == "tool_call":
            self.used_tools = True
            name = _short(streamed.tool_name) or "tool"
            announce_tool_call(self._host, name, _short(streamed.tool_call_id))

    def _on_tool(self, update: ToolUpdate) -> None:
        if update.kind not in (*_OPEN_STATES, *_CLOSED_STATES):
            return
        self.used_tools = True
        call_id = _short(update.tool_call_id)
        known = self._tool_names.pop(call_id, "tool")  # only `scheduled` is sure to name it
        name = _short(update.tool_name) or known
        if update.kind in _OPEN_STATES:
            remember(self._tool_names, call_id, name)
        announce_tool_state(self._host, name, call_id, update.kind)

    def _on_update(self, update: Update) -> None:
        if update.task_id:
            self.subagents.update(update)
            self._wake()
        elif update.usage and update.type is None:
            self._tokens_in_turn += update.usage.total_tokens
            self._host.spent(self._usage["totalTokens"] + self._tokens_in_turn)

    def _ends_our_turn(self, event: Event, ended: Ended) -> bool:
        return (
            self.running
            and (not self.current_id or event.turn_id in (None, self.current_id))
            and (self.turn_count > 1 or ended.input_id in (None, self.input_id))
        )

    def _on_ended(
        self, event: Event, ended: Ended, failure: Failure | None, usage: dict[str, object]
    ) -> None:
        if not self._ids:
            self._bind(event.turn_id)
            self._host.emit("turn_binding_compat", "ZCode ended a turn that it had not announced")
        if failure:
            self.fail(failure)
            return
        if self.turn_count == 1 and ended.background_subagent_result_consumed:
            self.subagents.results_taken += 1
        self._keep_response(ended.response)
        self._host.emit(
            "turn_completed",
            "The turn has ended",
            token_count=ended.token_count,
            tool_call_count=ended.tool_call_count,
            event_seq=event.seq,
            turn_id=_short(event.turn_id),
            usage=self._add_usage(usage) or None,
        )
        self._judge(ended.result_type)
        self.running = self.prompt_failed = False
        self._wake()

    def _judge(self, result_type: str | None) -> None:
        if not result_type:
            message = "ZCode ended the turn without saying how, so it cannot count as a success"
            self.failure = Failure(AttemptError("unknown_turn_terminal", message))
            self._exit_code = None
        elif result_type != "success":
            self._host.note(f"the turn ended as {result_type}")
            message = f"The turn {_OTHER_ENDINGS.get(result_type, 'ended in an error')}"
            self.failure = Failure(AttemptError("zcode_nonzero_exit", message))
            self._exit_code = 1
        elif self.turn_count >= _TURN_LIMIT:
            message = f"Background work kept starting turns, and was stopped after {_TURN_LIMIT:,}"
            self.failure = Failure(AttemptError("zcode_nonzero_exit", message))
            self._exit_code = 1

    def _keep_response(self, response: str) -> None:
        """The limit covers all answers together. The last report counts, so the oldest go first."""
        self._truncated |= len(response) > CAPTURE_LIMIT
        self._responses.append(cap_response(response))
        while sum(map(len, self._responses)) > CAPTURE_LIMIT:
            self._truncated = True
            del self._responses[0]

    def _add_usage(self, reported: dict[str, object]) -> dict[str, int | float]:
        """Adds a turn's counts to the total, and returns them. Of the rest only names are kept."""
        counts = {name: n for name, n in public_usage(reported).items() if abs(n) <= 2**53}
        self._usage.update(counts)
        if len(self._other_usage) < _USAGE_NAMES:
            self._other_usage |= dict.fromkeys(clip(name, NAME_LIMIT) for name in reported)
        self._tokens_in_turn = 0
        if "totalTokens" in counts:
            self._host.spent(int(self._usage["totalTokens"]))
        return counts

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


async def _read_usage(raw: Raw) -> dict[str, object]:
    return (await lenient(raw, dict[str, object]) or {}) if len(raw) <= _USAGE_BYTES else {}


def _short(name: str | None) -> str | None:
    return name and clip(name, NAME_LIMIT)
