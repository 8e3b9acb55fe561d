"""From a stored task and its profile to the session that a worker is to open."""

import os

import trio

from ..config import Profile
from ..contract.errors import AttemptError
from ..contract.task import Model, ModelSource
from ..runtimes.environment import worker_environment
from ..runtimes.seam import Plan
from ..store.records import Task
from .core import Core


async def make_plan(core: Core, task: Task, profile: Profile) -> Plan:
    """Raises `AttemptError`."""

    def prepare() -> dict[str, str]:
        if moved := moved_directory(task):
            raise AttemptError("spawn_failed", moved)
        return worker_environment(profile)

    model, source = _expected_model(core, task, profile)
    return Plan(
        profile=profile,
        environment=await trio.to_thread.run_sync(prepare),
        project=task.project,
        directory=task.directory,
        data_dir=core.folders.runtime_data(task.task_id),
        mode=task.mode or profile.mode,
        model=model,
        model_source=source,
        resume=task.resumable_session,
    )


def resolve_directory(path: str) -> str:
    """Blocking. Raises `ValueError`, whose message goes on from the path."""
    if not os.path.isabs(path):
        raise ValueError("is not an absolute path")
    if not os.path.isdir(path):
        raise ValueError("is not an existing directory")
    resolved = os.path.realpath(path)
    if resolved != resolved.encode(errors="replace").decode():
        raise ValueError("leads to a name that is not UTF-8")
    return resolved


def moved_directory(task: Task) -> str | None:
    """Blocking. Says what is wrong if a directory no longer resolves as it was recorded."""
    for path in task.project, task.directory:
        if not os.path.isdir(path) or os.path.realpath(path) != path:
            return f"{path} is gone, or now leads somewhere else; restore it"
    return None


def _expected_model(core: Core, task: Task, profile: Profile) -> tuple[Model | None, ModelSource]:
    if task.model:
        return task.model, task.model_source
    default = core.stored_model(task.profile) or task.host_model or profile.pinned_model
    return default, "user_default" if default else "zcode_default"
