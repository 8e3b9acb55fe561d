"""What the user allowed this server, and the defaults that its environment sets."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import msgspec

from ..contract.task import MODES, HostOptions, Mode, Model, TimeoutMs
from ..paths import SetupError

_PREFIX = "ZCODE_BRIDGE_"

logger = logging.getLogger(__name__)


def read_host_options(allowed_profiles: Sequence[str]) -> HostOptions:
    """Raises `SetupError`, naming the variable. A blank variable counts as unset."""
    return HostOptions(
        profiles=tuple(allowed_profiles),
        mode=_typed("MODE", Mode, f"one of {', '.join(MODES)}"),
        timeout_ms=_typed("TIMEOUT_MS", TimeoutMs, "a whole number from 60000 to 14400000"),
        model=_model(),
    )


def _text(name: str) -> str | None:
    return os.environ.get(_PREFIX + name, "").strip() or None


def _typed(name: str, kind: Any, expected: str) -> Any:
    if (text := _text(name)) is None:
        return None
    try:
        return msgspec.convert(text, kind, strict=False)
    except ValueError:
        raise SetupError(f"{_PREFIX}{name} is {text!r}; set it to {expected}") from None


def _model() -> Model | None:
    provider, model = _text("DEFAULT_PROVIDER_ID"), _text("DEFAULT_MODEL_ID")
    level = _text("DEFAULT_REASONING_LEVEL")
    if provider and model:
        return Model(provider, model, level)
    if provider or model:
        raise SetupError(
            f"the default model is incomplete; set both {_PREFIX}DEFAULT_PROVIDER_ID and"
            f" {_PREFIX}DEFAULT_MODEL_ID, or neither"
        )
    if level:  # codex-zcode-bridge starts with this, so we must too
        logger.warning("zsupervisor: %sDEFAULT_REASONING_LEVEL is unused without a model", _PREFIX)
    return None
