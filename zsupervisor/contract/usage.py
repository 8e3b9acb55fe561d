"""Token counts, exactly as the runtime reported them."""

from collections.abc import Mapping

from .result import Usage
from .times import now

_COUNTS = {
    "input_tokens": ("inputTokens",),
    "output_tokens": ("outputTokens",),
    "total_tokens": ("totalTokens",),
    "cached_input_tokens": ("cacheReadTokens", "cachedInputTokens"),
    "reasoning_tokens": ("reasoningTokens", "reasoningOutputTokens"),
}
_COUNT_KEYS = frozenset(key for keys in _COUNTS.values() for key in keys)
_PUBLIC_KEYS = _COUNT_KEYS | {"cacheWriteTokens", "cost", "totalCost"}


def public_usage(reported: Mapping[str, object]) -> dict[str, int | float]:
    """Only the numeric token and cost fields, which are safe to publish."""
    return {
        key: value
        for key, value in reported.items()
        if key in _PUBLIC_KEYS and isinstance(value, int | float) and not isinstance(value, bool)
    }


def read_usage(reported: Mapping[str, object], *, runtime: str, session_id: str) -> Usage | None:
    """None if no count was reported. A missing count stays null: none is ever computed."""
    numbers = {key: int(value) for key, value in public_usage(reported).items() if value >= 0}
    counts = {
        field: next((numbers[key] for key in keys if key in numbers), None)
        for field, keys in _COUNTS.items()
    }
    if all(count is None for count in counts.values()):
        return None
    spent, made, total = counts["input_tokens"], counts["output_tokens"], counts["total_tokens"]
    mismatch = spent is not None and made is not None and total not in (None, spent + made)
    return Usage(
        source=f"{runtime}_runtime_turn",
        scope=f"session:{session_id}",
        observed_at=now(),
        finality="partial" if mismatch else "reported",
        conflicts=["total_mismatch"] if mismatch else [],
        dropped_unknown_keys=len(reported.keys() - _COUNT_KEYS),
        **counts,
    )
