"""Where ZCode is installed, and what it takes to run it. All of it blocks."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...config import Profile
from ...contract.errors import AttemptError

BUILTIN_VARIABLE = "ZCODE_BUILTIN_PROVIDER_CONFIG_FILE"

_DESKTOP_ROOTS = (Path("/opt/ZCode"), Path("/opt/ZCode/app"))
_BUNDLE = "resources/glm/zcode.cjs"
_BUILTIN_FILES = ("../config/provider/zcode-builtin.json", "provider/zcode-builtin.json")


def find(environment: Mapping[str, str]) -> Sequence[str] | None:
    """`zcode` on PATH, else a desktop install."""
    node = locate("node", environment)
    roots = list(_DESKTOP_ROOTS)
    if found := locate("zcode", environment):
        program = Path(found).resolve()
        if (program.parent / _BUNDLE).is_file():  # the desktop itself, which would open a window
            roots.insert(0, program.parent)
        elif program.suffix == ".cjs" and node:
            return [node, str(program)]
        else:
            return [found]
    for root in roots:
        if os.path.isfile(root / _BUNDLE) and (runner := node or shutil.which(root / "zcode")):
            return [os.fspath(runner), str(root / _BUNDLE)]
    return None


def command_of(profile: Profile, environment: Mapping[str, str]) -> Sequence[str]:
    """Raises `AttemptError` unless the program and its bundle exist."""
    command = profile.command or find(environment)
    if command is None:
        raise AttemptError(
            "runtime_not_found",
            "ZCode was not found on PATH or in /opt/ZCode; install it,"
            " or set `command` in the profile",
        )
    if not (os.path.exists(command[0]) or locate(command[0], environment)):
        missing = command[0]
    elif (bundle := _bundle(command, environment)) and not os.path.isfile(bundle):
        missing = str(bundle)
    else:
        return command
    raise AttemptError("runtime_not_found", f"{missing} was not found; correct `command`")


def is_desktop(command: Sequence[str]) -> bool:
    """Is the program the desktop's Electron, standing in for Node?"""
    return os.path.isfile(Path(os.path.realpath(command[0])).parent / _BUNDLE)


def builtin_file(command: Sequence[str], environment: Mapping[str, str]) -> Path | None:
    """ZCode's own table of providers. Old builds have none."""
    if named := environment.get(BUILTIN_VARIABLE):
        return Path(os.path.abspath(named))
    bundle = _bundle(command, environment)
    beside = [os.path.normpath(bundle.parent / name) for name in _BUILTIN_FILES] if bundle else []
    return next((Path(path) for path in beside if os.path.isfile(path)), None)


def locate(program: str, environment: Mapping[str, str]) -> str | None:
    return shutil.which(program, path=environment.get("PATH", ""))


def _bundle(command: Sequence[str], environment: Mapping[str, str]) -> Path | None:
    words = [locate(command[0], environment) or command[0], *command[1:]]
    # A relative path would be found from the task's directory, which is not known here.
    paths = (Path(os.path.realpath(word)) for word in words if os.path.isabs(word))
    return next((path for path in paths if path.suffix == ".cjs"), None)
