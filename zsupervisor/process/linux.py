"""The system calls that Python lacks. Each raises OSError as `os` would.

`prctl` has no wrapper, and builds made for old kernels leave out the two pidfd calls. This uses
`_ctypes` directly, as importing `ctypes` would add a fifth to the start of every keeper.
"""

import _ctypes
import os

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36

_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434


class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _Int


class _Libc:
    _handle = _ctypes.dlopen(None)  # type: ignore[arg-type]


def _call(name: str, *arguments: int | bytes) -> int:
    function = _Function((name, _Libc))  # type: ignore[arg-type]
    result: int = function(*(_Long(a) if isinstance(a, int) else a for a in arguments))
    if result == -1:
        raise OSError(_ctypes.get_errno(), os.strerror(_ctypes.get_errno()))
    return result


def prctl(option: int, value: int | bytes) -> None:
    _call("prctl", option, value, 0, 0, 0)


def mallopt(option: int, value: int) -> None:
    _call("mallopt", option, value)


def malloc_trim() -> None:
    _call("malloc_trim", 0)


def pidfd_open(pid: int) -> int:
    return _call("syscall", _SYS_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(handle: int, signal: int) -> None:
    _call("syscall", _SYS_PIDFD_SEND_SIGNAL, handle, signal, 0, 0)


def inotify_init(flags: int) -> int:
    return _call("inotify_init1", flags)


def inotify_add_watch(descriptor: int, path: bytes, mask: int) -> int:
    return _call("inotify_add_watch", descriptor, path, mask)


def inotify_rm_watch(descriptor: int, watch: int) -> None:
    _call("inotify_rm_watch", descriptor, watch)
