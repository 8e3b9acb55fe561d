"""The operations that change a task. Each holds the task's lock from reading to commit."""

import logging

import msgspec
import trio

from ..contract.errors import Refusal
from ..contract.events import new_event
from ..contract.interactions import sha256
from ..contract.params import Cancellation, Replied, Reply
from ..contract.prompt import continuation_prompt, task_prompt
from ..contract.status import CONTINUABLE, TERMINAL, Status
from ..contract.task import (
    DEFAULT_TIMEOUT_MS,
    MODES,
    Continuation,
    HostOptions,
    Receipt,
    TaskPackage,
)
from ..contract.text import headline
from ..contract.times import now
from ..evidence import check_patterns
from ..store.records import Progress, Task
from ..store.store import StorageError
from ..store.writes import Write, add_attempt, add_event, add_package, lift_hold, save_task
from .attempt import Attempt
from .core import Core
from .endings import Ending, cancellation, cleanup_problem, conclude
from .planning import moved_directory, resolve_directory
from .scheduler import Scheduler
from .views import status_of

logger = logging.getLogger(__name__)


class Tasks:
    def __init__(self, core: Core, scheduler: Scheduler) -> None:
        self._core = core
        self._store = core.store
        self._scheduler = scheduler

    async def submit(self, package: TaskPackage) -> Receipt:
        host, package.host = package.host, None
        digest = _digest(package)
        async with self._core.locks.for_call(package.task_id):
            if known := self._store.read.find_task(package.task_id):
                if self._store.read.package_digest(package.task_id) != digest:
                    raise Refusal(
                        "TASK_ID_CONFLICT",
                        f"another task already has the id {package.task_id}; choose a new one",
                    )
                return Receipt(known.task_id, "queued", known.created_at)
            profile, _ = self._core.choose_profile(package.profile, host)
            for dependency in package.after:
                if self._store.read.status(dependency) is None:
                    raise Refusal("TASK_INVALID", f"after: there is no task {dependency}")
            defaults = host or HostOptions()
            timeout_ms = package.timeout_ms or defaults.timeout_ms or DEFAULT_TIMEOUT_MS
            prompt = await trio.to_thread.run_sync(_prepare, package, timeout_ms)
            created_at, ticket = now(), self._scheduler.new_ticket()
            task = Task(
                task_id=package.task_id,
                number=ticket,
                profile=profile,
                project=package.workspace,
                directory=package.worktree_path or package.workspace,
                objective=headline(package.objective, 200),
                timeout_ms=timeout_ms,
                created_at=created_at,
                updated_at=created_at,
                attempt=Progress(created_at, ticket),
                after=tuple(dict.fromkeys(package.after)),
                mode=package.mode or defaults.mode,
                model=package.model and package.model.trimmed(),
                host_model=defaults.model,
            )
            await self._commit_queued(task, add_package(package, digest), add_attempt(task, prompt))
            self._scheduler.admit(task)
        return Receipt(task.task_id, "queued", created_at)

    async def continue_(self, request: Continuation) -> Receipt:
        read = self._store.read
        digest = _digest([request.feedback, request.additional_requirements])
        async with self._core.locks.for_call(request.task_id):
            task = read.task(request.task_id)
            if request.operation_id and (
                known := read.operation(task.task_id, request.operation_id)
            ):
                if known[0] != digest:
                    raise Refusal(
                        "CONTINUE_OPERATION_CONFLICT",
                        "that operation_id was used with other feedback; choose a new one",
                    )
                return Receipt(task.task_id, "queued", known[1])
            self._check_continuable(task, request.host)
            if moved := await trio.to_thread.run_sync(moved_directory, task):
                raise Refusal("TASK_INVALID", moved)
            previous = read.result(task.task_id, task.attempt.number)
            package = read.package(task.task_id)
            new = Continuation(task.task_id, request.feedback, request.additional_requirements)
            unsent = [earlier for earlier in task.unsent if earlier != new]
            prompt = continuation_prompt(package, task.timeout_ms, previous, new, unsent)
            task.unsent = (*unsent, new)
            task.attempt = Progress(now(), self._scheduler.new_ticket(), task.attempt.number + 1)
            attempt = add_attempt(task, prompt, request.operation_id, digest)
            hold = self._scheduler.backlog.holds.get(task.task_id)
            await self._commit_queued(task, attempt, *(lift_hold(hold) if hold else ()))
            if hold:
                self._scheduler.strikes.forgive(task.profile)
                self._scheduler.reload_holds()
            self._scheduler.admit(task)
        return Receipt(task.task_id, "queued", task.attempt.queued_at)

    async def cancel(self, request: Cancellation) -> Status:
        task_id = request.task_id
        if request.host:
            self._core.check_offered(self._store.read.task(task_id).profile, request.host)
        attempt = self._scheduler.running.get(task_id)
        # The store shows an ending a moment before the scheduler lets go of its attempt.
        if attempt and self._store.read.status(task_id) not in TERMINAL:
            return await self._cancel_running(attempt, request)
        async with self._core.locks.for_call(task_id):
            if (attempt := self._scheduler.running.get(task_id)) is None:
                task = self._store.read.task(task_id)
                if task.attempt.status == "queued":
                    await self._cancel_queued(task)
                elif task.is_stuck:
                    await self._free(task, request.force)
                else:
                    raise Refusal("TASK_STATE", f"{task_id} has ended as {task.attempt.status}")
                return status_of(task)
        return await self._cancel_running(attempt, request)

    async def reply(self, reply: Reply) -> Replied:
        async with self._core.locks.for_call(reply.task_id):
            task = self._store.read.task(reply.task_id)
            self._core.check_offered(task.profile, reply.host)
            if (attempt := self._scheduler.running.get(reply.task_id)) is None:
                raise Refusal("TASK_STATE", f"{task.task_id} is {task.attempt.status}, not running")
            await attempt.desk.reply(reply)
        return Replied(reply.task_id, reply.request_id, "answered")

    async def _commit_queued(self, task: Task, *writes: Write) -> None:
        event = new_event("queued", f"Attempt {task.attempt.number} is queued")
        await self._store.commit(save_task(task), *writes, add_event(task.task_id, event))

    def _check_continuable(self, task: Task, host: HostOptions | None) -> None:
        if task.attempt.status not in CONTINUABLE:
            raise Refusal(
                "TASK_STATE",
                f"{task.task_id} is {task.attempt.status}; only a task that is completed, failed"
                " or waiting_for_master can be continued",
            )
        if task.is_stuck:
            raise Refusal(
                "TASK_STATE", f"the clean-up of {task.task_id} is unverified; cancel it first"
            )
        _, profile = self._core.choose_profile(task.profile, host)
        mode = task.mode or profile.mode
        if host and MODES.index(mode) > MODES.index(host.mode or profile.mode):
            raise Refusal(
                "FORBIDDEN", f"{task.task_id} runs in {mode} mode, which MCP was not given"
            )

    async def _cancel_queued(self, task: Task) -> None:
        entry = task.entry
        self._scheduler.backlog.remove(task.task_id)
        try:
            await self._store.commit(*conclude(task, Ending(cancellation(task))))
        except StorageError:
            self._scheduler.backlog.add(entry)
            self._scheduler.advance()
            raise
        self._scheduler.changed(task)

    async def _cancel_running(self, attempt: Attempt, request: Cancellation) -> Status:
        attempt.cancel()
        with trio.move_on_after(attempt.stop_seconds):
            await attempt.ended.wait()
        if not attempt.ended.is_set():
            cause = self._store.error or "it is taking too long"
            raise Refusal("CANCEL_FAILED", f"the stop is not confirmed yet ({cause}); try again")
        if attempt.task.is_stuck:
            async with self._core.locks.for_call(request.task_id):
                if (task := self._store.read.task(request.task_id)).is_stuck:
                    await self._free(task, request.force)
                return status_of(task)
        return status_of(attempt.task)

    async def _free(self, task: Task, force: bool) -> None:
        cleanup = await self._scheduler.probe(task)
        if cleanup.verified:
            return
        if not force:
            raise Refusal("CANCEL_FAILED", cleanup_problem(task, cleanup))
        task.attempt.released = True
        event = new_event("cleanup_released", "An operator released the directory without proof")
        await self._store.commit(save_task(task), add_event(task.task_id, event))
        logger.warning("task %s: released without proof of clean-up", task.task_id)
        self._scheduler.changed(task)


def _digest(content: object) -> str:
    return sha256(msgspec.json.encode(content))


def _prepare(package: TaskPackage, timeout_ms: int) -> str:
    """Blocking. Resolves the package's directories in place, and returns its prompt."""
    for field in "workspace", "worktree_path":
        if (path := getattr(package, field)) is not None:
            try:
                setattr(package, field, resolve_directory(path))
            except ValueError as error:
                raise Refusal("TASK_INVALID", f"{field} {path!r:.300} {error}") from None
    prompt = task_prompt(package, timeout_ms)  # first, as it bounds the patterns
    try:
        check_patterns([*package.allowed_paths, *package.forbidden_paths])
    except ValueError as error:
        raise Refusal("TASK_INVALID", str(error)) from None
    return prompt
