"""Waking those who wait for a commit."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import trio

EVERY_RECORD = "/records"


class Watch:
    def __init__(self) -> None:
        self._topics: set[str] = set()
        self._wake = trio.Event()

    def tell(self, topic: str) -> None:
        self._topics.add(topic)
        self._wake.set()

    async def changes(self) -> set[str]:
        """The topics that changed since the last call; none is missed in between."""
        await self._wake.wait()
        topics, self._topics, self._wake = self._topics, set(), trio.Event()
        return topics


class Watchers:
    def __init__(self) -> None:
        self._by_topic: dict[str, set[Watch]] = {}

    @contextmanager
    def watch(self, *topics: str) -> Iterator[Watch]:
        watch = Watch()
        for topic in topics:
            self._by_topic.setdefault(topic, set()).add(watch)
        try:
            yield watch
        finally:
            for topic in set(topics):
                self._by_topic[topic].remove(watch)
                if not self._by_topic[topic]:
                    del self._by_topic[topic]

    def tell(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for watch in self._by_topic.get(topic, ()):
                watch.tell(topic)
