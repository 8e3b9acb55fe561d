"""Keeping the daemon's memory small, and its collections short."""

import gc
from contextlib import suppress

from ..process import linux

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE = 1024 * 1024


def tune_memory() -> None:
    gc.freeze()  # the modules live for ever, so no collection need walk them
    # Else the first large buffer that is freed makes glibc put all later ones on the heap.
    with suppress(AttributeError):  # another C library
        linux.mallopt(_M_MMAP_THRESHOLD, _LARGE)
        linux.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE)


def give_back_free_pages() -> None:
    """Such as those that a child's large frames and floods took."""
    with suppress(AttributeError):
        linux.malloc_trim()
