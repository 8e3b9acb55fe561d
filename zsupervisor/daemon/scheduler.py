"""Who runs now. It acts when a task arrives or ends, or an operator speaks; never on a timer."""

import logging
from collections import Counter
from contextlib import suppress

import trio

from ..contract.errors import AttemptError
from ..contract.times import now
from ..process.proof import Cleanup
from ..store.records import Entry, Hold, Task
from ..store.store import StorageError
from ..store.writes import Write, add_hold, save_setting
from .attempt import Attempt
from .backlog import Backlog
from .core import Core
from .endings import WORKER_LOST, Ending, conclude, failure
from .holds import Strikes
from .recovery import look_again, salvage
from .runqueue import overlap

# What to watch in the store to hear of any change here, and of new holds alone.
SCHEDULE_TOPIC = "/schedule"
HOLDS_TOPIC = "/holds"

_BUG = AttemptError("worker_error", "An internal error ended the attempt; see the daemon's log")

logger = logging.getLogger(__name__)


class Scheduler:
    """Runs attempts in `nursery`. Running and stuck tasks each hold a slot and their directory."""

    def __init__(self, core: Core, nursery: trio.Nursery) -> None:
        self._core = core
        self._nursery = nursery
        self.running: dict[str, Attempt] = {}
        self.stuck: dict[str, Task] = {}
        self.backlog = Backlog(core.store.read, self.running, self._doom)
        self.strikes = Strikes(core.store)
        self.paused = self._stored_pause()
        self.stopping = False
        self._started = False
        self._last_ticket = 0
        self._probing: set[str] = set()
        self._dooming = trio.CapacityLimiter(100)  # more in one go would stall the loop

    async def start(self) -> None:
        """Takes over what the last daemon left. Raises `StorageError`."""
        read = self._core.store.read
        queue = read.queue()
        tickets = [*(entry.ticket for entry in queue), *(hold.last_ticket for hold in read.holds())]
        self._last_ticket = max([read.last_number(), *tickets])
        self.stuck = {task.task_id: task for task in read.stuck_tasks()}
        async with trio.open_nursery() as recovering:
            for task_id in self.stuck:
                recovering.start_soon(self._probe, task_id)
            for task in read.oldest_tasks("running"):
                recovering.start_soon(self._recover, task)
        self.backlog.reload_holds()
        for entry in queue:
            self.backlog.add(entry)
        self._started = True
        self.advance()

    async def stop(self) -> None:
        """Tears every worker down at once. What is not stored in time is left to recovery."""
        self.stopping = True
        for attempt in self.running.values():
            attempt.abandon()
        with trio.move_on_after(self.stop_seconds):
            await self.wait_idle()

    @property
    def stop_seconds(self) -> float:
        """The longest that `stop` can take."""
        return max((attempt.stop_seconds for attempt in self.running.values()), default=0)

    async def wait_idle(self) -> None:
        """Returns once the attempts that are running now have ended."""
        for attempt in list(self.running.values()):
            await attempt.ended.wait()

    async def set_paused(self, paused: bool) -> None:
        await self._core.store.commit(save_setting("paused", paused))
        self.paused = self._stored_pause()  # a rival call may have come later in the same commit
        self.advance()

    def new_ticket(self) -> int:
        self._last_ticket += 1
        return self._last_ticket

    def admit(self, task: Task) -> None:
        """Takes a task that has been committed as queued."""
        self.backlog.add(task.entry)
        self.changed(task)

    def changed(self, task: Task) -> None:
        """Acts on a task's committed change of state."""
        if task.is_stuck:
            self.stuck[task.task_id] = task
        else:
            self.stuck.pop(task.task_id, None)
        self.backlog.reconsider_dependents(task.task_id)
        self.advance()

    def reload_holds(self) -> None:
        self.backlog.reload_holds()
        self._core.store.tell([HOLDS_TOPIC])

    def advance(self) -> None:
        """Starts whatever can start."""
        self._core.store.tell([SCHEDULE_TOPIC])
        if self.paused or self.stopping or not self._started:
            return
        while entry := self.backlog.take(self._open_profiles(), self._busy_directories()):
            attempt = Attempt(self._core, self._core.store.read.task(entry.task_id))
            self.running[entry.task_id] = attempt
            self._nursery.start_soon(self._supervise, attempt, name=f"attempt {entry.task_id}")
        for task_id in self.stuck.keys() - self._probing if self.backlog else ():
            self._probing.add(task_id)  # someone may want its slot or its directory
            self._nursery.start_soon(self._probe, task_id)

    def why_waiting(self, task: Task) -> str:
        config = self._core.config
        if obstacle := self.backlog.obstacle(task.task_id):
            return f"{obstacle.kind}: {obstacle.words}"
        if task.task_id in self.running:
            return "starting: it has a worker"
        if self.paused or self.stopping:
            return "paused: " + ("the daemon is stopping" if self.stopping else "until `resume`")
        if task.profile not in config.profiles:
            return f"profile: {task.profile} is no longer in the config; restore it, or cancel"
        if other := self._occupant(task.directory):
            unproved = ", whose clean-up is unverified" if other.is_stuck else ""
            return f"directory: in use by {other.task_id}{unproved}"
        if len(self._occupants()) >= config.max_workers:
            return f"workers: all {config.max_workers} are busy"
        if task.profile not in self._open_profiles():
            return f"profile: every worker of {task.profile} is busy"
        return "starting: it is next"

    async def probe(self, task: Task) -> Cleanup:
        """Looks again at a stuck task, and frees its place if it is clean. Hold its lock."""
        cleanup = await look_again(self._core, task)
        if cleanup.verified:
            self.changed(task)
        return cleanup

    def _stored_pause(self) -> bool:
        return self._core.store.read.setting("paused", bool) or False

    def _occupants(self) -> list[Task]:
        return [*(attempt.task for attempt in self.running.values()), *self.stuck.values()]

    def _occupant(self, directory: str) -> Task | None:
        return next((t for t in self._occupants() if overlap(t.directory, directory)), None)

    def _busy_directories(self) -> set[str]:
        return {task.directory for task in self._occupants()}

    def _open_profiles(self) -> list[str]:
        config = self._core.config
        busy = Counter(task.profile for task in self._occupants())
        if busy.total() >= config.max_workers:
            return []
        limits = ((name, profile.max_workers) for name, profile in config.profiles.items())
        return [name for name, limit in limits if limit is None or busy[name] < limit]

    async def _supervise(self, attempt: Attempt) -> None:
        task, store = attempt.task, self._core.store
        try:
            ending = await attempt.run()
        except Exception:
            logger.exception("task %s: the attempt broke", task.task_id)
            ending = await salvage(self._core, task, _BUG)
        async with self._core.locks[task.task_id]:
            hold = self._hold_after(task, ending)
            await store.insist(*_conclude_somehow(task, ending), *map(add_hold, hold))
            del self.running[task.task_id]
            attempt.ended.set()
            if hold:
                self.reload_holds()
            self.changed(task)

    async def _recover(self, task: Task) -> None:
        ending = await salvage(self._core, task, WORKER_LOST)
        holds = map(add_hold, self._hold_after(task, ending))
        await self._core.store.commit(*_conclude_somehow(task, ending), *holds)
        self.changed(task)

    def _hold_after(self, task: Task, ending: Ending) -> list[Hold]:
        if (reason := self.strikes.count(task.profile, ending)) is None:
            return []
        logger.warning("task %s: holding the queue of %s: %s", task.task_id, task.profile, reason)
        return [Hold(task.task_id, task.profile, reason, now(), self._last_ticket)]

    async def _probe(self, task_id: str) -> None:
        async with self._core.locks[task_id]:
            if task_id in self.stuck:
                with suppress(StorageError):
                    await self.probe(self._core.store.read.task(task_id))
        self._probing.discard(task_id)

    def _doom(self, entry: Entry, cause: str) -> None:
        self._nursery.start_soon(self._fail_dependent, entry, cause)

    async def _fail_dependent(self, entry: Entry, cause: str) -> None:
        store = self._core.store
        async with self._dooming, self._core.locks[entry.task_id]:
            task = store.read.find_task(entry.task_id)
            if task and task.attempt.status == "queued" and task.attempt.ticket == entry.ticket:
                error = AttemptError("dependency_failed", f"Its dependency {cause}")
                await store.insist(*conclude(task, Ending(failure(task, error))))
                self.changed(task)


def _conclude_somehow(task: Task, ending: Ending) -> list[Write]:
    """An outcome that cannot be stored must stop neither this daemon nor the next one's start."""
    try:
        return conclude(task, ending)
    except Exception:
        logger.exception("task %s: its outcome could not be recorded", task.task_id)
        return conclude(task, Ending(failure(task, _BUG), ending.cleanup))
