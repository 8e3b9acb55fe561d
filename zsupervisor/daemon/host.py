"""The daemon's side of the runtime seam: what it does with all that a worker says and asks."""

from collections.abc import Sequence

import trio

from ..contract.events import BULK_TYPES
from ..contract.observation import Pulse
from ..contract.times import now
from ..runtimes.seam import Answer, Host, Request
from ..store.records import Task
from ..store.store import Store
from ..store.writes import save_task
from ..wire.lines import Tail
from .desk import Desk
from .journal import Journal

_LOG_LINES = 200
_OPEN_TOOL_LIMIT = 1_000
_OPEN_STATES = ("scheduled", "started", "progress")
_SIGNS_OF_WORK = BULK_TYPES - {"runtime_state"} | {"turn_started", "turn_completed", "turn_failed"}


class AttemptHost(Host):
    def __init__(self, store: Store, task: Task, journal: Journal, desk: Desk) -> None:
        self.tokens: int | None = None
        self.tool: str | None = None
        self._store = store
        self._task = task
        self._journal = journal
        self._desk = desk
        self._log = Tail(_LOG_LINES)
        self._now = trio.lowlevel.current_clock().current_time
        self._began = self._now()
        self._last_worked: float | None = None
        self._open_tools: set[object] = set()

    def emit(self, type: str, summary: str, /, **details: object) -> None:
        if type in _SIGNS_OF_WORK:
            self._last_worked = self._now()
        if type == "turn_started":
            self._note_turn(details.get("turn_id"))
        elif type in ("model_tool_call", "tool_status"):
            self._note_tool(details)
        self._journal.emit(type, summary, **details)

    def say(self, text: str) -> None:
        self._last_worked = self._now()
        self._journal.say(text)

    def spent(self, tokens: int) -> None:
        self.tokens = tokens

    def note(self, line: str) -> None:
        self._log.add(line)

    async def ask(self, request: Request) -> Answer:
        answer = await self._desk.ask(request)
        self._last_worked = self._now()  # the time spent waiting was not the agent's
        return answer

    async def read_log(self, secrets: Sequence[str]) -> list[str]:
        return await self._log.read(secrets)

    def pulse(self) -> Pulse:
        kinds = {case.kind for case in self._desk.pending.values()}
        return Pulse(
            age_s=self._now() - self._began,
            has_child=self._task.attempt.worker_pid is not None,
            quiet_s=None if self._last_worked is None else self._now() - self._last_worked,
            tool_open=bool(self._open_tools),
            waiting_for="permission" if "permission" in kinds else "user" if kinds else None,
        )

    def _note_turn(self, turn_id: object) -> None:
        task, attempt = self._task, self._task.attempt
        if attempt.turn_started_at and turn_id in (None, attempt.turn_id):
            return
        attempt.turn_started_at = attempt.turn_started_at or now()
        attempt.turn_id = turn_id if isinstance(turn_id, str) else attempt.turn_id
        task.resumable_session, task.unsent = attempt.session_id, ()
        self._store.post(save_task(task))

    def _note_tool(self, details: dict[str, object]) -> None:
        self.tool = str(details.get("tool_name"))
        call = details.get("tool_call_id") or self.tool
        if details.get("state") in _OPEN_STATES:
            if len(self._open_tools) < _OPEN_TOOL_LIMIT:
                self._open_tools.add(call)
        elif "state" in details:
            self._open_tools.discard(call)
