"""`service install` and `service uninstall`: the systemd user units, for this installation."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from ..config import Config, Profile
from ..control.autostart import (
    JOURNAL_COMMAND,
    SERVICE_UNIT,
    SOCKET_UNIT,
    service_is_active,
    stop_daemon,
    systemctl,
    unit_installed,
)
from ..control.connection import Connection, NotListening
from ..daemon.folders import write_private
from ..paths import Locations, SetupError
from ..process.ancestry import inside_worker
from ..runtimes.environment import worker_environment
from ..runtimes.registry import effective_config
from ..terminal import printable
from .screen import count

_UNITS = (SOCKET_UNIT, SERVICE_UNIT)
_ENVIRONMENT_FILE = "zsupervisor.env"
_HEADER = "# `zsupervisor service install` rewrites this file. See `systemctl --user edit`.\n"

# What the units in systemd/ say, for those who copy them by hand.
_STOCK_PROGRAM = "%h/.local/bin/zsupervisor"
_STOCK_SOCKET = "%t/zsupervisor/control.sock"

# systemd has its own values for these, or they may not outlast the installing shell.
_NOT_CARRIED = ("HOME", "USER", "LOGNAME", "XDG_RUNTIME_DIR", "TMPDIR", "TMP", "TEMP")


def install(locations: Locations) -> None:
    """Every refusal comes before the first change."""
    _require_manager(locations)
    config = effective_config(locations)
    contents = {name: _unit(name, locations) for name in _UNITS}
    contents[_ENVIRONMENT_FILE] = _environment_file(locations)
    if (_folder() / SOCKET_UNIT).exists() and not unit_installed(locations):
        raise SetupError(
            "the service is installed for another socket; run `zsupervisor service uninstall` first"
        )
    if running := _running_tasks(locations):
        raise SetupError(
            f"this would interrupt {count(running, 'running task')}; first let them end with"
            " `zsupervisor drain`, or end them with `zsupervisor stop`"
        )

    stop_daemon(locations)
    try:
        write_private(_folder() / _ENVIRONMENT_FILE, contents[_ENVIRONMENT_FILE].encode())
        for name in _UNITS:
            (_folder() / name).write_text(contents[name], encoding="utf-8")
    except OSError as error:
        raise _unwritable(error) from None
    # By path, which also serves a manager that looks in another XDG_CONFIG_HOME.
    systemctl(locations, "enable", *(str(_folder() / name) for name in _UNITS))
    _forget_failures(locations)
    systemctl(locations, "start", *_UNITS)

    print(printable(f"Installed in {_folder()}, and running."))
    print(f"Its log: {JOURNAL_COMMAND}")
    for note in _notes(config):
        print(printable(note))


def uninstall(locations: Locations) -> None:
    installed = [name for name in _UNITS if (_folder() / name).exists()]
    if not installed:
        print("The service is not installed.")
        return
    _require_manager(locations)
    systemctl(locations, "stop", *installed)
    _forget_failures(locations)
    systemctl(locations, "disable", *installed)
    try:
        for name in (*installed, _ENVIRONMENT_FILE):
            (_folder() / name).unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(error) from None
    systemctl(locations, "daemon-reload")
    print("Stopped and uninstalled. The config and the tasks are kept.")


def _folder() -> Path:
    # Not under XDG_CONFIG_HOME: clients that lack the variable look here for the socket unit.
    return Path.home() / ".config/systemd/user"


def _unwritable(error: OSError) -> SetupError:
    return SetupError(f"cannot change {error.filename}: {error.strerror}; make it writable")


def _require_manager(locations: Locations) -> None:
    if inside_worker():
        raise SetupError("a worker may not change the service; run this outside the task")
    try:
        systemctl(locations, "show", "--property=Version")
    except SetupError:
        raise SetupError(
            "`systemctl --user` reaches no systemd here; log in as this user (not through su or"
            " sudo), or do without: `zsupervisor run` starts a daemon by itself"
        ) from None


def _forget_failures(locations: Locations) -> None:
    with suppress(SetupError):  # a unit that is not loaded has none
        systemctl(locations, "reset-failed", *_UNITS)


def _running_tasks(locations: Locations) -> int:
    if unit_installed(locations) and not service_is_active(locations):
        return 0
    with suppress(NotListening), Connection(locations.socket) as daemon:
        return len(daemon.call("daemon_status")["workers"])
    return 0


def _unit(name: str, locations: Locations) -> str:
    text = (files("zsupervisor") / "units" / name).read_text(encoding="utf-8")
    # ":" turns off the expansion of `$`, and -P keeps the working directory off `sys.path`.
    text = text.replace(_STOCK_PROGRAM, f'":{_unit_path(sys.executable)}" -P -m zsupervisor')
    if not locations.is_default:
        text = text.replace(_STOCK_SOCKET, _unit_path(locations.socket))
    return _HEADER + text


def _unit_path(path: str) -> str:
    if not path.isprintable() or re.search(r"""["'\\]| \Z""", path):
        raise SetupError(
            f"a systemd unit cannot name {path}; use a path without quotes, backslashes,"
            " control characters or a space at its end"
        )
    return path.replace("%", "%%")


def _environment_file(locations: Locations) -> str:
    """What workers inherit from this shell, and our places. Private: a proxy has a password."""
    inherited = worker_environment(Profile())
    variables = {name: value for name, value in inherited.items() if name not in _NOT_CARRIED}
    if locations.config_is_named:
        variables["ZSUPERVISOR_CONFIG"] = locations.config
    else:
        variables["XDG_CONFIG_HOME"] = str(Path(locations.config).parents[1])
    if locations.is_default:
        variables["XDG_STATE_HOME"] = str(Path(locations.state).parent)
    else:
        variables["ZSUPERVISOR_STATE_DIR"] = locations.state
        variables["ZSUPERVISOR_SOCKET"] = locations.socket
    return "".join(_assignment(name, variables[name]) for name in sorted(variables))


def _assignment(name: str, value: str) -> str:
    """In the syntax of EnvironmentFile=, which systemd.exec(5) gives."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise SetupError(f"systemd takes only UTF-8, and {name} is not; correct it") from None
    escaped = re.sub(r'["\\`$]', r"\\\g<0>", value)
    return f'{name}="{escaped}"\n'


def _notes(config: Config) -> list[str]:
    notes = []
    if passed := sorted({name for each in config.profiles.values() for name in each.pass_env}):
        notes.append(
            f"The service does not get `pass_env` variables ({', '.join(passed)}) from this shell."
            " Put them in the profile's `env_file`."
        )
    if not _lingers():
        notes.append(
            "Lingering is off, so logging out stops the daemon and its tasks."
            " To turn it on: loginctl enable-linger"
        )
    return notes


def _lingers() -> bool:
    question = ["loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value"]
    try:
        return subprocess.run(question, capture_output=True).stdout.strip() == b"yes"
    except OSError:
        return False
