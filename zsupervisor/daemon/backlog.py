"""Every queued task, and which of them a hold or a dependency keeps back."""

from collections.abc import Callable, Collection, Container, Iterable
from typing import Literal, NamedTuple

from ..store.reads import Reads
from ..store.records import Entry, Hold
from .runqueue import RunQueue

_GRAVEST_FIRST = ("doom", "hold", "dependency")


class Obstacle(NamedTuple):
    kind: Literal["hold", "dependency", "doom"]
    words: str


class Backlog:
    """A task whose dependency can no longer complete leaves it through `on_doomed`."""

    def __init__(
        self, read: Reads, running: Container[str], on_doomed: Callable[[Entry, str], None]
    ) -> None:
        self.holds: dict[str, Hold] = {}  # by the task that caused each
        self._read = read
        self._running = running
        self._on_doomed = on_doomed
        self._entries: dict[str, Entry] = {}
        self._dependents: dict[str, set[str]] = {}
        self._obstacles: dict[str, dict[str, Obstacle]] = {}  # by task, then by cause
        self._ready = RunQueue()

    def __len__(self) -> int:
        return len(self._entries)

    def is_needed(self, task_id: str) -> bool:
        """Does a hold or a queued task refer to this one?"""
        return task_id in self.holds or task_id in self._dependents

    def obstacle(self, task_id: str) -> Obstacle | None:
        """The gravest of those that keep this task back."""
        obstacles = self._obstacles.get(task_id)
        return _first(obstacles) if obstacles else None

    def is_held(self, task_id: str) -> bool:
        obstacle = self.obstacle(task_id)
        return obstacle is not None and obstacle.kind == "hold"

    def add(self, entry: Entry) -> None:
        obstacles = self._find_obstacles(entry) if self.holds or entry.after else None
        if not obstacles:
            self._ready.add(entry)
        elif (gravest := _first(obstacles)).kind == "doom":
            self._on_doomed(entry, gravest.words)
            return
        else:
            self._obstacles[entry.task_id] = obstacles
        self._entries[entry.task_id] = entry
        for dependency in entry.after:
            self._dependents.setdefault(dependency, set()).add(entry.task_id)

    def remove(self, task_id: str) -> None:
        if (entry := self._entries.pop(task_id, None)) is None:
            return
        if self._obstacles.pop(task_id, None) is None:
            self._ready.remove(entry)
        for dependency in entry.after:
            self._dependents[dependency].remove(task_id)
            if not self._dependents[dependency]:
                del self._dependents[dependency]

    def take(self, profiles: Iterable[str], busy: Collection[str]) -> Entry | None:
        """Removes and returns the oldest task that can start."""
        if entry := self._ready.oldest(profiles, busy):
            self.remove(entry.task_id)
        return entry

    def reconsider_dependents(self, task_id: str) -> None:
        """Call this when a task has ended or has been continued."""
        dependents = self._dependents.get(task_id, set())
        if dependents and self._dependency(task_id) is None:
            # Whoever has other obstacles need not look at all its dependencies again.
            for dependent in dependents:
                self._obstacles.get(dependent, {}).pop(task_id, None)
            dependents = {each for each in dependents if not self._obstacles.get(each)}
        self._reconsider(dependents)

    def reload_holds(self) -> None:
        holds = {hold.task_id: hold for hold in self._read.holds()}
        if holds != self.holds:
            self.holds = holds
            self._reconsider(self._entries)

    def _reconsider(self, task_ids: Iterable[str]) -> None:
        # Oldest first. A dependency is older than its dependents, so a hold passes down a chain.
        for entry in sorted(self._entries[task_id] for task_id in task_ids):
            self.remove(entry.task_id)
            self.add(entry)

    def _find_obstacles(self, entry: Entry) -> dict[str, Obstacle]:
        """By the task that causes each, gravest first."""
        found = [
            (hold.task_id, _held_by(hold))
            for hold in self.holds.values()
            if hold.profile == entry.profile and entry.ticket <= hold.last_ticket
        ]
        found += [(each, why) for each in entry.after if (why := self._dependency(each))]
        return dict(sorted(found, key=lambda pair: _GRAVEST_FIRST.index(pair[1].kind)))

    def _dependency(self, task_id: str) -> Obstacle | None:
        if hold := self.holds.get(task_id):
            return _held_by(hold)
        if self.is_held(task_id):
            return self.obstacle(task_id)
        # The store shows an ending a moment before the scheduler knows of the hold it caused.
        match "running" if task_id in self._running else self._read.status(task_id):
            case "completed":
                return None
            case "queued" | "running":
                return Obstacle("dependency", f"{task_id} has not completed")
            case "waiting_for_master":
                return Obstacle("dependency", f"{task_id} needs a decision; continue it")
            case "failed":
                return Obstacle("doom", f"{task_id} failed")
            case "cancelled":
                return Obstacle("doom", f"{task_id} was cancelled")
        return Obstacle("doom", f"{task_id} was pruned")


def _first(obstacles: dict[str, Obstacle]) -> Obstacle:
    return next(iter(obstacles.values()))


def _held_by(hold: Hold) -> Obstacle:
    return Obstacle("hold", f"{hold.reason} (task {hold.task_id}); `zsupervisor resume` lifts it")
