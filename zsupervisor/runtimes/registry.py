"""The adapters by name, and the profiles that a machine has without any config."""

import os

import msgspec

from ..config import Config, Profile, RuntimeName, load_config
from ..evidence import check_patterns
from ..paths import Locations, SetupError
from . import codex, zcode
from .seam import Adapter

ADAPTERS: dict[RuntimeName, Adapter] = {"zcode": zcode, "codex": codex}


def installed_profiles() -> dict[str, Profile]:
    """Blocking. ZCode gets one worker, because its processes share a session database."""
    return {
        name: Profile(runtime=name, max_workers=1 if name == "zcode" else None)
        for name, adapter in ADAPTERS.items()
        if adapter.find(os.environ)
    }


def effective_config(locations: Locations) -> Config:
    """Blocking. The config file, with a profile for each installed runtime if it names none."""
    config = load_config(locations.config, required=locations.config_is_named)
    for name, profile in config.profiles.items():
        try:
            check_patterns(pattern for rule in profile.approve for pattern in rule.paths)
        except ValueError as error:
            raise SetupError(f"{locations.config}: profiles.{name}.approve: {error}") from None
    if config.profiles:
        return config
    profiles = installed_profiles()
    if config.default_profile and config.default_profile not in profiles:
        raise SetupError(
            f"{locations.config}: default_profile: there is no profile"
            f" {config.default_profile!r}; add one, or run `zsupervisor init`"
        )
    default = config.default_profile or next(iter(profiles), None)
    return msgspec.structs.replace(config, profiles=profiles, default_profile=default)
