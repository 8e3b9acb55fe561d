"""Noticing that a file was rewritten, replaced or removed."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from ..process import linux

_IN_ATTRIB, _IN_CLOSE_WRITE, _IN_DELETE_SELF, _IN_MOVE_SELF = 0x4, 0x8, 0x400, 0x800
_CHANGES = _IN_ATTRIB | _IN_CLOSE_WRITE | _IN_DELETE_SELF | _IN_MOVE_SELF
_EVENT = struct.Struct("iIII")  # no name follows, as only files are watched


class FileWatcher:
    """One inotify instance for the whole daemon, because a user gets few of them."""

    def __init__(self) -> None:
        self._descriptor = -1
        self._watches: dict[int, trio.Event] = {}

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with suppress(OSError):
            self._descriptor = linux.inotify_init(os.O_CLOEXEC)
        task_status.started()
        if self._descriptor < 0:
            return
        async with trio.lowlevel.FdStream(self._descriptor) as events:
            async for chunk in events:
                for watch, *_ in _EVENT.iter_unpack(chunk):
                    if watch in self._watches:
                        self._watches[watch].set()

    @contextmanager
    def watching(self, path: Path) -> Iterator[trio.Event]:
        """The event is set by the next change. It stays unset if the file cannot be watched."""
        watch = -1
        changed = trio.Event()
        with suppress(OSError):
            watch = linux.inotify_add_watch(self._descriptor, os.fsencode(path), _CHANGES)
            self._watches[watch] = changed
        try:
            yield changed
        finally:
            if watch in self._watches:
                del self._watches[watch]
                with suppress(OSError):  # it went with its file
                    linux.inotify_rm_watch(self._descriptor, watch)
