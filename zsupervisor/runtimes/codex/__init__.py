"""The adapter for `codex app-server`."""

from functools import partial

from ...contract.errors import AttemptError
from ..seam import Launch, Plan
from .install import NOT_FOUND, checks, find, settings_files
from .policy import ARGUMENTS
from .session import CodexSession

__all__ = ["checks", "find", "prepare", "settings_files"]


def prepare(plan: Plan) -> Launch:
    command = plan.profile.command or find(plan.environment)
    if command is None:
        raise AttemptError("runtime_not_found", NOT_FOUND)
    return Launch([*command, *ARGUMENTS], plan.environment, partial(CodexSession, plan))
