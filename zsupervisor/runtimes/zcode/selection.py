"""The barrier's rules: which model to set, and whether a session reads back right."""

from collections.abc import Sequence

from ...contract.models import CatalogModel
from ...contract.task import Mode, Model
from ...contract.text import clip
from ..common import NAME_LIMIT, not_verified, offered
from .account import ACCOUNT_PREFIX
from .messages import Settings

_BY_PERMISSIVENESS = ("plan", "build", "edit", "guarded", "yolo")


def resolve(expected: Model, catalog: Sequence[CatalogModel]) -> Model:
    """The catalog's ids for `expected`, with the level to set. Raises `AttemptError`."""
    usable = {(m.provider_id, m.model_id): m for m in catalog if not m.disabled_reason}
    provider = expected.provider_id
    if all(model.provider_id != provider for model in catalog):
        provider = ACCOUNT_PREFIX + provider
    entry = usable.get((provider, expected.model_id))
    if entry is None:
        problem = f"ZCode cannot load {expected}"
        if expected.provider_id.startswith(ACCOUNT_PREFIX):
            problem += " (a plan needs a profile with `plan_key_file`; see `zsupervisor init`)"
        raise not_verified(f"{problem}. {offered(catalog)}")

    levels = [level.value for level in entry.reasoning_levels or ()]
    level = expected.reasoning_level or entry.reasoning_default_level or next(iter(levels), None)
    if expected.reasoning_level and levels and level not in levels:
        raise not_verified(
            f"{expected} has no reasoning level {level!r}; use one of {', '.join(levels)}"
        )
    return Model(entry.provider_id, entry.model_id, level)


def model_params(model: Model, *, old: bool) -> dict[str, object]:
    params: dict[str, object] = {"providerId": model.provider_id, "modelId": model.model_id}
    if level := model.reasoning_level:
        params |= {"variant": level} if old else {"options": {"reasoningLevel": level}}
    return params


def mode_changes(asked: Mode, current: str | None, *, old: bool) -> list[str]:
    """The modes to set on a resumed session. Each also becomes the project's default."""
    changes: list[str] = [] if current == (shown := _shown_as(asked, old=old)) else [shown]
    # A new build's `plan` is a flag over the mode. It cannot be read, and an approval clears it.
    return changes if shown == asked else [*changes, asked]


def verify(settings: Settings, model: Model, mode: Mode, *, old: bool) -> Model:
    """The model as it read back. Raises `AttemptError` unless it and the mode are right."""
    if settings.model.current is None:
        raise not_verified(f"model mismatch: {model} was set, but ZCode reports no model")
    actual = settings.model.current.as_model()
    if (actual.provider_id, actual.model_id) != (model.provider_id, model.model_id):
        raise not_verified(f"model mismatch: {model} was set, but ZCode reports {_short(actual)}")
    level = actual.reasoning_level or settings.thought_level.current
    if level and model.reasoning_level not in (None, level):
        raise not_verified(
            f"model mismatch: the reasoning level {model.reasoning_level} was set,"
            f" but ZCode reports {_short(level)}"
        )
    allowed = _BY_PERMISSIVENESS[: _BY_PERMISSIVENESS.index(_shown_as(mode, old=old)) + 1]
    if (current := settings.mode.current) not in allowed:
        shown = _short(current or "no mode")
        raise not_verified(f"mode mismatch: {mode} was asked for, but ZCode reports {shown}")
    return Model(actual.provider_id, actual.model_id, level)


def _shown_as(mode: Mode, *, old: bool) -> Mode:
    return "build" if mode == "plan" and not old else mode


def _short(value: object) -> str:
    return clip(str(value), NAME_LIMIT)
