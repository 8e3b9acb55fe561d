"""A running attempt's way into its task's event log: merged, in order, and within the limits."""

import trio

from ..contract.events import (
    BULK_TYPES,
    EVENT_BYTES,
    LOG_BYTES,
    RESERVED_BYTES,
    SUMMARY_LIMIT,
    Event,
    event_bytes,
    new_event,
    shed_details,
)
from ..store.store import Store
from ..store.writes import Write, add_event

# Leaves the writer time to keep the promise that text is stored within 50 ms.
_MERGE_S = 0.035
_MERGE_LIMIT = 50 * SUMMARY_LIMIT
# The part of the reserve that only the events of an attempt's ending may use.
_ENDING_BYTES = 16 * 1024


class LogFull(Exception):
    """The task's event log has no room for an event."""


class Journal:
    def __init__(self, store: Store, task_id: str) -> None:
        self._store = store
        self._task_id = task_id
        self._bytes = store.read.event_log_bytes(task_id)
        self._full = self._bytes >= LOG_BYTES
        self._text: list[str] = []
        self._text_length = 0
        self._has_text = trio.Event()

    async def run(self) -> None:
        """Stores the model's text soon after it is said."""
        try:
            while True:
                await self._has_text.wait()
                await trio.sleep(_MERGE_S)
                self._has_text = trio.Event()
                self._flush()
        finally:
            self._flush()

    def say(self, text: str) -> None:
        if not self._full:
            self._text.append(text)
            self._text_length += len(text)
            self._has_text.set()
            if self._text_length >= _MERGE_LIMIT:
                self._flush()

    def emit(self, type: str, summary: str, /, **details: object) -> None:
        """Stores an event soon, if there is room for it."""
        if not (self._full and type in BULK_TYPES):
            self._flush()
            self._post(new_event(type, summary, **details))

    def row(self, event: Event) -> Write:
        """For an event that commits with something else, at once. Raises `LogFull`."""
        self._flush()
        return self._admit(event)

    def _flush(self) -> None:
        text = "".join(self._text)
        self._text, self._text_length = [], 0
        for start in range(0, len(text), SUMMARY_LIMIT):
            if not self._full:
                self._post(new_event("model_output", text[start : start + SUMMARY_LIMIT]))

    def _post(self, event: Event) -> None:
        try:
            self._store.post(self._admit(event))
        except LogFull:
            if not self._full:
                self._full = True
                self._post(new_event("event_log_full", "Further text and tool events are left out"))

    def _admit(self, event: Event) -> Write:
        if (size := event_bytes(event)) > EVENT_BYTES:
            return self._admit(shed_details(event))
        reserve = 0 if event.type in BULK_TYPES else RESERVED_BYTES - _ENDING_BYTES
        total = self._bytes + size
        if total > LOG_BYTES + reserve:
            raise LogFull
        self._bytes = total
        return add_event(self._task_id, event)
