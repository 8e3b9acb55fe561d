"""The tasks that lack only a worker and their directory. Pure, and cheap however long it is."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable

from ..store.records import Entry


class RunQueue:
    """One lane for each profile and directory. Only the head of a lane is ever looked at.

    A head that overlaps a busy directory is set aside until that directory is free.
    """

    def __init__(self) -> None:
        self._lanes: dict[tuple[str, str], list[Entry]] = {}
        self._heads: dict[str, list[Entry]] = {}  # by profile
        self._aside: dict[str, set[Entry]] = {}  # by the busy directory

    def add(self, entry: Entry) -> None:
        lane = self._lanes.setdefault((entry.profile, entry.directory), [])
        insort(lane, entry)
        if lane[0] is entry:
            self._add_head(entry)
            if len(lane) > 1:
                self._remove_head(lane[1])

    def remove(self, entry: Entry) -> None:
        lane = self._lanes[entry.profile, entry.directory]
        if _remove(lane, entry) == 0:
            self._remove_head(entry)
            if lane:
                self._add_head(lane[0])
            else:
                del self._lanes[entry.profile, entry.directory]

    def oldest(self, profiles: Iterable[str], busy: Collection[str]) -> Entry | None:
        """The oldest task of these profiles that overlaps none of the `busy` directories."""
        for freed in self._aside.keys() - busy:
            for entry in sorted(self._aside.pop(freed)):
                self._add_head(entry)
        offered = [self._heads.get(profile, []) for profile in profiles]
        while heads := min(filter(None, offered), default=None):
            blocker = next((each for each in busy if overlap(each, heads[0].directory)), None)
            if blocker is None:
                return heads[0]
            self._aside.setdefault(blocker, set()).add(heads.pop(0))
        return None

    def _add_head(self, entry: Entry) -> None:
        insort(self._heads.setdefault(entry.profile, []), entry)

    def _remove_head(self, entry: Entry) -> None:
        if aside := next((each for each in self._aside.values() if entry in each), None):
            aside.remove(entry)
        else:
            _remove(self._heads[entry.profile], entry)


def overlap(one: str, other: str) -> bool:
    """Is one of these resolved directories the other, or inside it?"""
    one, other = one.rstrip("/") + "/", other.rstrip("/") + "/"
    return one.startswith(other) or other.startswith(one)


def _remove(entries: list[Entry], entry: Entry) -> int:
    position = bisect_left(entries, entry)
    del entries[position]
    return position
