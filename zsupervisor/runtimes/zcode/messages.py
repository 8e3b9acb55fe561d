"""The few fields that we read of what ZCode sends. Everything else is skipped undecoded."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from ...contract.models import CatalogModel, ReasoningLevel
from ...contract.task import Model
from ...wire.parts import Count, Name, lenient
from ..common import NAME_LIMIT

_NULL = Raw(b"null")
_Id = Annotated[str, Meta(min_length=1, max_length=NAME_LIMIT)]


class Message(Struct, rename="camel", gc=False):
    pass


# Results


class _Options(Message):
    reasoning_level: Name | None = None


class Selection(Message):
    provider_id: Name
    model_id: Name
    options: _Options | None = None
    variant: Name | None = None  # an old build's reasoning level

    def as_model(self) -> Model:
        level = self.options.reasoning_level if self.options else self.variant
        return Model(self.provider_id, self.model_id, level)


class _Level(Message):
    value: Name
    label: str | None = None


class _Reasoning(Message):
    levels: list[_Level] = []
    default_level: Name | None = None


class Offer(Message):
    ref: Selection
    label: str | None = None
    provider_label: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning: _Reasoning | None = None
    disabled_reason: str | None = None

    def as_entry(self) -> CatalogModel:
        reasoning = self.reasoning or _Reasoning()
        levels = [ReasoningLevel(each.value, each.label or each.value) for each in reasoning.levels]
        return CatalogModel(
            self.ref.provider_id,
            self.ref.model_id,
            self.label or self.ref.model_id,
            self.provider_label,
            self.context_window,
            self.max_output_tokens,
            levels or None,
            reasoning.default_level,
            self.disabled_reason,
        )


class _ModelSettings(Message):
    current: Selection | None = None
    available: list[Offer] = []


class _Current(Message):
    current: Name | None = None


class Settings(Message):
    model: _ModelSettings = field(default_factory=_ModelSettings)
    mode: _Current = field(default_factory=_Current)
    thought_level: _Current = field(default_factory=_Current)

    @property
    def catalog(self) -> list[CatalogModel]:
        return [offer.as_entry() for offer in self.model.available]


class WorkspaceState(Message):
    settings: Settings = field(default_factory=Settings)


class Job(Message):
    """Background work, in a snapshot or as the payload of a `session.updated`."""

    task_id: Name | None = None
    status: str | None = None
    task_kind: str | None = None
    tool_name: str | None = None

    @property
    def is_agent(self) -> bool:
        return self.task_kind != "bash" if self.task_kind else self.tool_name in ("Agent", "Task")


class _Workspace(Message):
    workspace_identity: str | None = None


class SessionInfo(Message):
    session_id: _Id
    workspace: _Workspace = field(default_factory=_Workspace)


class _Projection(Message):
    background_jobs: list[Job] = []


class Position(Message):
    event_seq: int | None = None


class Snapshot(Message):
    session: SessionInfo
    settings: Settings = field(default_factory=Settings)
    projection: _Projection = field(default_factory=_Projection)
    runtime: Position = field(default_factory=Position)


class _Described(Message):
    session_id: str | None = None
    status: str | None = None
    model: Raw = _NULL


class Reading(Message):
    """A snapshot as the terminal worker takes it, whose runtime may be no official build."""

    session: _Described = field(default_factory=_Described)
    settings: Settings = field(default_factory=Settings)

    async def selection(self) -> Selection | None:
        return self.settings.model.current or await lenient(self.session.model, Selection)


class Pushed(Message):
    status: str | None = None


class Sent(Message):
    accepted: bool = True


class Replayed(Message):
    events: list[Raw]


# Notifications


class _Patch(Message):
    status: str | None = None


class StateChange(Message):
    session_id: str | None = None
    reason: str | None = None
    patch: _Patch = field(default_factory=_Patch)


class Event(Message):
    type: str
    session_id: str | None = None
    seq: Count | None = None
    turn_id: Name | None = None
    payload: Raw = Raw(b"{}")


class Streamed(Message):
    kind: str
    delta: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None


class ToolUpdate(Message):
    kind: str
    tool_call_id: str | None = None
    tool_name: str | None = None


class Resolved(Message):
    request_id: str | None = None


class _Tokens(Message):
    total_tokens: Count = 0


class Update(Job):
    """`session.updated`, a catch-all."""

    type: str | None = None  # only on reports of the network's state, which repeat the usage
    usage: _Tokens | None = None


class Started(Message):
    input_id: str | None = None
    input_source: str | None = None
    background_source: str | None = None


class Ended(Message):
    """`turn.completed` and `turn.failed`. Salvage it: no odd field may keep a turn from ending."""

    input_id: str | None = None
    result_type: str | None = None
    response: str = ""
    token_count: Count | None = None
    tool_call_count: Count | None = None
    usage: Raw = _NULL
    error: Raw = _NULL
    background_subagent_result_consumed: bool = False


class Attribution(Message):
    provider_error_code: str | int = ""
    status_code: str | int = ""
    reason: str | int = ""


class TurnError(Message):
    type: str | int = ""
    code: str | int = ""
    message: str | int = ""
    underlying_error_message: str | int = ""  # the cause, where `message` only names its class
    attribution: Raw = _NULL


# Reverse requests


class Schema(Message):
    interaction: str | None = None


class Asked(Message):
    request_id: Name | int | None = None
    session_id: str | None = None
    tool_name: str | None = None
    input: Raw = _NULL
    schema: Raw = _NULL


class ToolInput(Struct):
    command: Raw = Raw()
    file_path: Raw = Raw()


class PreferencesWanted(Message):
    scope: str | None = None


class HeadersWanted(Message):
    provider_id: Name | None = None
    reason: str | None = None
