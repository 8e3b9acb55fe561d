"""The rules for permissions, questions and plans: their size, record, event and valid answers."""

import hashlib
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from ..terminal import printable
from .errors import Refusal
from .events import EVENT_BYTES, Event, event_bytes, new_event
from .params import Reply
from .text import clip, clip_bytes, headline

RequestKind = Literal["permission", "question", "plan"]
Params = dict[str, Any]

PARAMS_BYTES = 1024 * 1024
LEGACY_BYTES = 32_000
ANSWER_CHARS = 4_000
ANSWERS_BYTES = 16_000
# JSON libraries refuse deep nesting (Codex's at 128 levels), and with it the whole page of events.
SHOWN_DEPTH = 64

_DESCRIBED_CHARS = 32_768  # enough to see past padding, yet quick to escape
_SHOWN = ("toolName", "reason", "input", "options", "schema", "questions")
_KeptParams = msgspec.defstruct(
    "_KeptParams",
    [(key, Raw, Raw()) for key in ("sessionId", "toolCallId", *_SHOWN)],
)
# Fractions stay as they were written, which is how `JSON.stringify` would write them again.
_decode = msgspec.json.Decoder(float_hook=Raw).decode
compact = msgspec.json.encode


class Oversized(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


class Record(Struct, omit_defaults=True):
    """What the store keeps of a request, and what its private file holds."""

    request_id: str
    method: str
    params: Any
    state: Literal["pending", "answered"]
    created_at: str
    params_bytes: int | UnsetType = UNSET
    params_sha256: str | UnsetType = UNSET
    answer: dict[str, Any] | None = None
    answered_at: str | None = None


decode_record = msgspec.json.Decoder(Record, float_hook=Raw).decode


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def select_params(raw: Raw) -> bytes:
    """The keys that are kept of a request's params, still encoded. Raises `Oversized`."""
    fields = msgspec.structs.asdict(msgspec.json.decode(raw, type=_KeptParams))
    text = msgspec.json.format(compact({key: v for key, v in fields.items() if v}), indent=-1)
    # Measured before it is decoded, which could take 30 times its size. An escape of six
    # bytes may shrink to one, and each escape stands within a string.
    if len(text) - 5 * text.count(b"\\u") > PARAMS_BYTES:
        raise Oversized(len(text))
    return text


def decode_params(selected: bytes) -> Params:
    """Raises `Oversized`."""
    params: Params = _decode(selected)
    nested = params.get("input")
    if "questions" not in params and isinstance(nested, dict) and "questions" in nested:
        params["questions"] = nested["questions"]
    if (size := len(compact(params))) > PARAMS_BYTES:
        raise Oversized(size)
    return params


def new_record(request_id: str, method: str, params: Params, created_at: str) -> Record:
    text = compact(params)
    return Record(request_id, method, params, "pending", created_at, len(text), sha256(text))


def fault_in_copy(original: Record, copy: bytes) -> str | None:
    """The error code if an exported file no longer holds the request that it was written for."""
    try:
        found = decode_record(copy)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return "interaction_record_unreadable"
    text = compact(found.params)
    stated = (found.params_bytes, found.params_sha256)
    legacy = stated == (UNSET, UNSET) and len(text) <= LEGACY_BYTES
    actual = (len(text), sha256(text))
    intact = (
        (legacy or stated == actual)
        and actual == (original.params_bytes, original.params_sha256)
        and (found.request_id, found.method) == (original.request_id, original.method)
        and found.state == original.state
    )
    return None if intact else "interaction_record_mismatch"


def describe(kind: RequestKind, params: Params) -> str:
    """One line that tells an operator what is asked."""
    if kind == "plan":
        return "Approve the agent's plan"
    if kind == "question":
        return headline("Question: " + " / ".join(_texts(params, "questions", "question")), 200)
    given = params.get("input")
    subject = isinstance(given, dict) and (given.get("command") or given.get("file_path"))
    subject = subject if isinstance(subject, str) else _text(given)
    tool = clip(_text(params.get("toolName", "tool")), 80)
    # A shell runs each line. The count comes first, where no cut can take it away.
    if breaks := subject.rstrip("\n").count("\n"):
        tool += f" ({breaks + 1:,} lines)"
    return headline(printable(f"{tool}: {clip(subject, _DESCRIBED_CHARS)}"), 200)


def request_event(task_id: str, record: Record, summary: str, file: str) -> Event:
    """The whole request if it fits an event, else a preview that points to its file."""
    params = record.params
    identity = {
        "request_id": record.request_id,
        "method": record.method,
        "session_id": _cut(params.get("sessionId"), 512),
        "tool_call_id": _cut(params.get("toolCallId"), 512),
    }
    whole = {key: params.get(key) for key in _SHOWN}
    event = new_event("interaction_requested", summary, **identity, **whole)
    if event_bytes(event) <= EVENT_BYTES and all(map(_is_shallow, whole.values())):
        return event

    given, reason = params.get("input"), _cut(params.get("reason"), 1_500)
    preview: Params = {
        "preview": True,
        "tool_name": _cut(params.get("toolName"), 200),
        "reason": reason,
        "reason_preview_truncated": reason != params.get("reason") or None,
        "input_bytes": len(compact(given)),
        "full_request": {
            "task_id": task_id,
            "request_id": record.request_id,
            "file": file,
            "bytes": record.params_bytes,
            "sha256": record.params_sha256,
        },
    }
    if not (isinstance(given, dict) and "questions" in given):
        preview["questions_preview"] = _json_preview(params.get("questions"), 4_000)
    for key in ("options", "schema"):
        if len(compact(params.get(key))) <= 4_000 and _is_shallow(params.get(key)):
            preview[key] = params.get(key)
        else:
            preview[f"{key}_preview"] = _json_preview(params[key], 4_000)
    for limit in 20_000, 4_000:  # text that is mostly quotes doubles when it is escaped
        preview["input_preview"] = _json_preview(given, limit) or "null"
        event = new_event("interaction_requested", summary, **identity, **preview)
        if event_bytes(event) <= EVENT_BYTES:
            break
    return event


def offers_allow(params: Params) -> bool:
    return any(kind.startswith("allow") for kind in _texts(params, "options", "kind"))


def check_reply(kind: RequestKind, params: Params, reply: Reply) -> None:
    """Raises `Refusal` if the reply does not fit the request."""
    decisions = ("allow", "deny") if kind == "permission" else ("accept", "decline")
    if reply.decision not in decisions:
        raise _invalid(f"a {kind} takes the decision {decisions[0]} or {decisions[1]}")
    if reply.decision == "allow" and not offers_allow(params):
        raise _invalid("this request offers no option that allows it; deny it")
    if reply.decision != "accept" or kind != "question":
        return
    if not reply.answers:
        raise _invalid("accepting questions needs at least one answer, keyed by its question")
    questions = set(_texts(params, "questions", "question"))
    for question, answer in reply.answers.items():
        if question not in questions:
            raise _invalid(f"{headline(question, 80)!r} was not asked; use a question's full text")
        if not answer.strip() or len(answer) > ANSWER_CHARS:
            raise _invalid(f"each answer must be 1 to {ANSWER_CHARS:,} characters, and not blank")
    if len(compact(reply.answers)) > ANSWERS_BYTES:
        raise _invalid(f"the answers exceed {ANSWERS_BYTES:,} bytes of JSON; shorten them")


def _invalid(message: str) -> Refusal:
    return Refusal("TASK_INVALID", message)


def _texts(params: Params, key: str, field: str) -> Iterator[str]:
    """The text under `field` in each object of the list under `key`."""
    items = params.get(key)
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and isinstance(text := item.get(field), str):
            yield text


def _is_shallow(value: object, levels: int = SHOWN_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return True
    children = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_shallow(child, levels - 1) for child in children)


def _text(value: object) -> str:
    return value if isinstance(value, str) else compact(value).decode()


def _json_preview(value: object, limit: int) -> str | None:
    return None if value is None else clip_bytes(compact(value).decode(), limit)


def _cut(value: object, limit: int) -> str | None:
    return None if value is None else clip_bytes(_text(value), limit)
