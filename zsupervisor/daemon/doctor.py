"""Read-only checks of the set-up. They start no session, and each failure says how to mend it."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping

import trio

from ..browser import install as browser
from ..config import Config, Profile
from ..contract.errors import AttemptError
from ..contract.operator import Check, Diagnosis
from ..contract.params import Nothing
from ..contract.task import Model
from ..contract.times import now
from ..paths import Locations, SetupError
from ..runtimes.environment import worker_environment
from ..runtimes.registry import ADAPTERS, effective_config
from .core import Core
from .scheduler import Scheduler

_LOW_SPACE = 100 * 1024 * 1024


def diagnose(
    locations: Locations, loaded: Config | None = None, stored: Mapping[str, Model | None] = {}
) -> Diagnosis:
    """Blocking. All that can be checked without a daemon, which adds its config and defaults."""
    try:
        config = effective_config(locations)
        checks = [_check_config(locations, config, loaded)]
    except SetupError as error:
        config, checks = Config(), [Check("config", "error", str(error))]
    config = loaded or config
    checks += [_check_git(), _check_state(locations.state)]
    for name, profile in config.profiles.items():
        for check in _check_profile(profile, stored.get(name)):
            checks.append(Check(f"{name}.{check.name}", check.status, check.summary))
    default = config.profiles.get(config.default_profile or "", Profile())
    return Diagnosis(now(), default.mode, checks)


class Doctor:
    def __init__(self, core: Core, scheduler: Scheduler) -> None:
        self._core = core
        self._scheduler = scheduler

    async def examine(self, _: Nothing) -> Diagnosis:
        core = self._core
        stored = {name: core.stored_model(name) for name in core.config.profiles}
        diagnosis = await trio.to_thread.run_sync(diagnose, core.locations, core.config, stored)
        diagnosis.checks += [*self._check_containment(), self._check_tasks()]
        return diagnosis

    def _check_containment(self) -> Iterator[Check]:
        containment = self._core.containment
        yield Check("containment", "ok", f"There is {containment.description}")
        for name, profile in self._core.config.profiles.items():
            if profile.memory_max and not containment.enforces_memory:
                yield Check(
                    f"{name}.memory_max",
                    "error",
                    "It needs a delegated cgroup with the memory controller: run"
                    " `zsupervisor service install`, or remove `memory_max`",
                )

    def _check_tasks(self) -> Check:
        scheduler = self._scheduler
        counts = f"{len(scheduler.running)} running, {len(scheduler.backlog)} queued"
        if error := self._core.store.error:
            return Check("tasks", "error", f"Nothing can be stored ({error}); free some disk space")
        if stuck := ", ".join(scheduler.stuck):
            advice = "`zsupervisor cancel` looks again"
            return Check("tasks", "error", f"{counts}; clean-up of {stuck} is unverified: {advice}")
        if scheduler.paused or scheduler.backlog.holds:
            why = "paused" if scheduler.paused else "some are held"
            return Check("tasks", "warning", f"{counts}; {why} until `zsupervisor resume`")
        return Check("tasks", "ok", counts)


def _check_config(locations: Locations, config: Config, loaded: Config | None) -> Check:
    if loaded not in (None, config):
        return Check("config", "warning", f"{locations.config} has changed; `zsupervisor reload`")
    if not config.profiles:
        advice = "install one, then run `zsupervisor init`"
        return Check("config", "error", f"Neither ZCode nor Codex was found; {advice}")
    source = locations.config if os.path.exists(locations.config) else "No config file"
    return Check("config", "ok", f"{source}; profiles: {', '.join(config.profiles)}")


def _check_git() -> Check:
    if path := shutil.which("git"):
        return Check("git", "ok", path)
    return Check("git", "warning", "Without git, changed files are not checked; install it")


def _check_state(path: str) -> Check:
    if not os.path.isdir(path):
        return Check("state", "unknown", f"{path} will be made when the daemon starts")
    if stat.S_IMODE(os.stat(path).st_mode) & 0o077:
        return Check("state", "warning", f"Others can look into {path}; `chmod 700` it")
    if shutil.disk_usage(path).free < _LOW_SPACE:
        return Check("state", "warning", f"{path} is short of space; try `zsupervisor prune`")
    return Check("state", "ok", path)


def _check_profile(profile: Profile, stored: Model | None) -> Iterator[Check]:
    try:
        environment = worker_environment(profile)
    except AttemptError as error:
        yield Check("environment", "error", error.message)
        return
    if unset := ", ".join(name for name in profile.pass_env if name not in environment):
        advice = "a service has no shell to inherit from, so use `env` or `env_file`"
        yield Check("environment", "warning", f"`pass_env` finds no {unset}; {advice}")
    for check in ADAPTERS[profile.runtime].checks(profile, environment):
        if stored and check.name == "model":
            check = Check("model", "ok", f"{stored}, the stored default")
        yield check
    if profile.mode == "yolo":
        yield Check("mode", "warning", 'yolo: the agent asks for nothing; `mode = "build"` asks')
    else:
        yield Check("mode", "ok", profile.mode)
    if profile.runtime == "zcode":
        yield browser.check(profile)
