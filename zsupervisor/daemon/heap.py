"""Making glibc give back the memory that a child's large frames and floods took."""

from contextlib import suppress

from ..process import linux

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE = 1024 * 1024


def keep_large_buffers_apart() -> None:
    """Else the first one that is freed makes it put all later ones on the heap, which fragments."""
    with suppress(AttributeError):  # another C library
        linux.mallopt(_M_MMAP_THRESHOLD, _LARGE)
        linux.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE)


def give_back_free_pages() -> None:
    with suppress(AttributeError):
        linux.malloc_trim()
