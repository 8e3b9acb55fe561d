"""What `doctor` can tell of a ZCode profile without starting a session. It blocks."""

import re
import sqlite3
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from msgspec import Raw, field

from ...config import Profile
from ...contract.errors import AttemptError
from ...contract.operator import Check
from ...contract.text import clip
from ..common import PIN_COMMAND
from .account import ACCOUNT_PREFIX, load_account
from .desktop import DesktopIndex
from .files import Files, read_json
from .install import command_of, is_desktop, locate
from .messages import Message

_Finding = tuple[Literal["ok", "warning", "error", "unknown"], str]

_OLDEST_NODE = 22
_APPROVING_HOOKS = ("PreToolUse", "PermissionRequest")


class _Permission(Message):
    allowed_tools: list[str] = []
    auto_approve_high_risk: bool = False


class _UserConfig(Message):
    permission: _Permission = field(default_factory=_Permission)
    hooks: Raw = Raw(b"null")


def checks(profile: Profile, environment: Mapping[str, str]) -> list[Check]:
    files = Files(profile, environment)

    def run(name: str, check: Callable[[Files], _Finding]) -> Check:
        try:
            return Check(name, *check(files))
        except AttemptError as error:
            return Check(name, "error", error.message)

    return [
        run("runtime", _runtime),
        run("node", _node),
        run("private_files", _private_files),
        run("model", _model),
        run("allow_rules", _allow_rules),
        run("desktop_index", _desktop_index),
    ]


def _runtime(files: Files) -> _Finding:
    command = command_of(files.profile, files.environment)
    if not locate(command[0], files.environment):
        return "error", f"{command[0]} cannot be run; make it executable, or correct `command`"
    if files.profile.settings:
        return "warning", "Official builds refuse `settings`; use `provider_config` for those"
    return "ok", f"{' '.join(command[:2])}; it was not started"


def _node(files: Files) -> _Finding:
    try:
        command = command_of(files.profile, files.environment)
    except AttemptError:
        return "unknown", "There is no ZCode to run"
    if is_desktop(command):
        return "ok", "The desktop's own Node runs ZCode"
    if Path(command[0]).name not in ("node", "nodejs"):
        return "unknown", f"{command[0]} chooses its own Node, if it needs one"
    try:
        asked = subprocess.run(
            [command[0], "--version"],
            env=files.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
        )
        version = re.match(rb"v(\d+)[.\d]*", asked.stdout)
    except (OSError, subprocess.TimeoutExpired):
        version = None
    if version is None:
        return "error", f"`{command[0]} --version` gives no version; install Node 24"
    if int(version[1]) < _OLDEST_NODE:
        return "warning", f"Node {version[0].decode()} may be too old for ZCode; install Node 24"
    return "ok", f"Node {version[0].decode()}"


def _private_files(files: Files) -> _Finding:
    profile = files.profile
    files.check_private()
    load_account(profile, files.environment)
    named = list(filter(None, (profile.provider_config, profile.settings, profile.plan_key_file)))
    if not named:
        return "ok", "None: the profile uses your own providers and session database"
    return "ok", f"Private and well-formed: {', '.join(named)}; no key was tried"


def _model(files: Files) -> _Finding:
    profile = files.profile
    model, source = profile.pinned_model, "the profile"
    if model is None:
        model, source = files.default_model(old=False), "ZCode's own file"
    if model is None and not profile.provider_config:
        model, source = files.default_model(old=True), "settings that only an old ZCode reads"
    if model is None:
        advice = f"unless a default is stored, pin one with {PIN_COMMAND}"
        return "warning", f"No model is named; {advice}"
    if model.provider_id.startswith(ACCOUNT_PREFIX) and not profile.plan_key_file:
        return "warning", f"{model}, from {source}, needs a plan key; run `zsupervisor init`"
    return "ok", f"{model}, from {source}"


def _allow_rules(files: Files) -> _Finding:
    path = files.user_config
    config = read_json(path, _UserConfig) if path.exists() else _UserConfig()
    rules = list(config.permission.allowed_tools)
    if config.permission.auto_approve_high_risk:
        rules.append("autoApproveHighRisk")
    rules += [f"{e} hooks" for e in _APPROVING_HOOKS if f'"{e}"'.encode() in bytes(config.hooks)]
    if not rules:
        return "ok", f"None in {path}; the rules of single projects were not read"
    listed = clip(", ".join(rules), 1_000)
    return "warning", f"Workers may act unasked through {listed}; to be asked, edit {path}"


def _desktop_index(files: Files) -> _Finding:
    path = files.desktop_index
    if path is None:
        return "ok", "Not used: this profile's sessions are private"
    if not path.exists():
        return "unknown", f"There is no {path}; tasks run, but ZCode Desktop does not list them"
    try:
        DesktopIndex(path).check()
    except sqlite3.Error as error:
        return "warning", f"{path}: {error}; tasks run unlisted until ZCode Desktop repairs it"
    return "ok", f"Tasks are listed in {path}"
