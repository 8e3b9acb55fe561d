"""Background jobs: they outlive the turn that starts them, then start a turn of their own."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from .tools import ToolCall, ToolFailed
from .turn import Actor, Ended, Stopped, Turn
from .values import Json, new_id

Work = Callable[[Actor], object]


class Job:
    """Its state is both a `session.updated` payload and an entry of `backgroundJobs`."""

    def __init__(self, call: ToolCall, details: Json) -> None:
        self.ended = False
        self._id = new_id("task")
        self._state = {"taskId": self._id, "terminalId": self._id, **call.ids, **details}
        self._actor = Actor(call.actor.peer, call.actor.session)
        self._actor.turn_id = call.actor.turn_id  # Its events name that turn even once it is over.

    def start(self, work: Work, then: Work | None, gap: float = 0) -> str:
        """Run `work` in a thread; `gap` seconds after it ends, give `then` a turn."""

        def run() -> None:
            with suppress(Stopped):  # The session closed, so there is nobody to tell.
                self._perform(work)
                if then:
                    self._actor.wait(timeout=gap)
                    self._follow_up().run(then)

        self._update(status="running", cancellable=True, startedAt=timestamp())
        self._actor.peer.start(run)
        return f"Running in the background as {self._id}"

    def _perform(self, work: Work) -> None:
        status = "completed"
        try:
            work(self._actor)
        except (ToolFailed, Ended):
            status = "failed"
        self._update(status=status, cancellable=False, completedAt=timestamp())
        self.ended = True
        self._actor.peer.wake()

    def _update(self, **change: Json) -> None:
        with self._actor.peer.output:
            self._state = self._actor.session.jobs[self._id] = self._state | change
            self._actor.emit("session.updated", self._state)

    def _follow_up(self) -> Turn:
        session = self._actor.session
        source = {"backgroundSource": self._state["taskKind"]}
        origin = {"workId": self._id, "title": self._state["toolName"], **source}
        tags: Json = {"inputSource": "background_task", "inputId": new_id("input"), **source}
        tags["originMeta"] = origin
        while True:
            self._actor.wait(lambda: session.turn is None)
            with session.peer.output:
                if session.turn is None:
                    return Turn(session, f"{self._id} {self._state['status']}", tags)


def timestamp() -> str:
    """Jobs carry ISO dates, where everything else has epoch milliseconds."""
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
