"""Small operations on JSON values."""

from __future__ import annotations

import json
import os
import time

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any as Json
else:
    Json = object

__all__ = ["Json", "encode", "expand", "merge", "new_id", "now", "read_json"]

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encode(value: Json) -> bytes:
    """Serialise as JavaScript does: raw UTF-8, with only lone surrogates escaped."""
    return _ENCODER.encode(value).encode(errors="backslashreplace")


def read_json(path: str) -> Json:
    with open(path, "rb") as file:
        return json.load(file)


def merge(value: Json, patch: Json) -> Json:
    """A JSON merge patch (RFC 7386): objects merge, null removes, anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(value) if isinstance(value, dict) else {}
    for key, change in patch.items():
        if change is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), change)
    return merged


def expand(value: Json, saved: Json) -> Json:
    """Replace each `$repeat` and `$ref` object in a step's arguments."""
    match value:
        case {"$repeat": [unit, times]}:
            return unit * times
        case {"$ref": path}:
            for key in path.split("."):
                saved = saved[int(key) if isinstance(saved, list) else key]
            return saved
        case dict():
            return {key: expand(item, saved) for key, item in value.items()}
        case list():
            return [expand(item, saved) for item in value]
    return value


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


def now() -> int:
    return time.time_ns() // 1_000_000
