"""A task's public log, and the pages it is read in."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import msgspec

from .status import Observation, TaskStatus
from .task import Output
from .text import clip
from .times import now

SUMMARY_LIMIT = 2_000
EVENT_BYTES = 64_000
LOG_BYTES = 10 * 1024 * 1024
RESERVED_BYTES = 256 * 1024
MERGED_LIMIT = 5_000

# Kept free in each event for the `seq` that the store gives it.
_SEQ_BYTES = 16

# What an agent can produce without end. Only other types may use the reserve.
BULK_TYPES = frozenset(
    {"model_output", "model_output_started", "model_tool_call", "tool_status", "runtime_state"}
)


class Event(Output):
    seq: int
    at: str
    type: str
    summary: str
    details: dict[str, Any] | None = None


class Page(Output):
    task_id: str
    status: TaskStatus
    events: list[Event]
    next_seq: int
    has_more: bool
    omitted_events: int | None = None
    observation: Observation | None = None


def new_event(type: str, summary: str, /, **details: object) -> Event:
    """An event that has no `seq` yet. Details that are None are left out."""
    known = {key: value for key, value in details.items() if value is not None}
    return Event(0, now(), type, clip(summary, SUMMARY_LIMIT, "…[output truncated]"), known or None)


def event_bytes(event: Event) -> int:
    """The most that the event takes once stored."""
    return len(msgspec.json.encode(event)) + _SEQ_BYTES


def shed_details(event: Event) -> Event:
    """For an event that is too large: the same without its largest details, and saying so."""
    details = dict(event.details or {})
    by_size = sorted(details, key=lambda key: len(msgspec.json.encode(details[key])))
    while event_bytes(event) > EVENT_BYTES:
        del details[by_size.pop()]
        event = msgspec.structs.replace(event, details=details | {"truncated": True})
    return event


def merge_output(events: Iterable[Event]) -> list[Event]:
    """The summary view: each run of `model_output` events becomes one."""
    merged: list[Event] = []
    for is_output, group in groupby(events, lambda event: event.type == "model_output"):
        run = list(group)
        if is_output:
            text = "".join(event.summary for event in run)
            summary = clip(text, MERGED_LIMIT, "…[output compacted]")
            run = [msgspec.structs.replace(run[-1], summary=summary)]
        merged += run
    return merged
