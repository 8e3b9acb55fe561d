"""Starting the daemon when a client needs one, and stopping it. Everything here blocks."""

import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..paths import Locations, SetupError
from ..process import ancestry, linux
from .connection import Connection, NotListening
from .identity import require_config, require_state

SOCKET_UNIT = "zsupervisor.socket"
SERVICE_UNIT = "zsupervisor.service"
LOG_NAME = "daemon.log"
# Not `--user -u`, which finds nothing where the journal has no file for each user.
JOURNAL_COMMAND = "journalctl --user-unit zsupervisor"

_START_LIMIT_S = 60
_DEFAULT_SOCKET = "/zsupervisor/control.sock"

# The daemon must be nobody's child: a host that kills its MCP server's tree would kill it too.
_DETACH = """
import os, sys
if pid := os.fork():
    print(pid)
else:
    os.setsid()
    os.dup2(2, 1)
    os.execv(sys.argv[1], sys.argv[1:])
"""


def ensure_daemon(locations: Locations) -> None:
    """Returns once a daemon listens. It outlives the caller.

    Raises `SetupError` if none will start or it has other places than those named, `Refusal` if
    systemd's says why it cannot start, and `Unreachable` if the socket is not ours to use.
    """
    if not is_listening(locations):
        _start(locations)
    with Connection(locations.socket) as daemon:
        require_state(daemon, locations)
        require_config(daemon, locations)


@contextmanager
def own_daemon(locations: Locations) -> Iterator[None]:
    """A daemon that ends with the block, or with this process if that is killed."""
    with open(os.memfd_create(LOG_NAME), "rb") as log, _open_news() as (news, environment):
        daemon = subprocess.Popen(
            _serve_command(locations),
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=lambda: linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        try:
            _wait_for_start(daemon.pid, news)
            _require_listening(locations, log.fileno(), 0)
            news.close()  # nobody reads what else it has to say
            yield
        finally:
            daemon.terminate()
            daemon.wait()


def stop_daemon(locations: Locations) -> bool:
    """Returns once the daemon has exited, and with it its workers. False if there was none."""
    if ancestry.inside_worker():
        raise SetupError("a worker may not stop the daemon; run this outside the task")
    was_active = False
    if unit_installed(locations):
        if was_active := service_is_active(locations):
            with suppress(NotListening), Connection(locations.socket) as connection:
                require_state(connection, locations)
        systemctl(locations, "stop", SOCKET_UNIT, SERVICE_UNIT)
    try:
        with Connection(locations.socket) as connection:
            require_state(connection, locations)
            daemon = ancestry.find(connection.peer_pid)
            # The peer is whoever made the socket, which may be systemd itself.
            named = connection.call("daemon_status", {"queue_limit": 0})["pid"]
    except NotListening:
        return was_active
    if daemon is None or daemon.pid != named:
        raise SetupError(
            f"a service manager or a container holds {locations.socket}; stop the daemon there"
        )
    if (exited := daemon.open_handle()) is not None:
        try:
            daemon.signal(signal.SIGTERM)
            select.select([exited], [], [])
        finally:
            os.close(exited)
    return True


def is_listening(locations: Locations) -> bool:
    try:
        Connection(locations.socket).close()
    except NotListening:
        return False
    return True


def unit_installed(locations: Locations) -> bool:
    """Is there a systemd user unit that listens on this very socket?"""
    try:
        with open(os.path.expanduser(f"~/.config/systemd/user/{SOCKET_UNIT}"), "rb") as unit:
            lines = os.fsdecode(unit.read()).splitlines()
    except OSError:
        return False
    names = [locations.socket.replace("%", "%%")]
    if locations.socket == _runtime_dir(locations) + _DEFAULT_SOCKET:
        names.append("%t" + _DEFAULT_SOCKET)
    return any(f"ListenStream={name}" in lines for name in names)


def service_is_active(locations: Locations) -> bool:
    """Asks systemd, because connecting would start the daemon, and with it the queue."""
    try:
        systemctl(locations, "is-active", SERVICE_UNIT)
    except SetupError:
        return False
    return True


def systemctl(locations: Locations, *arguments: str) -> None:
    """Runs `systemctl --user`, also for a caller whose XDG variables were stripped."""
    try:
        done = subprocess.run(
            ["systemctl", "--user", *arguments],
            env={**os.environ, "XDG_RUNTIME_DIR": _runtime_dir(locations)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    except OSError as error:
        raise SetupError(f"cannot run systemctl: {error.strerror}; put it on PATH") from None
    if done.returncode:
        reason = done.stderr.strip().partition("\n")[0]
        raise SetupError(f"systemctl --user {arguments[0]}: {reason} (see `{JOURNAL_COMMAND}`)")


def _runtime_dir(locations: Locations) -> str:
    if named := os.environ.get("XDG_RUNTIME_DIR"):
        return os.path.normpath(named)
    if locations.is_default and not locations.socket.startswith(locations.state + "/"):
        return locations.socket.removesuffix(_DEFAULT_SOCKET)
    return f"/run/user/{os.getuid()}"


def _start(locations: Locations) -> None:
    if ancestry.inside_worker():
        raise SetupError("a worker may not start a daemon; run this outside the task")
    if unit_installed(locations):
        _start_unit(locations)
        return
    try:
        os.makedirs(locations.state, mode=0o700, exist_ok=True)
        log = os.open(
            os.path.join(locations.state, LOG_NAME), os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600
        )
    except OSError as error:
        raise SetupError(
            f"cannot write to {locations.state}: {error.strerror}; choose another with --state-dir"
        ) from None
    try:
        fcntl.flock(log, fcntl.LOCK_EX)  # racing starters take turns
        if not is_listening(locations):
            _start_detached(locations, log)
    finally:
        fcntl.flock(log, fcntl.LOCK_UN)  # closing is not enough: the daemon has a copy
        os.close(log)


def _start_unit(locations: Locations) -> None:
    try:
        systemctl(locations, "start", SOCKET_UNIT, SERVICE_UNIT)  # returns when it is ready
    except SetupError:
        from ..config import load_config

        # The daemon's own words went to the journal, but the likeliest cause is at hand.
        load_config(locations.config, required=locations.config_is_named)
        raise


def _start_detached(locations: Locations, log: int) -> None:
    earlier = os.fstat(log).st_size
    with _open_news() as (news, environment):
        pid = subprocess.check_output(
            [sys.executable, "-I", "-S", "-c", _DETACH, *_serve_command(locations)],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=log,
        )
        _wait_for_start(int(pid), news)
    _require_listening(locations, log, earlier)


def _serve_command(locations: Locations) -> list[str]:
    command = [sys.executable, "-m", "zsupervisor", "serve"]
    if not locations.is_default:
        command += ["--state-dir", locations.state, "--socket", locations.socket]
    if locations.config_is_named:
        command += ["--config", locations.config]
    return command


@contextmanager
def _open_news() -> Iterator[tuple[socket.socket, dict[str, str]]]:
    """A daemon with this environment says that it is ready just as it would tell systemd."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as news:
        address = f"zsupervisor-{os.urandom(16).hex()}"
        news.bind("\0" + address)
        yield news, {**os.environ, "NOTIFY_SOCKET": "@" + address}


def _require_listening(locations: Locations, log: int, since: int) -> None:
    if not is_listening(locations):
        said = os.pread(log, 1 << 20, since).decode(errors="replace").strip()
        reason = said.rpartition("\n")[2].removeprefix("zsupervisor: ")
        raise SetupError(reason or f"the daemon did not start; see {locations.state}/{LOG_NAME}")


def _wait_for_start(pid: int, news: socket.socket) -> None:
    """Returns when the daemon is ready, has exited, or has taken too long."""
    process = ancestry.find(pid)
    if process is None or (exited := process.open_handle()) is None:
        return
    deadline = time.monotonic() + _START_LIMIT_S
    try:
        while (left := deadline - time.monotonic()) > 0:
            if news.fileno() not in select.select([news.fileno(), exited], [], [], left)[0]:
                return
            if b"READY=1" in news.recv(4096).splitlines():
                return
    finally:
        os.close(exited)
