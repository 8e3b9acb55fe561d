"""What a host hands over: the task, and the model and mode it runs under."""

from typing import Annotated, Literal, Self, get_args

from msgspec import Meta, Struct

Mode = Literal["plan", "build", "edit", "yolo"]
MODES: tuple[Mode, ...] = get_args(Mode)  # least permissive first

ModelSource = Literal["task", "user_default", "zcode_default"]

DEFAULT_TIMEOUT_MS = 3_600_000

# `\Z`, because `$` would let a trailing newline through.
TaskId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]
NonBlank = Annotated[str, Meta(pattern=r"\S")]
TimeoutMs = Annotated[int, Meta(ge=60_000, le=14_400_000)]

# Marks a field that `zsupervisor mcp` neither shows to a model nor accepts from one.
SOCKET_ONLY = Meta(extra_json_schema={"x-socket-only": True})


def doc(text: str) -> Meta:
    return Meta(description=text)


class Input(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Strict: an unknown or missing field is refused."""


class Output(Struct, omit_defaults=True):
    """A field without a default is always sent, if only as null."""


class Model(Input):
    """A model, by the ids in the runtime's catalog."""

    provider_id: NonBlank
    model_id: NonBlank
    reasoning_level: NonBlank | None = None

    @classmethod
    def parse(cls, spec: str) -> Self:
        provider, _, model = spec.partition("/")
        if not (provider.strip() and model.strip()):
            raise ValueError(f"model {spec!r} must have the form provider/model")
        return cls(provider.strip(), model.strip())

    def trimmed(self) -> "Model":
        level = self.reasoning_level and self.reasoning_level.strip()
        return Model(self.provider_id.strip(), self.model_id.strip(), level)

    def __str__(self) -> str:
        return f"{self.provider_id}/{self.model_id}"


class HostOptions(Input):
    """What the user allowed an MCP server, and the defaults from its environment."""

    profiles: tuple[str, ...] = ()  # besides the default profile
    mode: Mode | None = None
    timeout_ms: TimeoutMs | None = None
    model: Model | None = None


ViaHost = Annotated[HostOptions | None, SOCKET_ONLY]
ProfileName = Annotated[str | None, doc("A configured profile; omit it for the default one.")]


class TaskPackage(Input):
    """One bounded piece of work."""

    task_id: Annotated[
        TaskId, doc("An id that no earlier task has, in any project. Reuse it only to retry.")
    ]
    workspace: Annotated[str, doc("Absolute path of the project root.")]
    objective: Annotated[NonBlank, doc("What to achieve. The agent sees none of your context.")]
    requirements: Annotated[list[str], doc("Constraints that must hold. May be empty.")]
    allowed_paths: Annotated[
        list[str], doc("Gitignore patterns for what may change. Empty allows everything.")
    ]
    forbidden_paths: Annotated[list[str], doc("Gitignore patterns for what must not change.")]
    acceptance_criteria: Annotated[list[str], doc("How you will judge the work.")]
    test_commands: Annotated[list[str], doc("Shell commands that check the work.")]
    context: Annotated[
        str | None, doc("Background, cut at 2,000 characters: put no constraint only here.")
    ] = None
    model: Annotated[Model | None, doc("Omit it for the user's default.")] = None
    worktree_path: Annotated[
        str | None, doc("Absolute path of an existing directory to work in, such as a worktree.")
    ] = None
    timeout_ms: Annotated[TimeoutMs | None, doc("Per attempt; one hour by default.")] = None
    profile: ProfileName = None
    after: Annotated[
        tuple[TaskId, ...],
        Meta(max_length=1000, description="Ids of existing tasks that must complete first."),
    ] = ()
    mode: Annotated[Mode | None, SOCKET_ONLY] = None
    host: ViaHost = None


class Continuation(Input):
    """A further attempt at a task that has ended."""

    task_id: TaskId
    feedback: Annotated[NonBlank, doc("What to change, or your decision on the agent's question.")]
    additional_requirements: tuple[str, ...] = ()
    operation_id: Annotated[
        Annotated[str, Meta(min_length=1, max_length=128)] | None,
        doc("Your own id for this call, which makes it safe to retry."),
    ] = None
    host: ViaHost = None


class Receipt(Output):
    task_id: str
    status: Literal["queued", "running"]
    created_at: str
