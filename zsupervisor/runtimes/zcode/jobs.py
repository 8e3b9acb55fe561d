"""Background subagents: which still run, and which have yet to hand in their result."""

from collections.abc import Iterable

from .messages import Job

_SUBAGENT_LIMIT = 2_000  # any further ones are not waited for


class Subagents:
    """A result is handed in once: within a running turn, or by starting a turn of its own."""

    def __init__(self, earlier: Iterable[Job]) -> None:
        self.results_taken = 0
        self._earlier = {job.task_id for job in earlier}  # they died with an earlier process
        self._running: set[str] = set()
        self._seen: set[str] = set()
        self._results = 0  # one for each run: a message wakes a finished subagent under its old id

    @property
    def running(self) -> bool:
        return bool(self._running)

    @property
    def pending(self) -> bool:
        """May one of them still start a turn?"""
        return self.running or self._results > self.results_taken

    def update(self, job: Job) -> None:
        id = job.task_id
        if id is None or job.status is None or id in self._earlier:
            return
        if len(self._seen) >= _SUBAGENT_LIMIT and id not in self._seen:
            return
        if job.is_agent or id in self._running:
            if job.status == "running":
                self._running.add(id)
            elif id in self._running or id not in self._seen:
                self._running.discard(id)
                self._results += 1
            self._seen.add(id)
