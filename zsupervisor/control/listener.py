"""The control socket's file: one daemon binds it, and only its owner can open it."""

import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..paths import SetupError


@contextmanager
def bind_control_socket(path: str) -> Iterator[socket.socket]:
    """Listens at `path`, replacing a dead daemon's socket but nothing else; removes it on exit."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            with _binding_alone(path):
                _remove_if_dead(path)
                os.fchmod(listener.fileno(), 0o600)  # the file takes this mode as it is created
                listener.bind(path)
                listener.listen(socket.SOMAXCONN)
        except BlockingIOError:
            raise _taken(path) from None
        except OSError as error:
            raise SetupError(
                f"cannot listen on {path}: {error.strerror}; choose another path with --socket"
            ) from None
        try:
            yield listener
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)


@contextmanager
def _binding_alone(path: str) -> Iterator[None]:
    """Until it listens, a new socket looks dead. Raises `BlockingIOError` if a rival is there."""
    lock = os.open(name := f"{path}-binding", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with open(lock):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield
        finally:
            with suppress(FileNotFoundError):
                os.unlink(name)


def _remove_if_dead(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise SetupError(f"{path} exists and is no socket; choose another path with --socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
            return
    raise _taken(path)


def _taken(path: str) -> SetupError:
    return SetupError(f"another daemon listens on {path}; stop it, or choose another --socket")
