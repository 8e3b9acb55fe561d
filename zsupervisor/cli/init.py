"""`init`: from an installed runtime to a profile that works."""

import getpass
import os
import shlex
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
import trio

from ..config import Profile, load_config
from ..contract.errors import AttemptError
from ..contract.models import Catalog
from ..contract.task import MODES, Model
from ..contract.validation import explain
from ..control.autostart import is_listening
from ..paths import SetupError
from ..process.containment import open_containment
from ..runtimes import zcode
from ..runtimes.environment import worker_environment
from ..runtimes.registry import ADAPTERS, installed_profiles
from ..runtimes.seam import Plan
from ..runtimes.worker import fetch_catalog
from ..runtimes.zcode.account import ACCOUNT_PREFIX
from ..runtimes.zcode.install import BUILTIN_VARIABLE
from ..terminal import printable
from . import values
from .command import Command
from .prompts import ask, pick, someone_is_there

Table = dict[str, Any]

# They say where the runtime's files are, and a worker would not inherit them.
_PLACE_VARIABLES = {"zcode": BUILTIN_VARIABLE, "codex": "CODEX_HOME"}
_HEADER = "# Run `zsupervisor reload` after a change; `zsupervisor doctor` checks this file.\n"


def init(command: Command) -> None:
    add = command.add_argument
    add("--runtime", choices=list(ADAPTERS), help="default: the one that is installed")
    add("--command", type=shlex.split, help="how to run it, if it is not found")
    add("--model", type=values.model, metavar="PROVIDER/MODEL", help="default: ask")
    add("--mode", choices=MODES, default="build", help="how much goes unasked (default: build)")
    add(
        "--plan-key-file",
        metavar="PATH",
        help="a 0600 file with your Coding Plan key; - stores the key from standard input",
    )
    add("--profile", metavar="NAME", help="the profile's name (default: the runtime's)")
    add("--force", action="store_true", help="replace the config, keeping a copy of the old one")
    command.parse()
    try:
        with ExitStack() as undo:
            name = _write_profile(command, undo)
            undo.pop_all()
    except AttemptError as error:
        raise SetupError(f"{error.message} Nothing was written.") from None
    except OSError as error:
        raise SetupError(f"cannot write {error.filename}: {error.strerror}") from None
    except EOFError:
        raise SetupError("no answer was given, so nothing was written") from None
    _tell_daemon(command, name)
    is_default = load_config(command.locations.config).default_profile == name
    words = ("run", *(() if is_default else ("--profile", name)), "fix the failing test")
    _say(f"Next, in a project: {command.hint(*words)}")


def _write_profile(command: Command, undo: ExitStack) -> str:
    options, path = command.options, Path(command.locations.config)
    runtime = options.runtime or _choose_runtime(command)
    name: str = options.profile or runtime
    kept = _text_to_keep(command, path, name)

    table: Table = {"runtime": runtime}
    if options.command:
        table["command"] = [os.path.abspath(w) if _is_path(w) else w for w in options.command]
    if place := os.environ.get(_PLACE_VARIABLES[runtime]):
        table["env"] = {_PLACE_VARIABLES[runtime]: os.path.abspath(place)}
    if runtime == "zcode":
        table["max_workers"] = 1  # its processes share a session database
    table["mode"] = options.mode
    if _wants_plan(command, table):
        table |= _plan_settings(command, table, path.parent, undo)
        _choose_model(_catalog(table), table["model"])
    else:
        wanted = options.model and str(Model(**options.model))
        table["model"] = _choose_model(_catalog(table), wanted, any_id=runtime == "codex")

    addition = tomli_w.dumps({"profiles": {name: table}})
    _save(path, f"{kept or _HEADER}\n{addition}", back_up=kept is None)
    _say(f"{'Added to' if kept else 'Wrote'} {path}:", "")
    _say(*(f"  {line}".rstrip() for line in addition.splitlines()), "")
    return name


def _is_path(word: str) -> bool:
    return "/" in word and os.path.exists(word)


def _choose_runtime(command: Command) -> str:
    if command.options.plan_key_file:
        return "zcode"
    if command.options.command:
        command.error("--command needs --runtime")
    installed = list(installed_profiles())
    if not installed:
        raise SetupError(
            "neither ZCode nor Codex was found; install one, or name it with --runtime and"
            " --command (`zsupervisor demo` needs neither)"
        )
    _say(f"Found {' and '.join(installed)}.")
    if len(installed) > 1 and someone_is_there():
        return _menu("Which runtime?", installed)
    return installed[0]


def _text_to_keep(command: Command, path: Path, name: str) -> str | None:
    """The config that the profile can be added to, or None if it is to be replaced."""
    if not path.exists():
        return ""
    if command.options.force:
        return None
    try:
        load_config(str(path))
        text = path.read_text(encoding="utf-8-sig")
        tomllib.loads(f"{text}\n{tomli_w.dumps({'profiles': {name: {}}})}")
    except SetupError as error:
        problem = str(error)
    except tomllib.TOMLDecodeError:
        problem = f"{path} already sets up the profile {name!r}"
    else:
        return text
    if not someone_is_there():
        raise SetupError(f"{problem}; add another with --profile, or replace the file with --force")
    _say(f"{problem}.")
    if not _confirm("Replace the whole file, keeping a copy?"):
        raise SetupError("nothing was changed; --profile NAME adds another profile")
    return None


def _wants_plan(command: Command, table: Table) -> bool:
    options = command.options
    if table["runtime"] != "zcode":
        if options.plan_key_file:
            command.error("--plan-key-file is for ZCode only")
        return False
    if options.plan_key_file or options.model:
        return bool(
            options.plan_key_file or options.model["provider_id"].startswith(ACCOUNT_PREFIX)
        )
    return someone_is_there() and _confirm("Do you use ZCode on a Coding Plan?")


def _plan_settings(command: Command, table: Table, folder: Path, undo: ExitStack) -> Table:
    options, profile = command.options, _profile(table)
    offered = [str(model) for model in zcode.plan_models(profile, worker_environment(profile))]
    if not offered:
        raise SetupError("this ZCode knows no Coding Plan; update it")
    model = _choose(offered, options.model and str(Model(**options.model)))
    if options.plan_key_file not in (None, "-"):
        return {"model": model, "plan_key_file": os.path.abspath(options.plan_key_file)}
    if options.plan_key_file and not os.isatty(0):
        key = sys.stdin.buffer.read(4096)
    elif someone_is_there():
        key = os.fsencode(getpass.getpass("Your plan's API key (it is not shown): "))
    else:
        command.error(f"{model} needs your plan's API key: give --plan-key-file")
    key_file = _write_new(folder / "plan.key", key.strip() + b"\n")
    undo.callback(key_file.unlink)
    return {"model": model, "plan_key_file": str(key_file)}


def _choose_model(catalog: Catalog, wanted: str | None, *, any_id: bool = False) -> str:
    """With `any_id` the catalog may be incomplete, as Codex's is for other providers."""
    if catalog.warning:
        _say(catalog.warning)
    offered = [f"{m.provider_id}/{m.model_id}" for m in catalog.models if not m.disabled_reason]
    if any_id and catalog.warning and wanted:
        return wanted
    if any_id and catalog.current_model:
        offered = list(dict.fromkeys([str(catalog.current_model), *offered]))
    if not offered:
        raise SetupError("every model of the runtime is disabled; set up a provider in it first")
    return _choose(offered, wanted)


def _choose(models: Sequence[str], wanted: str | None) -> str:
    """Never by guessing: the model decides which plan is billed."""
    if wanted and wanted in models:
        return wanted
    if not wanted and someone_is_there():
        return _menu("Which model?", models)
    problem = f"the runtime does not offer {wanted}" if wanted else "a model must be chosen"
    raise SetupError(f"{problem}; give --model with one of: {', '.join(models)}")


def _profile(table: Table) -> Profile:
    try:
        return msgspec.convert(table, Profile)
    except msgspec.ValidationError as error:
        raise SetupError(explain(error)) from None


def _catalog(table: Table) -> Catalog:
    async def fetch(plan: Plan) -> Catalog:
        async with open_containment() as containment:
            return await fetch_catalog(containment, plan)

    profile = _profile(table)
    _say(f"Asking {profile.runtime} for its models…")
    with tempfile.TemporaryDirectory(prefix="zsupervisor-init-") as scratch:
        plan = Plan(
            profile=profile,
            environment=worker_environment(profile),
            project=scratch,
            directory=scratch,
            data_dir=Path(scratch, "data"),
            mode="build",
        )
        return trio.run(fetch, plan)


def _save(path: Path, text: str, *, back_up: bool) -> None:
    path = path.resolve()  # a link into someone's dotfiles stays a link
    if back_up:
        copy = _write_new(path.with_name(path.name + ".old"), path.read_bytes())
        _say(f"The old config is now {copy}.")
    _write_new(path.with_name(path.name + ".new"), text.encode()).replace(path)


def _write_new(path: Path, data: bytes) -> Path:
    """A private file by this name or, if that is taken, by this name and a number."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = (path.with_name(f"{path.name}.{n}") if n > 1 else path for n in count(1))
    free = next(name for name in names if not os.path.lexists(name))
    free.touch(mode=0o600, exist_ok=False)
    free.write_bytes(data)
    return free


def _tell_daemon(command: Command, name: str) -> None:
    locations = command.locations
    if is_listening(locations):
        if (used := command.call("daemon_status")["config"]) != locations.config:
            _say(f"The running daemon reads {used}; to switch, run `{command.hint('stop')}`.")
            return
        command.call("daemon_reload")
        _say("The running daemon has reloaded it.")
    elif os.path.isdir(locations.state):
        command.start_daemon()
    else:
        return
    # A default stored earlier would win over the model that was just chosen.
    if stored := command.call("default_model", profile=name)["model"]:
        command.call("clear_default_model", profile=name)
        _say(f"Cleared the stored default model, {Model(**stored)}.")


def _menu(question: str, choices: Sequence[str]) -> str:
    _say(*(f"  {number}) {choice}" for number, choice in enumerate(choices, 1)))
    while (choice := pick(ask(f"{question} [1-{len(choices)}] "), choices)) not in choices:
        pass
    return choice


def _confirm(question: str) -> bool:
    while (word := ask(f"{question} [y/n] ").lower()) not in ("y", "yes", "n", "no"):
        pass
    return word.startswith("y")


def _say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)
