"""From the command line to the session that is to be opened. It blocks."""

import argparse
import math
import os
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from ..config import Profile, load_config
from ..contract.errors import AttemptError
from ..contract.task import MODES, Model
from ..paths import Locations, SetupError
from ..runtimes import zcode
from ..runtimes.environment import worker_environment
from ..runtimes.seam import Plan
from ..runtimes.zcode.files import Files

_SHORTEST_CLOSE_S = 0.1
_NO_FALLBACK = "the driver never falls back to the shared configuration"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message}; see `{self.prog} --help`")


def parse(argv: list[str]) -> argparse.Namespace:
    """Raises `SetupError`."""
    parser = _Parser(
        prog="zsupervisor drive",
        description="Run one ZCode worker in this terminal, without the daemon.",
        epilog="Each line of input is a prompt, or one of /status, /stop, /compact and /quit.",
        allow_abbrev=False,
    )
    source = parser.add_mutually_exclusive_group().add_argument
    source("--profile", metavar="NAME", help="a ZCode profile with `model` and `provider_config`")
    source("--settings", metavar="PATH", help="a private settings file; official builds refuse it")
    add = parser.add_argument
    add("--model", metavar="SPEC", help="PROVIDER/MODEL, or MODEL with the configured provider")
    add("--mode", choices=MODES, default="build", help="default: build; yolo asks nobody")
    add("--cwd", metavar="DIR", default=".", help="the workspace (default: this directory)")
    add("--bin", metavar="PATH", help="the ZCode program, or the `node` that is to run it")
    add("--bootstrap-timeout", metavar="SECONDS", type=float, default=45, help="default: 45")
    add("--close-timeout", metavar="SECONDS", type=float, default=5, help="default: 5")
    add("--config", metavar="PATH", help="the config file that holds the profile")
    options = parser.parse_args(argv)
    if not 0 < options.bootstrap_timeout < math.inf:
        parser.error("--bootstrap-timeout must be a number of seconds above 0")
    if not math.isfinite(options.close_timeout):
        parser.error("--close-timeout must be a number of seconds")
    if not (options.profile or options.settings):
        parser.error(f"give --profile NAME or --settings PATH: {_NO_FALLBACK}")
    return options


def make_plan(options: argparse.Namespace, data_dir: Path) -> Plan:
    """Raises `SetupError` or `AttemptError`. The model is frozen here, before any child runs."""
    if not os.path.isdir(options.cwd):
        raise SetupError(f"--cwd {options.cwd} is not a directory; name one that exists")
    if options.profile:
        profile = _named_profile(options.profile, options.config)
    else:
        profile = Profile(settings=os.path.abspath(options.settings))
    environment = {**os.environ, **worker_environment(profile)}
    configured = _configured_model(profile, environment)
    profile = replace(
        profile,
        command=profile.command if options.bin is None else _command(options.bin, environment),
        bootstrap_timeout=options.bootstrap_timeout,
        close_timeout=max(options.close_timeout, _SHORTEST_CLOSE_S),
    )
    if not (profile.command or zcode.find(environment)):
        raise SetupError("ZCode was not found on PATH or in /opt/ZCode; install it, or give --bin")
    directory = os.path.realpath(options.cwd)
    chosen = options.model is not None
    return Plan(
        profile=profile,
        environment=environment,
        project=directory,
        directory=directory,
        data_dir=data_dir,
        mode=options.mode,
        model=_model(options.model, configured) if chosen else configured,
        model_source="task" if chosen or profile.model else "zcode_default",
    )


def _named_profile(name: str, config: str | None) -> Profile:
    """Only its command, environment, model and isolation: the rest is about tasks."""
    locations = Locations(config, socket=os.devnull)  # there is no daemon to find
    profiles = load_config(locations.config, required=True).profiles
    if (profile := profiles.get(name)) is None:
        known = f"use one of {', '.join(profiles)}" if profiles else "add it"
        raise SetupError(f"{locations.config} has no profile {name!r}; {known}")
    where = f"{locations.config}: profiles.{name}"
    if profile.runtime != "zcode":
        raise SetupError(f"{where} is not a ZCode profile, and the driver runs only ZCode")
    if not profile.model:
        raise SetupError(f'{where} needs a `model`, such as "acme/m1"')
    if not (profile.provider_config or profile.settings):
        raise SetupError(f"{where} needs a private `provider_config`: {_NO_FALLBACK}")
    return Profile(
        command=profile.command,
        env=profile.env,
        env_file=profile.env_file,
        model=profile.model,
        provider_config=profile.provider_config,
        settings=profile.settings,
        plan_key_file=profile.plan_key_file,
    )


def _configured_model(profile: Profile, environment: dict[str, str]) -> Model:
    files = Files(profile, environment)
    try:
        files.check_private()
    except AttemptError as error:
        if error.code != "provider_config_missing":
            raise
        path = profile.settings or profile.provider_config
        raise SetupError(f"{path} does not exist, and {_NO_FALLBACK}; create it") from None
    if model := profile.pinned_model or files.default_model(old=False):
        return model
    raise SetupError(f"{profile.settings} changed while it was being read; try again")


def _model(spec: str, configured: Model) -> Model:
    try:
        return Model.parse(spec if "/" in spec else f"{configured.provider_id}/{spec}")
    except ValueError:
        raise SetupError(f"--model {spec!r} must be PROVIDER/MODEL, or a model's id") from None


def _command(program: str, environment: dict[str, str]) -> tuple[str, ...]:
    if not os.path.isfile(program):
        raise SetupError(f"--bin {program} is not a file; give the path of ZCode or of `node`")
    path = Path(os.path.abspath(program))
    if path.name != "node":
        return (str(path),)
    search = os.pathsep.join(filter(None, (environment.get("PATH"), str(path.parent))))
    _, *bundle = zcode.find(environment | {"PATH": search}) or [""]
    if not bundle:
        raise SetupError(
            f"--bin {program} needs ZCode's zcode.cjs, which is neither in /opt/ZCode nor linked"
            " as `zcode` on PATH; install it, or set `command` in a profile"
        )
    return (str(path), *bundle)
