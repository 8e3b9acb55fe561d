"""The parameters of every operation but submit and continue, which are in `task`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta

from .status import TaskStatus
from .task import SOCKET_ONLY, Input, Model, Output, ProfileName, TaskId, ViaHost, doc

_Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]
_FIRST_TIME, _LAST_TIME = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class Nothing(Input):
    pass


class OneTask(Input):
    task_id: TaskId


class OneAttempt(Input):
    task_id: TaskId
    attempt: Annotated[_Count | None, SOCKET_ONLY] = None  # the latest by default


class Cancellation(Input):
    task_id: TaskId
    force: Annotated[bool, SOCKET_ONLY] = False  # release a directory without proof
    host: ViaHost = None


class EventQuery(Input):
    task_id: TaskId
    after_seq: Annotated[_Count, doc("The `next_seq` of the previous page.")] = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 100
    wait_ms: Annotated[int, Meta(ge=0, le=25_000, description="Wait for a first event.")] = 0
    view: Annotated[Literal["raw", "summary"], doc("`summary` merges model output.")] = "raw"
    max_bytes: Annotated[
        Annotated[int, Meta(ge=1_024, le=33_554_432)] | None,
        doc("Caps the page's size, though it always holds one event if any is due."),
    ] = None


class Reply(Input):
    task_id: TaskId
    request_id: Annotated[
        str, Meta(min_length=1, max_length=512, description="One of the task's `pending_requests`.")
    ]
    decision: Annotated[
        Literal["allow", "deny", "accept", "decline"],
        doc("`allow` or `deny` a permission; `accept` or `decline` questions or a plan."),
    ]
    answers: Annotated[
        dict[str, str] | None, doc("To accept questions: answers keyed by the full question text.")
    ] = None
    reason: Annotated[
        Annotated[str, Meta(max_length=2_000)] | None, doc("Told to the agent with a denial.")
    ] = None
    host: ViaHost = None


class Replied(Output):
    task_id: str
    request_id: str
    state: Literal["answered"]


class WaitQuery(Input):
    task_ids: Annotated[list[TaskId], Meta(min_length=1, max_length=1_000)]
    until: Annotated[Literal["any", "all"], doc("Whether one task or all must have ended.")] = "any"
    wait_ms: Annotated[
        int,
        Meta(ge=0, le=86_400_000, description="The longest to wait; 0 only looks."),
    ] = 25_000


class ListQuery(Input):
    status: TaskStatus | None = None
    since: Annotated[
        Annotated[datetime, Meta(tz=True)] | None, doc("Created since, as 2030-01-31T08:00:00Z.")
    ] = None
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 50
    cursor: Annotated[
        Annotated[str, Meta(pattern=r"^[0-9]{1,15}$")] | None,
        doc("The `next_cursor` of the previous page."),
    ] = None
    profile: Annotated[str | None, SOCKET_ONLY] = None

    def __post_init__(self) -> None:
        if self.since and not _FIRST_TIME <= self.since <= _LAST_TIME:
            raise ValueError("since: in UTC, the year must be 1 to 9999")


class OneProfile(Input):
    profile: ProfileName = None
    host: ViaHost = None


class CatalogQuery(Input):
    workspace: Annotated[str, doc("Absolute path of the project root.")]
    profile: ProfileName = None
    host: ViaHost = None


class NewDefaultModel(Model):
    profile: ProfileName = None
    host: ViaHost = None


class DaemonQuery(Input):
    memory: bool = False  # measure each worker's memory, which takes longer
    queue_limit: Annotated[int, Meta(ge=0, le=1_000)] = 20


class Pause(Input):
    drain: bool = False  # answer only once the running attempts have ended


class Resume(Input):
    profile: str | None = None  # lift only this profile's hold, and leave a pause in place


class Prune(Input):
    older_than_days: Annotated[float, Meta(ge=0, le=36_500)] = 0
