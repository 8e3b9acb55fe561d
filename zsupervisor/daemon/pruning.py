"""Deleting old tasks. One that is unfinished, holds a directory or is waited for stays."""

import logging
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import trio

from ..contract.times import stamp
from ..store.records import Task
from ..store.store import StorageError
from ..store.writes import remove_task
from .core import Core
from .folders import remove_tree
from .scheduler import Scheduler

_BATCH = 200
_INTERVAL_S = 3600

logger = logging.getLogger(__name__)


async def prune(core: Core, scheduler: Scheduler, days: float) -> int:
    """Deletes the tasks that ended over `days` ago, and says how many."""
    cutoff = stamp(datetime.now(UTC) - timedelta(days=days))

    def is_spent(task: Task) -> bool:
        finished_at = task.attempt.finished_at
        return (
            finished_at is not None
            and finished_at <= cutoff
            and not task.is_stuck
            and not scheduler.backlog.is_needed(task.task_id)
            and not core.locks[task.task_id].locked()
        )

    removed = last = 0
    while (batch := core.store.read.tasks_after(last, _BATCH)) and batch[0].created_at <= cutoff:
        last = batch[-1].number
        removed += await _remove(core, [task.task_id for task in batch if is_spent(task)])
    if removed:
        logger.info("pruned %d tasks", removed)
    return removed


async def prune_hourly(core: Core, scheduler: Scheduler, days: float) -> None:
    while True:
        with suppress(StorageError):
            await prune(core, scheduler, days)
        await trio.sleep(_INTERVAL_S)


async def _remove(core: Core, task_ids: list[str]) -> int:
    def remove_files() -> None:
        for task_id in task_ids:
            remove_tree(core.folders.tasks / task_id)

    with ExitStack() as locks:
        for task_id in task_ids:
            lock = core.locks[task_id]
            lock.acquire_nowait()
            locks.callback(lock.release)
        # Files first: if we die here, no later task of the same id finds another's data.
        await trio.to_thread.run_sync(remove_files)
        if task_ids:
            await core.store.commit(*map(remove_task, task_ids))
    return len(task_ids)
