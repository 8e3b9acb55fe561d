"""Ending attempts that lost their owner, and looking again at clean-up that was not proved."""

import trio

from ..contract.errors import AttemptError
from ..contract.events import new_event
from ..process.proof import KILL_PATIENCE, Cleanup, probe
from ..store.records import Task
from ..store.writes import add_event, save_task
from .core import Core
from .endings import Ending, cleanup_verified, failure
from .folders import remove_tree

_DEFAULT_KILL_TIMEOUT_S = 3


async def salvage(core: Core, task: Task, error: AttemptError) -> Ending:
    """The saved outcome if there is one, else `error`; and what the proofs on disk show."""
    profile = core.config.profiles.get(task.profile)
    sweep_seconds = (profile.kill_timeout if profile else _DEFAULT_KILL_TIMEOUT_S) + KILL_PATIENCE
    cleanup = await _look(core, task, patience=sweep_seconds)
    # Not the record's word for it: another write may have saved that while the checkpoint failed.
    if not core.store.read.has_result(task.task_id, task.attempt.number):
        return Ending(failure(task, error), cleanup)
    result = core.store.read.result(task.task_id, task.attempt.number)
    event = new_event(
        "outcome_recovered",
        "The saved outcome was recovered",
        status=result.status,
        cleanup_verified=cleanup.verified,
    )
    out_of_quota = result.error_code == "zcode_usage_exhausted"
    return Ending(result, cleanup, "quota" if out_of_quota else None, events=[event])


async def look_again(core: Core, task: Task) -> Cleanup:
    """Probes a stuck task, and stores good news. Hold its lock. Its result stays as recorded."""
    cleanup = await _look(core, task, patience=0)
    if cleanup.verified:
        task.attempt.cleanup = "verified"
        await core.store.commit(save_task(task), add_event(task.task_id, cleanup_verified(task)))
    return cleanup


async def _look(core: Core, task: Task, patience: float) -> Cleanup:
    folders = core.folders_of(task)
    cleanup = await probe(folders.proofs, patience=patience)
    await trio.to_thread.run_sync(remove_tree, folders.scratch)
    return cleanup
