"""ZCode's configuration: where a profile's child finds it, and what we read of it. It blocks."""

import codecs
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Raw, field

from ...config import Profile
from ...contract.errors import AttemptError
from ...contract.task import Model
from ...contract.validation import explain
from .install import builtin_file, find
from .messages import Message, Selection

T = TypeVar("T")

PERSONAL_VARIABLE = "ZCODE_PERSONAL_PROVIDER_CONFIG_FILE"
_FILE_LIMIT = 4 * 1024 * 1024


class Access(Message):
    type: str | None = None
    mode: str | None = None
    api_key: str | None = None


class Provider(Message):
    access: Access | None = None
    builtin_model_ids: list[str] | None = None


class ProviderRule(Message):
    provider_id: str
    config: Provider = field(default_factory=Provider)


class _Rules(Message):
    provider_rules: list[ProviderRule] = []


class _ProviderConfig(Message):
    provider_config_rules: _Rules = field(default_factory=_Rules)
    default_model_selection: Selection | None = None


class ProviderFile(Message):
    """The user's provider file, and the built-in one."""

    config: _ProviderConfig
    revision: int | str | None = None

    @property
    def rules(self) -> list[ProviderRule]:
        return self.config.provider_config_rules.provider_rules

    @property
    def default(self) -> Model | None:
        selection = self.config.default_model_selection
        return selection.as_model() if selection else None

    @property
    def keys(self) -> list[str | None]:
        return [rule.config.access.api_key for rule in self.rules if rule.config.access]


class _ModelRules(Message):
    provider_model_rules: list[Raw]


class _CompleteConfig(_ProviderConfig, kw_only=True):
    provider_config_rules: _Rules
    model_config_rules: _ModelRules


class _PrivateProviderFile(Message):
    """Without any of these keys ZCode takes the file for empty, and does not say so."""

    schema_version: int
    config: _CompleteConfig


class _Roles(Message):
    main: str | None = None


class _SettingsProvider(Message):
    options: Access = field(default_factory=Access)


class SettingsFile(Message):
    """A `--settings` file, and an old build's cli/config.json."""

    model: str | _Roles | None = None
    provider: dict[str, _SettingsProvider] = {}

    @property
    def default(self) -> Model | None:
        with suppress(ValueError):
            main = self.model.main if isinstance(self.model, _Roles) else self.model
            return Model.parse(main or "")
        return None

    @property
    def keys(self) -> list[str | None]:
        return [provider.options.api_key for provider in self.provider.values()]


@dataclass(frozen=True)
class Files:
    """The files that one profile's child uses."""

    profile: Profile
    environment: Mapping[str, str]

    @property
    def user_config(self) -> Path:
        """Hooks and permission rules. No isolation choice moves it."""
        return self._home / ".zcode/cli/config.json"

    @property
    def providers(self) -> Path:
        named = self.profile.provider_config or self.environment.get(PERSONAL_VARIABLE)
        return Path(named) if named else self._shared_data / "provider_config.json"

    @property
    def settings(self) -> Path:
        return Path(self.profile.settings) if self.profile.settings else self.user_config

    @property
    def desktop_index(self) -> Path | None:
        """None if the sessions are stored where the desktop could not open them."""
        private = self.profile.provider_config or self.environment.get("ZCODE_SESSION_DB_PATH")
        return None if private else self._shared_data / "tasks-index.sqlite"

    def check_private(self) -> None:
        """Raises `AttemptError` unless the profile's isolation file is sound."""
        if self.profile.provider_config:
            read_json(self.providers, _PrivateProviderFile, private=True)
        if self.profile.settings:
            settings = read_json(self.settings, SettingsFile, private=True)
            if not (settings.default and settings.provider):
                raise invalid(self.settings, "needs a `model` (provider/model) and a `provider`")

    def default_model(self, *, old: bool) -> Model | None:
        """The default that this generation's own file names. Raises `AttemptError`."""
        if old and not self.profile.settings and (model := self.environment.get("ZCODE_MODEL")):
            return Model("anthropic", model)
        if old or self.profile.settings:
            return (
                read_json(self.settings, SettingsFile).default if self.settings.exists() else None
            )
        return read_json(self.providers, ProviderFile).default if self.providers.exists() else None

    def keys(self) -> list[str]:
        """The API keys that the child may print. A file that we cannot read holds none."""
        found: list[str | None] = []
        with suppress(AttemptError):
            found += read_json(self.providers, ProviderFile).keys
        with suppress(AttemptError):
            found += read_json(self.settings, SettingsFile).keys
        return [key for key in found if key and len(key) >= 8]  # shorter ones are placeholders

    @property
    def _home(self) -> Path:
        return Path(self.environment.get("HOME") or Path.home())

    @property
    def _shared_data(self) -> Path:
        return Path(self.environment.get("ZCODE_DATA_BASE_DIR") or self._home, ".zcode/v2")


def settings_files(profile: Profile, environment: Mapping[str, str]) -> list[Path]:
    files = Files(profile, environment)
    command = profile.command or find(environment)
    builtin = builtin_file(command, environment) if command else None
    return [Path(p) for p in (files.providers, files.settings, builtin, profile.plan_key_file) if p]


def read_file(path: Path, *, private: bool = False) -> bytes:
    """Raises `AttemptError`, whose message never quotes the file."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _FILE_LIMIT:
            raise invalid(path, "is not a regular file of at most 4 MiB; name another")
        if private and status.st_mode & 0o077:
            raise invalid(path, "holds a key, so it must be 0600; run `chmod 600` on it")
        return path.read_bytes()
    except FileNotFoundError:
        message = f"{path} does not exist; create it, or correct the profile"
        raise AttemptError("provider_config_missing", message) from None
    except OSError as error:
        raise invalid(path, f"cannot be read ({error.strerror}); correct its permissions") from None


def read_json(path: Path, shape: type[T], *, private: bool = False) -> T:
    data = read_file(path, private=private)
    if data.startswith(codecs.BOM_UTF8):  # ZCode gets the file as it is
        raise invalid(path, "starts with a byte-order mark, which is not JSON; save it without")
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise invalid(path, f"is not in ZCode's format ({explain(error)}); correct it") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = str(error) if isinstance(error, msgspec.DecodeError) else "it cannot be decoded"
        raise invalid(path, f"is not JSON in UTF-8 ({problem}); correct it") from None


def invalid(path: Path, problem: str) -> AttemptError:
    return AttemptError("provider_config_invalid", f"{path} {problem}")
