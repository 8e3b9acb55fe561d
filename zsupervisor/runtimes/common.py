"""What every adapter says and decides in the same way."""

import re
import unicodedata
from collections.abc import Sequence
from typing import TypeVar

from msgspec import Raw

from ..contract.errors import AttemptError
from ..contract.models import CatalogModel
from ..contract.task import Model
from ..contract.text import clip
from ..wire.parts import CUT_MARK, TEXT_LIMIT
from .seam import Host, Plan, Ready

K = TypeVar("K")
V = TypeVar("V")

CAPTURE_LIMIT = TEXT_LIMIT
COMMAND_LIMIT = 16_384  # no standing approval covers a longer command or path
NAME_LIMIT = 200  # for ids and tool names, which the runtime chooses and events carry
PIN_COMMAND = "`zsupervisor models --set PROVIDER/MODEL [--profile NAME]`"
QUOTA_MESSAGE = (
    "The provider's quota is used up, so the run was interrupted. Stop and tell the user. Do not"
    " work on the task, retry it or continue it until the user confirms that the quota is back."
)

_CATALOG_EVENT_MODELS = 100
_LISTED_MODELS = 30
_ERROR_BYTES = 1024 * 1024
_MARKER_CHARS = 2_048
_RECENT_LIMIT = 1_000

_QUOTA_CODES = "1005|1113|1308|1310|1313|131[6-9]|132[01]|2056|20097"
_QUOTA_WORDS = (
    "insufficient quota",
    "quota (has been )?(exceeded|exhausted|depleted)",
    "exceeded current quota error",
    "(usage|token) limit (exceeded|exhausted|reached)",
    "(organization|project) spend limit exceeded",
    "(out of|no remaining|insufficient) credits?",
    "credit(s| balance)? (exhausted|depleted)",
    "billing hard limit reached",
)
_ALLOWANCE, _USED_UP = "(用量|额度|配额)", "(用尽|耗尽|用完|不足|超出|超过)"
# A number counts only as a whole field or in brackets: in prose it may be a duration or a count.
_QUOTA = re.compile(
    rf"\A({_QUOTA_CODES})\Z|\[({_QUOTA_CODES})\]"
    rf"|(?<![a-z])({'|'.join(_QUOTA_WORDS).replace(' ', '[ _-]+')})(?![a-z])"
    rf"|{_ALLOWANCE}[\w ]{{0,4}}{_USED_UP}|{_USED_UP}[\w ]{{0,4}}{_ALLOWANCE}"
)


def says_quota_is_gone(*fields: str) -> bool:
    """Does a field of a provider's error hold an explicit marker? A rate limit is none."""
    return any(
        _QUOTA.search(unicodedata.normalize("NFKC", field[:_MARKER_CHARS]).lower().strip())
        for field in fields
    )


def readable_error(error: Raw) -> Raw:
    """A failed turn's error, unless it is so large that reading it would hold up other tasks."""
    return error if len(error) <= _ERROR_BYTES else Raw(b'{"message":"an error over 1 MiB long"}')


def cap_response(text: str) -> str:
    return clip(text, CAPTURE_LIMIT, CUT_MARK)


def remember(recent: dict[K, V], key: K, value: V) -> None:
    """For what a runtime can add to without end: the oldest entry makes room."""
    recent[key] = value
    if len(recent) > _RECENT_LIMIT:
        del recent[next(iter(recent))]


def not_verified(problem: str) -> AttemptError:
    return AttemptError("startup_not_verified", f"{problem}. No prompt was sent.")


def offered(models: Sequence[CatalogModel]) -> str:
    """A sentence that lists the usable models."""
    names = [f"{m.provider_id}/{m.model_id}" for m in models if not m.disabled_reason]
    if not names:
        return "The runtime offers no model; set up a provider"
    listed = ", ".join(clip(name, NAME_LIMIT) for name in names[:_LISTED_MODELS])
    more = len(names) - _LISTED_MODELS
    return f"The runtime offers {listed}" + (f" and {more} more" if more > 0 else "")


def no_model(models: Sequence[CatalogModel]) -> AttemptError:
    return not_verified(f"No model is chosen; pin one with {PIN_COMMAND}. {offered(models)}")


def announce_catalog(
    host: Host, plan: Plan, session_id: str, requested: Model, models: Sequence[CatalogModel]
) -> None:
    host.emit(
        "model_catalog",
        f"The runtime offers {len(models)} model(s)",
        session_id=session_id,
        project_path=plan.project,
        execution_path=plan.directory,
        requested_model={"provider_id": requested.provider_id, "model_id": requested.model_id},
        available_models=[
            {"providerId": clip(m.provider_id, NAME_LIMIT), "modelId": clip(m.model_id, NAME_LIMIT)}
            for m in models[:_CATALOG_EVENT_MODELS]
        ],
        truncated=len(models) > _CATALOG_EVENT_MODELS,
    )


def announce_ready(host: Host, plan: Plan, ready: Ready) -> None:
    model = ready.model
    selection = {
        "selected_model": str(model),
        "model_source": plan.model_source,
        "reasoning_level": model.reasoning_level,
        "reasoning_level_source": model.reasoning_level and "runtime",
    }
    host.emit(
        "model_selected",
        f"The model is {model}",
        provider_id=model.provider_id,
        model_id=model.model_id,
        requested_model=plan.model and str(plan.model),
        requested_reasoning_level=plan.model and plan.model.reasoning_level,
        **selection,
    )
    host.emit(
        "session_ready",
        f"The session is ready, in {plan.mode} mode",
        session_id=ready.session_id,
        project_path=plan.project,
        execution_path=plan.directory,
        worktree_path=plan.directory if plan.directory != plan.project else None,
        execution_mode=plan.mode,
        **selection,
    )


def announce_output(host: Host, ready: Ready) -> None:
    host.emit("model_output_started", "The model is answering", selected_model=str(ready.model))


def announce_tool_call(host: Host, name: str, call_id: str | None) -> None:
    host.emit("model_tool_call", f"Tool request: {name}", tool_name=name, tool_call_id=call_id)


def announce_tool_state(host: Host, name: str, call_id: str | None, state: str) -> None:
    host.emit("tool_status", f"{name}: {state}", tool_name=name, tool_call_id=call_id, state=state)
