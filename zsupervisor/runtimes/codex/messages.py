"""The parts of Codex's messages that we read. Decoding skips the rest, tool output included.

The names follow `codex app-server generate-json-schema --experimental`.
"""

from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Raw, Struct, field

from ...wire.parts import Count, Name

T = TypeVar("T")
_Path = Annotated[str, Meta(max_length=4096)]


class Message(Struct, rename="camel"):
    pass


class Page(Message, Generic[T]):
    data: list[T]
    next_cursor: str | None = None


# Configuration. Its keys are those of config.toml, so they are not renamed.


class McpServer(Struct):
    command: str | None = None
    args: list[str] | None = None
    tools: dict[str, Raw] | None = None


class Agents(Struct):
    enabled: bool | None = None


class Provider(Struct):
    env_key: str | None = None


class ModelChoice(Struct):
    model: Name | None = None
    model_provider: Name | None = None
    model_providers: dict[str, Provider] | None = None

    @property
    def provider(self) -> str:
        return self.model_provider or "openai"


class Settings(ModelChoice):
    mcp_servers: dict[str, McpServer] | None = None
    features: dict[str, Raw] | None = None
    agents: Agents | None = None


class LayerSource(Message):
    file: str | None = None
    dot_codex_folder: str | None = None


class Layer(Message):
    name: LayerSource
    disabled_reason: str | None = None


class Configuration(Message):
    config: Settings
    layers: list[Layer]


class Hook(Message):
    event_name: str
    enabled: bool
    trust_status: str
    source_path: str


class Hooks(Message):
    hooks: list[Hook]


class Effort(Message):
    reasoning_effort: str


class ListedModel(Message):
    model: str
    display_name: str
    supported_reasoning_efforts: list[Effort]
    default_reasoning_effort: str


# Threads and turns.


class Identified(Message):
    id: Name


class Sandbox(Message):
    type: Name
    network_access: bool | Name = False


class OpenedThread(Message):
    thread: Identified
    cwd: _Path
    model: Name
    model_provider: Name
    approval_policy: Name | dict[str, Raw]
    approvals_reviewer: Name
    sandbox: Sandbox
    reasoning_effort: Name | None = None


class TurnError(Message):
    message: str
    codex_error_info: str | dict[str, Any] | None = None  # the schema allows any object
    additional_details: str | None = None


class TurnState(Message):
    id: Name
    status: str
    error: Raw = Raw(b"null")  # no odd error may keep a turn from ending


class AboutTurn(Message):
    turn: TurnState


class InThread(Message):
    thread_id: str | None = None


class ChangeKind(Struct):
    type: Name
    move_path: _Path | None = None


class Change(Message):
    path: _Path
    kind: ChangeKind
    diff: Raw


class Item(Message):
    type: str
    id: str  # a tool call's is the provider's, and may carry a signature of many kilobytes
    status: str | None = None
    text: str = ""
    phase: str | None = None
    delivery: str | None = None
    server: str | None = None
    tool: str | None = None
    changes: list[Raw] = []  # of `Change`


class AboutItem(Message):
    thread_id: str
    item: Item


class Delta(Message):
    thread_id: str
    item_id: str
    delta: str


class Tokens(Message):
    input_tokens: Count
    cached_input_tokens: Count
    output_tokens: Count
    reasoning_output_tokens: Count
    total_tokens: Count


class TokenUsage(Message):
    total: Tokens  # of the thread's whole life
    last: Tokens  # of the latest request to the model


class UsageUpdate(Message):
    turn_id: str
    token_usage: TokenUsage


class Rerouted(Message):
    to_model: str
    reason: str


class ErrorNotice(Message):
    error: TurnError
    will_retry: bool


class Resolved(Message):
    request_id: int | Name


# Requests from Codex.


class CommandApproval(Message):
    thread_id: str
    item_id: str
    kind: str = "command"
    command: str | None = None
    cwd: str | None = None
    reason: str | None = None
    environment_id: str | None = None
    additional_permissions: dict[str, Raw] | None = None
    network_approval_context: dict[str, Raw] | None = None


class PatchApproval(Message):
    thread_id: str
    item_id: str
    reason: str | None = None
    grant_root: str | None = None


class ElicitationMeta(Struct):
    codex_approval_kind: str | None = None
    tool_name: str | None = None
    tool_params: Raw = Raw(b"{}")


class Elicitation(Message):
    thread_id: str
    server_name: str
    message: str | None = None
    meta: ElicitationMeta | None = field(default=None, name="_meta")


class Choice(Message):
    label: str
    description: str


class Question(Message):
    id: Name
    header: str
    question: str
    options: list[Choice] | None = None


class Questions(Message):
    thread_id: str
    item_id: str
    questions: list[Question]
