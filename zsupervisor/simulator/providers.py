"""Which models exist and which is the default, read from where ZCode reads them."""

from __future__ import annotations

import os

from . import schema
from .peer import Peer, RpcError
from .values import Json, read_json

BUILT_IN_MODELS = ["sim/m1", "sim/m2"]
LEVELS = ["low", "high", "max"]
DEFAULT_LEVEL = "high"

Model = tuple[str, str]


class Providers:
    def __init__(self, peer: Peer, settings: str | None) -> None:
        self._old = peer.old
        self._accounts: list[Model] = []
        self._keys: dict[Model, str | None] = {}
        self._default: Model | None = None
        self._default_level = DEFAULT_LEVEL
        models = peer.options["models"]
        data = os.getenv("ZCODE_DATA_BASE_DIR") or os.path.expanduser("~")
        personal = os.getenv("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE")
        personal = personal or f"{data}/.zcode/v2/provider_config.json"
        legacy = os.path.expanduser("~/.zcode/cli/config.json")
        if settings:
            self._load_settings(read_json(settings))
        elif models is None:
            if self._old and (model := os.getenv("ZCODE_MODEL")):
                self._keys["anthropic", model] = os.getenv("ANTHROPIC_API_KEY")
            elif self._old and os.path.exists(legacy):
                self._load_settings(read_json(legacy))
            elif not self._old and os.path.exists(personal):
                self._load_personal(read_json(personal))
            else:
                models = BUILT_IN_MODELS
        self._keys |= dict.fromkeys(map(split, models or []))

    def _load_settings(self, settings: Json) -> None:
        providers = settings.get("provider", {})
        models = [
            (name, model) for name in providers for model in providers[name].get("models", [])
        ]
        if default := settings.get("model"):
            self._default = split(default["main"] if isinstance(default, dict) else default)
            models.append(self._default)
        for name, model in models:
            if name in providers:
                self._keys[name, model] = providers[name].get("options", {}).get("apiKey")

    def _load_personal(self, file: Json) -> None:
        if schema.flaw(file, schema.PROVIDER_FILE, "file"):
            return  # ZCode, too, goes on as if the file were empty.
        config = file["config"]
        for rule in provider_rules(config):
            provider = rule.get("config", {})
            if rule.get("enabled", True) and (key := provider.get("access", {}).get("apiKey")):
                for model in provider.get("personalModelIds", []):
                    self._keys[rule["providerId"], model] = key
        if default := config.get("defaultModelSelection"):
            self._default = default["providerId"], default["modelId"]
            self._default_level = default.get("options", {}).get("reasoningLevel", DEFAULT_LEVEL)

    def push_accounts(self, params: Json) -> None:
        """Load the entitled plans. A push made for another built-in file is silently ignored."""
        import hashlib

        if not (path := os.getenv("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE")):
            return
        builtin = read_json(path)
        digest = hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest()
        if params["basedOnZCodeBuiltinRevision"] == f"zcode-builtin:{builtin['revision']}:{digest}":
            self._accounts = [
                (rule["providerId"], model)
                for rule in provider_rules(builtin["config"])
                if (pushed := params["providers"].get(rule["providerId"]))
                and pushed["access"]["entitled"]
                for model in pushed.get("builtinModelIds", rule["config"]["builtinModelIds"])
            ]

    @property
    def models(self) -> list[Model]:
        return [*self._accounts, *self._keys]

    def key(self, model: Model) -> str | None:
        return self._keys.get(model)

    def default(self) -> tuple[Model | None, str]:
        """The user's default and its level or, without a word, the first model that loads."""
        if self._default in self.models:
            return self._default, self._default_level
        return next(iter(self.models), None), DEFAULT_LEVEL

    def find(self, selection: Json) -> Model:
        model = selection["providerId"], selection["modelId"]
        if model not in self.models:
            raise RpcError(-32603, f"Provider Registry 中不存在 Model: {'/'.join(model)}")
        return model

    def level(self, selection: Json) -> str:
        name = "/".join(self.find(selection))
        if self._old:
            return str(selection.get("variant", DEFAULT_LEVEL))
        level = selection.get("options", {}).get("reasoningLevel")
        if level not in LEVELS:
            problem = f"{level} is not supported" if level else "is required"
            raise RpcError(-32603, f"Reasoning level {problem} for {name}", "invalid_model_request")
        return str(level)


def split(spec: str) -> Model:
    provider, _, model = spec.partition("/")
    return provider, model


def provider_rules(config: Json) -> Json:
    return config.get("providerConfigRules", {}).get("providerRules", [])


def reference(model: Model) -> Json:
    return {"providerId": model[0], "modelId": model[1]}


def level_choices() -> Json:
    return [{"value": level, "label": level} for level in LEVELS]


def catalog_entry(model: Model) -> Json:
    return {
        "ref": reference(model),
        "label": model[1],
        "providerLabel": model[0],
        "contextWindow": 200_000,
        "maxOutputTokens": 64_000,
        "reasoning": {"levels": level_choices(), "defaultLevel": DEFAULT_LEVEL},
        "properties": {
            "inputFormat": {"supportsText": True},
            "outputFormat": {"supportsText": True},
        },
    }
