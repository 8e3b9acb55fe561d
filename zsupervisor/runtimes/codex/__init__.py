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
    environment = {"NO_COLOR": "1", **plan.environment}  # else it colours its log, even in a pipe
    return Launch([*command, *ARGUMENTS], environment, partial(CodexSession, plan))
