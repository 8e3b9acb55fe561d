"""The operations on the daemon as a whole."""

import logging
import os

import trio

from .. import __version__
from ..contract import operator as o
from ..contract import params as p
from ..contract.errors import Refusal
from ..contract.observation import judge_activity
from ..contract.times import now
from ..paths import SetupError
from ..runtimes.registry import effective_config
from ..store.writes import lift_holds
from .attempt import Attempt
from .core import Core
from .pruning import prune, prune_hourly
from .scheduler import Scheduler

logger = logging.getLogger(__name__)


class Operator:
    def __init__(self, core: Core, scheduler: Scheduler) -> None:
        self._core = core
        self._scheduler = scheduler
        self._started_at = now()
        self._reloading = trio.Lock()
        self._under_this_config = trio.CancelScope()

    async def status(self, query: p.DaemonQuery) -> o.DaemonStatus:
        children = {id: attempt.child for id, attempt in self._scheduler.running.items()}
        status = self._status(query.queue_limit)

        def measure() -> None:
            for worker in status.workers:
                if child := children[worker.task_id]:
                    worker.memory_bytes = child.memory()

        if query.memory:
            await trio.to_thread.run_sync(measure)
        return status

    async def pause(self, query: p.Pause) -> o.DaemonStatus:
        await self._scheduler.set_paused(True)
        logger.info("paused")
        if query.drain:
            await self._scheduler.wait_idle()
        return self._status()

    async def resume(self, query: p.Resume) -> o.DaemonStatus:
        scheduler, profile = self._scheduler, query.profile
        if profile is not None and all(
            h.profile != profile for h in scheduler.backlog.holds.values()
        ):
            self._core.choose_profile(profile, None)  # a misspelt name must not pass for success
        await self._core.store.commit(lift_holds(profile))
        scheduler.strikes.forgive(profile)
        scheduler.reload_holds()
        scheduler.advance()
        if profile is None:
            await scheduler.set_paused(False)
        logger.info("resumed %s", profile or "everything")
        return self._status()

    async def reload(self, _: p.Nothing) -> o.DaemonStatus:
        async with self._reloading:
            try:
                config = await trio.to_thread.run_sync(effective_config, self._core.locations)
            except SetupError as error:
                logger.error("the old config stays: %s", error)
                raise Refusal("CONFIG_INVALID", f"{error}; the old config stays") from None
            self._core.config = config
        logger.info("reloaded the config")
        self._under_this_config.cancel()
        self._scheduler.advance()
        return self._status()

    async def prune(self, query: p.Prune) -> o.Pruned:
        return o.Pruned(await prune(self._core, self._scheduler, query.older_than_days))

    async def metrics(self, _: p.Nothing) -> o.Metrics:
        status = await self.status(p.DaemonQuery(memory=True, queue_limit=1))
        return o.Metrics(await trio.to_thread.run_sync(_render_metrics, status))

    async def keep_house(self) -> None:
        """Applies `keep_days`. Without it, this never wakes."""
        while True:
            with trio.CancelScope() as self._under_this_config:
                if days := self._core.config.keep_days:
                    await prune_hourly(self._core, self._scheduler, days)
                await trio.sleep_forever()

    def headline(self) -> str:
        scheduler = self._scheduler
        parts = [f"{len(scheduler.running)} running", f"{len(scheduler.backlog)} queued"]
        if asking := sum(len(each.desk.pending) for each in scheduler.running.values()):
            parts.append(f"{asking} awaiting an answer")
        flags = {
            "paused": scheduler.paused,
            "held": scheduler.backlog.holds,
            "clean-up unverified": scheduler.stuck,
        }
        return ", ".join([*parts, *(name for name, raised in flags.items() if raised)])

    def _status(self, queue_limit: int = 20) -> o.DaemonStatus:
        core, scheduler = self._core, self._scheduler
        attempts = scheduler.running.values()
        queue = core.store.read.oldest_tasks("queued", queue_limit)
        return o.DaemonStatus(
            version=__version__,
            pid=os.getpid(),
            started_at=self._started_at,
            state="stopping" if scheduler.stopping else "paused" if scheduler.paused else "running",
            config=core.locations.config,
            state_dir=core.locations.state,
            max_workers=core.config.max_workers,
            default_profile=core.config.default_profile,
            storage_error=core.store.error,
            counts=core.store.read.counts(),
            workers=[*map(_worker_view, attempts)],
            queue=[
                o.QueuedView(
                    t.task_id, t.profile, t.objective, t.attempt.queued_at, scheduler.why_waiting(t)
                )
                for t in queue
            ],
            requests=[
                o.RequestView(
                    each.task.task_id, id, case.kind, case.summary, case.record.created_at
                )
                for each in attempts
                for id, case in each.desk.pending.items()
            ],
            holds=[
                o.HoldView(hold.profile, hold.task_id, hold.reason, hold.since)
                for hold in scheduler.backlog.holds.values()
            ],
            stuck=[
                o.StuckView(task.task_id, task.directory, task.attempt.error)
                for task in scheduler.stuck.values()
            ],
        )


def _worker_view(attempt: Attempt) -> o.WorkerView:
    task = attempt.task
    return o.WorkerView(
        task_id=task.task_id,
        profile=task.profile,
        directory=task.directory,
        objective=task.objective,
        model=str(task.model) if task.model and task.attempt.session_id else None,
        activity=judge_activity("running", attempt.host.pulse(), alive=attempt.is_alive)[0],
        tool=attempt.host.tool,
        started_at=task.attempt.started_at,
        tokens=attempt.host.tokens,
        memory_bytes=None,
    )


def _render_metrics(status: o.DaemonStatus) -> str:
    from .metrics import render  # its library is large, and few daemons are ever scraped

    return render(status)
