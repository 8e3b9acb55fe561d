"""One attempt at one task: a fresh worker, from its first commit to the proof that it is gone."""

import logging
from collections.abc import Callable

import trio

from ..browser.host import BrowserHost
from ..contract.errors import AttemptError
from ..contract.events import new_event
from ..contract.result import ModelUsed, TaskResult
from ..contract.times import now
from ..contract.usage import read_usage
from ..nurseries import open_background
from ..process.contained import Contained
from ..process.proof import KILL_PATIENCE, Cleanup
from ..runtimes.seam import Plan, Ready, Turn
from ..runtimes.worker import Worker
from ..store.records import Task
from ..store.store import StorageError
from ..store.writes import add_event, save_result, save_task
from ..wire.pace import give_way
from .core import Core
from .desk import Desk
from .endings import NEVER_STARTED, WORKER_LOST, Ending, Fault, cancellation, failure, outcome_of
from .folders import remove_tree
from .heap import give_back_free_pages
from .host import AttemptHost
from .journal import Journal
from .planning import make_plan
from .witness import Witness

_LATEST_WARNING_MS = 300_000
_BROWSER_CLOSE_S = 5
_EVIDENCE_AFTER_STOP_S = 5
_COMMIT_S = 3

logger = logging.getLogger(__name__)


class Attempt:
    """Owns `task`'s record while it runs. The scheduler commits the ending and sets `ended`."""

    def __init__(self, core: Core, task: Task) -> None:
        self.task = task
        self.profile = profile = core.config.profiles[task.profile]
        self.ended = trio.Event()
        self.child: Contained | None = None
        self.journal = Journal(core.store, task.task_id)
        self.desk = Desk(core, task, profile, task.mode or profile.mode, self.journal)
        self.host = AttemptHost(core.store, task, self.journal, self.desk)
        self._core = core
        self._folders = core.folders_of(task)
        self._witness = Witness(core, task, profile, self.journal)
        self._worker: Worker | None = None
        self._browser: BrowserHost | None = None
        self._model: ModelUsed | None = None
        self._turn: Turn | None = None
        self._result: TaskResult | None = None  # the first outcome stands
        self._working = trio.CancelScope()
        self._observing = trio.CancelScope()
        self._testing = trio.CancelScope()

    async def run(self) -> Ending:
        await self._begin()
        async with open_background() as nursery:
            nursery.start_soon(self.journal.run)
            nursery.start_soon(self._warn_of_timeout)
            nursery.start_soon(self._witness.look_before)
            self._working.relative_deadline = self.task.timeout_ms / 1000
            with self._working:
                try:
                    await self._work()
                except AttemptError as error:
                    self._settle(failure(self.task, error))
            result = self._outcome()
            if self._worker and self._model:
                await self._verify(self._worker, result)
                status = result.status if self._cleanup().verified else "failed"
                await self._worker.session.publish_status(self.task.task_id, status)
        await trio.to_thread.run_sync(remove_tree, self._folders.scratch)
        give_back_free_pages()
        return Ending(result, self._cleanup(), self._fault(result), await self.read_log())

    def cancel(self) -> None:
        if self._result is None:
            self.journal.emit("cancel_requested", "Stopping the worker")
        self._stop(cancellation)

    def abandon(self) -> None:
        """For the daemon's shutdown."""
        self._stop(lambda task: failure(task, WORKER_LOST))

    @property
    def is_alive(self) -> bool:
        return self.child is not None and self.child.returncode is None

    @property
    def stop_seconds(self) -> float:
        """The longest that it takes to end, once stopped."""
        teardown = self.profile.close_timeout + self.profile.kill_timeout + KILL_PATIENCE
        return _BROWSER_CLOSE_S + teardown + _EVIDENCE_AFTER_STOP_S + _COMMIT_S

    async def read_log(self) -> list[str]:
        return await self.host.read_log(self._worker.secrets if self._worker else ())

    async def _begin(self) -> None:
        """Committed before anything is spawned, so that an attempt never runs twice."""
        task = self.task
        task.attempt.status, task.attempt.started_at, task.after = "running", now(), ()
        in_worktree = task.directory != task.project
        event = new_event(
            "workspace_ready",
            f"Working in {task.directory}",
            project_path=task.project,
            execution_path=task.directory,
            worktree_path=task.directory if in_worktree else None,
            mode="worktree" if in_worktree else "direct",
        )
        await self._core.store.insist(save_task(task), add_event(task.task_id, event))
        logger.info(
            "task %s attempt %d began on %s", task.task_id, task.attempt.number, task.profile
        )

    async def _work(self) -> None:
        core, folders = self._core, self._folders
        plan = await make_plan(core, self.task, self.profile)
        self._worker = worker = Worker(core.containment, plan, self.host, folders.proofs / "worker")
        self.host.browser = self._browser = BrowserHost(
            core.containment,
            self.profile,
            environment=plan.environment,
            scratch=folders.scratch / "browser",
            proofs=folders.proofs,
            emit=self.host.emit,
        )
        self.journal.emit("zcode_starting", f"Starting {self.profile.runtime}")
        async with worker.running(), self._browser.running():
            try:
                self._note_spawn(worker.child)
                self._note_session(plan, await worker.bootstrap())
                await worker.session.publish_status(self.task.task_id, "running")
                await self._witness.has_looked.wait()
                prompt = core.store.read.prompt(self.task.task_id, self.task.attempt.number)
                await self._note_turn(await worker.run_turn(prompt))
            except AttemptError as error:
                self._settle(failure(self.task, error))
            finally:
                self.desk.close()
                if self._result or self._working.cancel_called:
                    await self._checkpoint(self._outcome())

    async def _verify(self, worker: Worker, result: TaskResult) -> None:
        """The directory is still ours, and nothing of the agent's is left to change it."""
        with self._observing:
            if self._witness.has_looked.is_set():
                await self._witness.look_after(result)
        ran_to_its_end = self._turn and not self._turn.error
        if self.profile.run_tests and ran_to_its_end and self._cleanup().verified:
            with self._testing:
                await self._witness.run_tests(result, worker.plan.environment, worker.secrets)

    def _stop(self, outcome: Callable[[Task], TaskResult]) -> None:
        self._settle(outcome(self.task))
        self.desk.close()
        self._working.cancel()
        self._testing.cancel()
        latest = trio.current_time() + self.stop_seconds - _COMMIT_S
        self._observing.deadline = min(self._observing.deadline, latest)

    def _settle(self, result: TaskResult) -> TaskResult:
        if self._result is None:
            self._result, result.model = result, self._model
        return self._result

    async def _checkpoint(self, result: TaskResult) -> None:
        """Saves the outcome before clean-up, so that a crash cannot lose it."""
        attempt = self.task.attempt
        attempt.result, attempt.cleanup = "checkpointed", "pending"
        if result.has_report:
            decision = result.needs_master_decision
            self.journal.emit("report_ready", result.summary, needs_master_decision=decision)
        try:
            await self._core.store.commit(save_task(self.task), save_result(result))
        except StorageError:
            attempt.result = "absent"
            self.journal.emit("outcome_checkpoint_failed", "The outcome could not be saved yet")

    async def _warn_of_timeout(self) -> None:
        limit = self.task.timeout_ms
        remaining = min(limit // 2, _LATEST_WARNING_MS)
        await trio.sleep((limit - remaining) / 1000)
        if self._result is None:
            summary = f"{remaining // 1000} s of the time limit are left"
            self.journal.emit("timeout_warning", summary, timeout_ms=limit, remaining_ms=remaining)

    def _note_spawn(self, child: Contained) -> None:
        self.child, pid, attempt = child, child.pid, self.task.attempt
        attempt.worker_pid = pid
        self._core.store.post(save_task(self.task))
        summary = f"Attempt {attempt.number} has its worker"
        self.journal.emit("worker_started", summary, worker_pid=pid, attempt=attempt.number)
        self.journal.emit("app_server_started", f"The app-server is process {pid}", pid=pid)

    def _note_session(self, plan: Plan, ready: Ready) -> None:
        task = self.task
        task.attempt.session_id = ready.session_id
        task.model, task.model_source = ready.expected, plan.model_source  # for continuations
        self._core.store.post(save_task(task))
        self.journal.emit("worker_running", f"Verified {ready.model} in {plan.mode} mode")
        level = ready.model.reasoning_level
        self._model = ModelUsed(
            executor=self.profile.runtime,
            provider_id=ready.model.provider_id,
            model_id=ready.model.model_id,
            requested_model=str(ready.expected),
            requested_reasoning_level=ready.expected.reasoning_level,
            effective_reasoning_level=level,
            effective_reasoning_level_source="runtime" if level else "not_reported",
            selection_source=plan.model_source,
            effective_at=now(),
            session_id=ready.session_id,
            turn_id=None,
        )

    async def _note_turn(self, turn: Turn) -> None:
        assert self._model
        self._model.turn_id, self.task.attempt.turn_ended_at = turn.turn_id, now()
        # In a thread, as the search for a report in a long answer takes tens of milliseconds.
        result = await trio.to_thread.run_sync(outcome_of, self.task, turn)
        self._turn = turn
        session = self._model.session_id
        result.usage = read_usage(turn.usage, runtime=self.profile.runtime, session_id=session)
        self._settle(result)
        await give_way(len(result.zcode_output))  # for saving it

    def _outcome(self) -> TaskResult:
        """Work that ends with no other outcome has run out of time."""
        message = f"The attempt did not end within {self.task.timeout_ms // 1000} s"
        if self.desk.went_unanswered:
            message += "; a request had gone unanswered"
        return self._settle(failure(self.task, AttemptError("timeout", message)))

    def _cleanup(self) -> Cleanup:
        parts = [part.cleanup for part in (self._worker, self._browser, self._witness) if part]
        return next((part for part in parts if not part.verified), NEVER_STARTED)

    def _fault(self, result: TaskResult) -> Fault | None:
        if result.error_code in (None, "worker_lost"):
            return None
        if result.error_code == "zcode_usage_exhausted":
            return "quota"
        if self._model is None:
            return "start-up"
        if self._turn and self._turn.key_rejected:
            return "key"
        return "approval" if result.error_code == "timeout" and self.desk.went_unanswered else None
