"""The operations that only look at tasks."""

from collections.abc import Iterable

import msgspec
import trio

from ..contract import params as p
from ..contract.errors import Refusal
from ..contract.events import Event, Page, event_bytes, merge_output
from ..contract.feedback import Snapshot, take_snapshot
from ..contract.operator import TaskDiff, TaskLogs
from ..contract.result import TaskResult
from ..contract.status import TERMINAL, ListedTask, Observation, Status, TaskList, Waited
from ..contract.times import stamp
from ..store.records import Task
from ..store.writes import events_topic
from .core import Core
from .scheduler import HOLDS_TOPIC, Scheduler
from .views import observe, status_of

_PATCH_SHOWN = 2 * 1024 * 1024
_PAGE_SLACK = 64  # for `next_seq` and `omitted_events`, which are filled in last


class Queries:
    def __init__(self, core: Core, scheduler: Scheduler) -> None:
        self._core = core
        self._read = core.store.read
        self._scheduler = scheduler

    async def status(self, query: p.OneTask) -> Status:
        task, last = self._read.task_and_last_event(query.task_id)
        status = self._status(task)
        status.observation = self._observation(task, last)
        return status

    async def result(self, query: p.OneAttempt) -> TaskResult:
        return self._read.result(query.task_id, self._ended_attempt(query))

    async def feedback(self, query: p.OneTask) -> Snapshot:
        task_id, attempt = query.task_id, self._read.task(query.task_id).attempt
        last = self._read.last_event_of_attempt
        return take_snapshot(
            task_id,
            attempt.number,
            attempt.status,
            selection=last(task_id, ["model_selected"]),
            tool=last(task_id, ["model_tool_call", "tool_status"]),
            result=self._read.result(task_id, attempt.number) if attempt.finished_at else None,
        )

    async def events(self, query: p.EventQuery) -> Page:
        with self._core.store.watch(events_topic(query.task_id)) as watch:
            task, events = self._look_for_events(query)
            with trio.move_on_after(query.wait_ms / 1000):
                while query.wait_ms and not events and task.attempt.status not in TERMINAL:
                    await watch.changes()
                    task, events = self._look_for_events(query)
        page = Page(task.task_id, task.attempt.status, [], query.after_seq, False)
        page.observation = self._observation(*self._read.task_and_last_event(query.task_id))
        shown = _fitting(events[: query.limit], page, query.max_bytes)
        page.events, page.has_more = shown, len(shown) < len(events)
        if shown:
            page.next_seq = shown[-1].seq
        if query.view == "summary":
            page.events = merge_output(shown)
            page.omitted_events = len(shown) - len(page.events) or None
        return page

    async def wait(self, query: p.WaitQuery) -> Waited:
        with self._core.store.watch(*query.task_ids, HOLDS_TOPIC) as watch:
            tasks = {task_id: self._read.task(task_id) for task_id in query.task_ids}
            with trio.move_on_after(query.wait_ms / 1000):
                while not self._is_worth_waking(tasks, query):
                    for task_id in await watch.changes() - {HOLDS_TOPIC}:
                        tasks[task_id] = self._read.task(task_id)
        timed_out = not self._is_worth_waking(tasks, query)
        return Waited([self._status(task) for task in tasks.values()], timed_out)

    async def list_(self, query: p.ListQuery) -> TaskList:
        tasks = self._read.newest_tasks(
            query.limit + 1,
            before=int(query.cursor) if query.cursor else None,
            status=query.status,
            profile=query.profile,
            since=stamp(query.since) if query.since else None,
        )
        shown = tasks[: query.limit]
        listed = [
            ListedTask(
                **msgspec.structs.asdict(self._status(task)),
                profile=task.profile,
                workspace=task.project,
                objective=task.objective,
                summary=task.attempt.summary,
            )
            for task in shown
        ]
        return TaskList(listed, str(shown[-1].number) if len(tasks) > len(shown) else None)

    async def logs(self, query: p.OneAttempt) -> TaskLogs:
        number = _attempt_number(self._read.task(query.task_id), query)
        attempt = self._scheduler.running.get(query.task_id)
        if attempt and attempt.task.attempt.number == number:
            return TaskLogs(query.task_id, number, await attempt.read_log())
        return TaskLogs(query.task_id, number, self._read.log(query.task_id, number))

    async def diff(self, query: p.OneAttempt) -> TaskDiff:
        number = self._ended_attempt(query)
        file = self._core.folders.of_attempt(query.task_id, number).patch
        try:
            patch = await trio.Path(file).read_bytes()
        except FileNotFoundError:
            raise Refusal(
                "TASK_STATE",
                f"attempt {number} has no patch: it ran outside a git working tree, never reached"
                " the agent, or lost its daemon",
            ) from None
        text = patch[:_PATCH_SHOWN].decode(errors="replace")
        return TaskDiff(query.task_id, number, str(file), text, len(patch) > _PATCH_SHOWN)

    def _status(self, task: Task) -> Status:
        queued = task.attempt.status == "queued"
        return status_of(task, self._scheduler.why_waiting(task) if queued else None)

    def _observation(self, task: Task, last: Event | None) -> Observation:
        if attempt := self._scheduler.running.get(task.task_id):
            return observe(task, last, attempt.host.pulse(), attempt.is_alive)
        return observe(task, last, None, False)

    def _look_for_events(self, query: p.EventQuery) -> tuple[Task, list[Event]]:
        # In this order, a terminal status always comes with the last of its events.
        task = self._read.task(query.task_id)
        return task, self._read.events(query.task_id, query.after_seq, query.limit + 1)

    def _is_worth_waking(self, tasks: dict[str, Task], query: p.WaitQuery) -> bool:
        is_held = self._scheduler.backlog.is_held
        if any(task.attempt.pending_requests or is_held(id) for id, task in tasks.items()):
            return True
        if query.until == "all":
            return _have_gone_as_far_as_they_can(tasks.values())
        return any(task.attempt.status in TERMINAL for task in tasks.values())

    def _ended_attempt(self, query: p.OneAttempt) -> int:
        task = self._read.task(query.task_id)
        number, status = _attempt_number(task, query), task.attempt.status
        if number == task.attempt.number and status not in TERMINAL:
            raise Refusal("TASK_NOT_FINISHED", f"{task.task_id} is still {status}; wait for it")
        return number


def _have_gone_as_far_as_they_can(tasks: Iterable[Task]) -> bool:
    """Has each ended, or is it queued behind one of them that waits for the caller's decision?"""
    undecided: set[str] = set()
    for task in sorted(tasks, key=lambda task: task.number):  # a dependency is older
        status = task.attempt.status
        if status == "waiting_for_master" or (status == "queued" and undecided & {*task.after}):
            undecided.add(task.task_id)
        elif status not in TERMINAL:
            return False
    return True


def _attempt_number(task: Task, query: p.OneAttempt) -> int:
    latest = task.attempt.number
    if query.attempt is not None and not 1 <= query.attempt <= latest:
        raise Refusal("TASK_NOT_FOUND", f"{task.task_id} has attempts 1 to {latest} only")
    return query.attempt or latest


def _fitting(events: list[Event], empty_page: Page, max_bytes: int | None) -> list[Event]:
    """As many as the page has room for, but at least one."""
    if max_bytes is None:
        return events
    size = len(msgspec.json.encode(empty_page)) + _PAGE_SLACK
    for count, event in enumerate(events):
        size += event_bytes(event)
        if size > max_bytes:
            return events[: count or 1]
    return events
