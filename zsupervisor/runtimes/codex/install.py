"""Where Codex and its files are, and what `doctor` can tell from them. All of it blocks."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ...config import Profile
from ...contract.operator import Check
from ..common import PIN_COMMAND
from .messages import ModelChoice
from .policy import approving_rules

NOT_FOUND = (
    "Codex was not found; install it (`npm install -g @openai/codex`),"
    " or set `command` in the profile"
)


def find(environment: Mapping[str, str]) -> Sequence[str] | None:
    if program := shutil.which("codex", path=environment.get("PATH", "")):
        return [program]
    try:
        from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]

        return [str(bundled_codex_path())]
    except (ImportError, FileNotFoundError):
        return None


def codex_home(environment: Mapping[str, str]) -> Path:
    home = environment.get("HOME") or Path.home()
    return Path(environment.get("CODEX_HOME") or Path(home, ".codex"))


def settings_files(profile: Profile, environment: Mapping[str, str]) -> list[Path]:
    return [codex_home(environment) / name for name in ("config.toml", "auth.json")]


def key_variable(choice: ModelChoice, provider_id: str) -> str | None:
    provider = (choice.model_providers or {}).get(provider_id)
    return provider.env_key if provider else None


def missing_key(variable: str | None, environment: Mapping[str, str]) -> str | None:
    """The problem, if the provider's key is in a variable that workers do not get."""
    if variable is None or environment.get(variable, "").strip():
        return None
    return (
        f"Codex reads the provider's key from {variable}, which workers do not have;"
        " set it through the profile's `env_file` or `pass_env`"
    )


def checks(profile: Profile, environment: Mapping[str, str]) -> list[Check]:
    home = codex_home(environment)
    config = home / "config.toml"
    found = [_check_runtime(profile, environment), _check_rules(profile, home)]
    try:
        choice = msgspec.toml.decode(config.read_text("utf-8-sig"), type=ModelChoice)
    except FileNotFoundError:
        choice = ModelChoice()
    except (OSError, ValueError, msgspec.DecodeError):
        problem = f"{config} cannot be read as Codex's config; correct it"
        return [*found, Check("model", "error", problem)]
    pinned = profile.pinned_model
    variable = key_variable(choice, pinned.provider_id if pinned else choice.provider)
    return [*found, _check_model(profile, choice, config), _check_login(variable, environment)]


def _check_runtime(profile: Profile, environment: Mapping[str, str]) -> Check:
    command = profile.command or find(environment)
    if command is None:
        return Check("runtime", "error", NOT_FOUND)
    if not shutil.which(command[0], path=environment.get("PATH", "")):
        return Check("runtime", "error", f"{command[0]} cannot be run; correct `command`")
    return Check("runtime", "ok", f"Codex at {command[0]}")


def _check_model(profile: Profile, choice: ModelChoice, config: Path) -> Check:
    if profile.model:
        return Check("model", "ok", f"{profile.model}, from the profile")
    if choice.model:
        return Check("model", "ok", f"{choice.provider}/{choice.model}, from {config}")
    return Check(
        "model",
        "warning",
        f"Neither the profile nor {config} names a model; unless a default is stored,"
        f" pin one with {PIN_COMMAND}",
    )


def _check_rules(profile: Profile, home: Path) -> Check:
    if problem := approving_rules([home]):
        return Check("allow_rules", "warning" if profile.mode == "yolo" else "error", problem)
    return Check("allow_rules", "ok", f"No rule in {home / 'rules'} allows a command")


def _check_login(variable: str | None, environment: Mapping[str, str]) -> Check:
    if problem := missing_key(variable, environment):
        return Check("login", "error", problem)
    if variable:
        return Check("login", "ok", f"{variable} is set; it was not tried")
    auth = codex_home(environment) / "auth.json"
    if auth.is_file():
        return Check("login", "ok", f"{auth} exists; it was not tried")
    return Check(
        "login",
        "unknown",
        f"There is no {auth}; unless the provider needs no key or it is in a keyring,"
        " run `codex login`",
    )
