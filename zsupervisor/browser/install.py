"""Finding Playwright and an installed Chromium. Nothing is ever downloaded."""

import os
import shutil
from importlib.util import find_spec

from ..config import Profile
from ..contract.operator import Check

_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "microsoft-edge",
    "microsoft-edge-stable",
)


class LaunchError(Exception):
    """No browser can be started. The message names the cause and the fix, and is published."""


def locate(profile: Profile, search_path: str | None) -> str:
    """The browser's executable. Blocking. Raises `LaunchError`, saying all that is missing."""
    missing = []
    if find_spec("playwright") is None:
        missing.append("Playwright is missing: run `pip install 'zsupervisor[browser]'`")
    named = profile.browser_executable
    candidates = (
        shutil.which(name, path=search_path) for name in ([named] if named else _PROGRAMS)
    )
    executable = next(filter(None, candidates), "")
    if not executable:
        missing.append(
            f"`browser_executable` {named} is not a program: install it or correct the key"
            if named
            else "No Chromium, Chrome or Edge is on PATH: install one"
            " (`apt install chromium` on Debian) or set `browser_executable`"
        )
    if missing:
        raise LaunchError(". ".join(missing))
    return os.path.abspath(executable)


def can_sandbox() -> bool:
    """Chromium refuses to start its sandbox for root."""
    return os.geteuid() != 0


def check(profile: Profile) -> Check:
    """For `doctor`. Blocking; starts nothing."""
    if not profile.browser:
        return Check(name="browser", status="ok", summary="Off; `browser = true` turns it on")
    try:
        found = f"Found Playwright and {locate(profile, profile.env.get('PATH'))}"
    except LaunchError as error:
        return Check(name="browser", status="error", summary=str(error))
    if can_sandbox():
        return Check(name="browser", status="ok", summary=found)
    advice = "as root, pages run without Chromium's sandbox: run the daemon as an ordinary user"
    return Check(name="browser", status="warning", summary=f"{found}, but {advice}")
