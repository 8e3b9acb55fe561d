"""The one table of operations, from which the socket, MCP and the client are all made."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from . import params as p
from .events import Page
from .feedback import Snapshot
from .models import Catalog, DefaultModel
from .operator import DaemonStatus, Diagnosis, Metrics, Pruned, TaskDiff, TaskLogs
from .result import TaskResult
from .status import Status, TaskList, Waited
from .task import Continuation, Input, Output, Receipt, TaskPackage

P = TypeVar("P", bound=Input)
R = TypeVar("R", bound=Output)


@dataclass(frozen=True)
class Operation(Generic[P, R]):
    method: str
    params: type[P]
    result: type[R]
    tool: str | None = None  # its name over MCP, if it is offered there
    mutates: bool = False  # refused to workers, and finished even if the caller hangs up
    instant: bool = False  # it never waits, so it needs no task of its own


SUBMIT = Operation("task_submit", TaskPackage, Receipt, "zcode_task", mutates=True)
STATUS = Operation("task_status", p.OneTask, Status, "zcode_status", instant=True)
FEEDBACK = Operation("task_feedback", p.OneTask, Snapshot, "zcode_feedback", instant=True)
RESULT = Operation("task_result", p.OneAttempt, TaskResult, "zcode_result")
CONTINUE = Operation("task_continue", Continuation, Receipt, "zcode_continue", mutates=True)
CANCEL = Operation("task_cancel", p.Cancellation, Status, "zcode_cancel", mutates=True)
EVENTS = Operation("task_events", p.EventQuery, Page, "zcode_events")
WAIT = Operation("task_wait", p.WaitQuery, Waited, "zcode_wait")
LIST = Operation("task_list", p.ListQuery, TaskList, "zcode_list", instant=True)
REPLY = Operation("interaction_reply", p.Reply, p.Replied, "zcode_interaction_reply", mutates=True)
DOCTOR = Operation("doctor", p.Nothing, Diagnosis, "zcode_doctor")
CATALOG = Operation("model_catalog", p.CatalogQuery, Catalog, "zcode_model_catalog")
DEFAULT_MODEL = Operation("default_model", p.OneProfile, DefaultModel, "zcode_default_model")
SET_DEFAULT_MODEL = Operation(
    "set_default_model", p.NewDefaultModel, DefaultModel, "zcode_set_default_model", mutates=True
)
CLEAR_DEFAULT_MODEL = Operation(
    "clear_default_model", p.OneProfile, DefaultModel, "zcode_clear_default_model", mutates=True
)
LOGS = Operation("task_logs", p.OneAttempt, TaskLogs)
DIFF = Operation("task_diff", p.OneAttempt, TaskDiff)
DAEMON_STATUS = Operation("daemon_status", p.DaemonQuery, DaemonStatus)
PAUSE = Operation("daemon_pause", p.Pause, DaemonStatus, mutates=True)
RESUME = Operation("daemon_resume", p.Resume, DaemonStatus, mutates=True)
RELOAD = Operation("daemon_reload", p.Nothing, DaemonStatus, mutates=True)
METRICS = Operation("metrics", p.Nothing, Metrics)
PRUNE = Operation("prune", p.Prune, Pruned, mutates=True)

OPERATIONS: tuple[Operation[Any, Any], ...] = (
    *(SUBMIT, STATUS, FEEDBACK, RESULT, CONTINUE, CANCEL, EVENTS, WAIT, LIST, REPLY),
    *(DOCTOR, CATALOG, DEFAULT_MODEL, SET_DEFAULT_MODEL, CLEAR_DEFAULT_MODEL),
    *(LOGS, DIFF, DAEMON_STATUS, PAUSE, RESUME, RELOAD, METRICS, PRUNE),
)
