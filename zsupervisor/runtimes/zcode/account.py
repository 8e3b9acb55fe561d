"""The Coding Plan account that a profile with `plan_key_file` lends its child. It blocks."""

import codecs
import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...config import Profile
from ...contract.errors import AttemptError
from ...contract.task import Model
from .files import ProviderFile, invalid, read_file, read_json
from .install import BUILTIN_VARIABLE, builtin_file, command_of

ACCOUNT_PREFIX = "account:"
_ACCESS = "zhipu-account"
_KEY = re.compile(rb"[!-~]+")


@dataclass(frozen=True)
class Account:
    provider_id: str
    push: Mapping[str, object]  # the params of `provider/updateAccountConfig`
    key: str = field(repr=False)


def plan_models(profile: Profile, environment: Mapping[str, str]) -> list[Model]:
    """Every model that a plan key can be used for. Raises `AttemptError`."""
    _, plans = _read_plans(profile, environment)
    return [Model(plan, model) for plan, models in plans.items() for model in models]


def load_account(profile: Profile, environment: Mapping[str, str]) -> Account | None:
    """None without `plan_key_file`. Raises `AttemptError`."""
    if not profile.plan_key_file:
        return None
    key = _read_key(Path(profile.plan_key_file))
    revision, plans = _read_plans(profile, environment)
    plan = profile.pinned_model.provider_id if profile.pinned_model else ""
    if plan not in plans:
        raise AttemptError(
            "provider_config_invalid",
            "With `plan_key_file`, the profile's `model` must name the Coding Plan that the key"
            f" is for; this ZCode has {', '.join(plans) or 'none'}",
        )
    access = {"type": _ACCESS, "entitled": True}
    push = {
        "revision": "zsupervisor",
        "basedOnZCodeBuiltinRevision": revision,
        "providers": {plan: {"access": access, "builtinModelIds": plans[plan]}},
        "states": {plan: {"availability": "available", "entitled": True, "current": True}},
    }
    return Account(plan, push, key)


def _read_key(path: Path) -> str:
    key = read_file(path, private=True).removeprefix(codecs.BOM_UTF8).strip()
    if not _KEY.fullmatch(key):
        raise invalid(path, "must hold the plan's API key and nothing else, as UTF-8 text")
    return key.decode()


def _read_plans(
    profile: Profile, environment: Mapping[str, str]
) -> tuple[str, dict[str, list[str]]]:
    """The built-in file's revision as ZCode spells it, and the models of each Coding Plan."""
    path = builtin_file(command_of(profile, environment), environment)
    if path is None:
        raise AttemptError(
            "provider_config_missing",
            "A plan key needs zcode-builtin.json, which ZCode has from desktop 3.12.3; update"
            f" ZCode, or name the file in the profile's `env` as {BUILTIN_VARIABLE}",
        )
    table = read_json(path, ProviderFile)
    plans = {
        rule.provider_id: rule.config.builtin_model_ids or []
        for rule in table.rules
        if (access := rule.config.access)
        and access.type == _ACCESS
        and (access.mode or rule.provider_id).endswith("coding-plan")  # others need a captcha
    }
    return f"zcode-builtin:{table.revision}:{hashlib.sha256(os.fsencode(path)).hexdigest()}", plans
