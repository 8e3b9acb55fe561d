"""The config file: daemon limits, and the profiles that say how to run a worker."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from .contract.task import MODES, Input, Mode, Model, NonBlank
from .contract.validation import explain
from .paths import SetupError
from .slips import not_utf8, unknown_key

RuntimeName = Literal["zcode", "codex"]

_Seconds = Annotated[float, Meta(gt=0, le=86_400)]
_Workers = Annotated[int, Meta(ge=1, le=256)]
_Text = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]
_Path = Annotated[str, Meta(pattern=r"^[^\x00]+\Z")]  # an empty one must not pass for none
_Variable = Annotated[str, Meta(pattern=r"^[^=\x00]+\Z")]

_FILE_KEYS = ("env_file", "provider_config", "settings", "plan_key_file")
_ZCODE_KEYS = ("provider_config", "settings", "plan_key_file", "browser")
_SIZE = re.compile(r"([1-9][0-9]{0,15})([KMGT]?)")

# What to write, for the keys where the name of a type would not say it.
_FORMS = {
    "runtime": " or ".join(get_args(RuntimeName)),
    "mode": f"one of {', '.join(MODES)}",
    "command": 'a list, such as ["node", "/path/zcode.cjs"]',
    "env": 'names with values in quotes, such as { CI = "1" }',
    "pass_env": 'a list of names, such as ["JAVA_HOME"]',
    **dict.fromkeys((*_FILE_KEYS, "browser_executable"), "a path in quotes"),
    **dict.fromkeys(
        ("bootstrap_timeout", "close_timeout", "kill_timeout", "approval_timeout"),
        "a number of seconds, above 0 and at most 86400",
    ),
}


class ApprovalRule(Input):
    tool: NonBlank
    commands: tuple[NonBlank, ...] = ()
    paths: tuple[NonBlank, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.commands) == bool(self.paths):
            raise ValueError("a rule needs either `commands` or `paths`")


class Profile(Input):
    """After `load_config`, every path in it is absolute."""

    runtime: RuntimeName = "zcode"
    command: Annotated[tuple[_Text, ...], Meta(min_length=1)] | None = None
    model: str | None = None
    mode: Mode = "build"
    env: dict[_Variable, _Text] = {}
    env_file: _Path | None = None
    pass_env: tuple[_Variable, ...] = ()
    provider_config: _Path | None = None
    settings: _Path | None = None
    plan_key_file: _Path | None = None
    max_workers: _Workers | None = None
    bootstrap_timeout: _Seconds = 45
    close_timeout: _Seconds = 5
    kill_timeout: _Seconds = 3
    approval_timeout: _Seconds | None = None
    memory_max: str | None = None
    run_tests: bool = False
    browser: bool = False
    browser_executable: _Path | None = None
    approve: tuple[ApprovalRule, ...] = ()

    def __post_init__(self) -> None:
        if self.model is not None:
            Model.parse(self.model)
        if self.memory_max is not None and not _SIZE.fullmatch(self.memory_max):
            raise ValueError(f'memory_max {self.memory_max!r} must be a size such as "4G"')
        if self.provider_config and self.settings:
            raise ValueError("set `provider_config` or `settings`, not both")
        for key in _ZCODE_KEYS:
            if self.runtime != "zcode" and getattr(self, key):
                raise ValueError(f"`{key}` is for ZCode profiles only; remove it")

    @property
    def pinned_model(self) -> Model | None:
        return Model.parse(self.model) if self.model else None

    @property
    def files(self) -> list[str]:
        """The files that it names."""
        return [path for key in _FILE_KEYS if (path := getattr(self, key))]

    @property
    def memory_bytes(self) -> int | None:
        size = _SIZE.fullmatch(self.memory_max or "")
        return int(size[1]) << 10 * " KMGT".index(size[2] or " ") if size else None


class Config(Input):
    max_workers: _Workers = 8
    default_profile: str | None = None  # after `load_config`, None only without profiles
    keep_days: Annotated[float, Meta(ge=0, le=36_500)] = 0
    profiles: dict[str, Profile] = {}


def load_config(path: str, *, required: bool = False) -> Config:
    """Blocking. Raises `SetupError`, naming the file and the key."""
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        return _convert(document, Path(path).parent)
    except FileNotFoundError:
        if not required:
            return Config()
        problem = "no such file; `zsupervisor init` writes one"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError as error:
        problem = not_utf8(error)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        problem = f"is not valid TOML: {error}"
    except ValueError as error:
        problem = explain(error)
    raise SetupError(f"{path}: {problem}")


def _convert(document: dict[str, Any], folder: Path) -> Config:
    # One profile at a time, because msgspec's errors do not name a mapping's keys.
    tables = document.pop("profiles", {})
    if not (isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())):
        raise ValueError("profiles: expected tables such as [profiles.NAME]")
    if problem := _stray_key(document, Config):
        raise ValueError(problem)
    config = msgspec.convert(document, Config)
    profiles = {
        name: _anchored(_profile(table, f"profiles.{name}"), folder)
        for name, table in tables.items()
    }

    default = config.default_profile or next(iter(profiles), None)
    if profiles and default not in profiles:
        known = ", ".join(profiles)
        raise ValueError(f"default_profile: there is no profile {default!r}; use one of {known}")
    return msgspec.structs.replace(config, profiles=profiles, default_profile=default)


def _profile(table: dict[str, Any], where: str) -> Profile:
    if problem := _stray_key(table, Profile):
        raise ValueError(f"{where}: {problem}")
    for key in filter(_FORMS.__contains__, table):
        try:
            msgspec.convert(table[key], Profile.__annotations__[key])
        except msgspec.ValidationError:
            # The value is not quoted back: in `env` it may be a secret.
            raise ValueError(f"{where}.{key}: must be {_FORMS[key]}") from None
    try:
        return msgspec.convert(table, Profile)
    except msgspec.ValidationError as error:
        raise ValueError(explain(error, where)) from None


def _stray_key(table: dict[str, Any], kind: type[Input]) -> str | None:
    for key in table:
        if key in kind.__struct_fields__:
            continue
        if key in Profile.__struct_fields__:
            return f"`{key}` belongs to a profile; move it under [profiles.NAME]"
        if key in Config.__struct_fields__:
            return f"`{key}` is for the whole daemon; move it above the first profile"
        return unknown_key(key, kind.__struct_fields__)
    return None


def _anchored(profile: Profile, folder: Path) -> Profile:
    def anchor(path: str) -> str:
        return str(folder / os.path.expanduser(path))

    def anchor_program(program: str) -> str:
        return anchor(program) if "/" in program else program

    changes: dict[str, object] = {
        key: anchor(path) for key in _FILE_KEYS if (path := getattr(profile, key))
    }
    if profile.command:
        changes["command"] = (anchor_program(profile.command[0]), *profile.command[1:])
    if profile.browser_executable:
        changes["browser_executable"] = anchor_program(profile.browser_executable)
    return msgspec.structs.replace(profile, **changes)
