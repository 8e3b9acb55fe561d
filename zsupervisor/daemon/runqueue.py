"""The tasks that lack only a worker and their directory. Pure, and cheap however long it is."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from heapq import merge

from ..store.records import Entry


class RunQueue:
    """One lane for each profile and directory. Only the head of a lane is ever looked at."""

    def __init__(self) -> None:
        self._lanes: dict[tuple[str, str], list[Entry]] = {}
        self._heads: dict[str, list[Entry]] = {}

    def add(self, entry: Entry) -> None:
        lane = self._lanes.setdefault((entry.profile, entry.directory), [])
        insort(lane, entry)
        if lane[0] is entry:
            heads = self._heads.setdefault(entry.profile, [])
            insort(heads, entry)
            if len(lane) > 1:
                _remove(heads, lane[1])

    def remove(self, entry: Entry) -> None:
        lane = self._lanes[entry.profile, entry.directory]
        if _remove(lane, entry) == 0:
            heads = self._heads[entry.profile]
            _remove(heads, entry)
            if lane:
                insort(heads, lane[0])
            else:
                del self._lanes[entry.profile, entry.directory]

    def oldest(self, profiles: Iterable[str], is_free: Callable[[str], bool]) -> Entry | None:
        """The oldest task of these profiles whose directory is free."""
        heads = merge(*(self._heads.get(profile, ()) for profile in profiles))
        return next((entry for entry in heads if is_free(entry.directory)), None)


def overlap(one: str, other: str) -> bool:
    """Is one of these resolved directories the other, or inside it?"""
    one, other = one.rstrip("/") + "/", other.rstrip("/") + "/"
    return one.startswith(other) or other.startswith(one)


def _remove(entries: list[Entry], entry: Entry) -> int:
    position = bisect_left(entries, entry)
    del entries[position]
    return position
