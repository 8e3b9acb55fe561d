"""The models that a runtime offers, and the stored default."""

from typing import Literal

from .task import Model, Output


class ReasoningLevel(Output):
    value: str
    label: str


class CatalogModel(Output):
    provider_id: str
    model_id: str
    label: str
    provider_label: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning_levels: list[ReasoningLevel] | None = None
    reasoning_default_level: str | None = None
    disabled_reason: str | None = None


class Catalog(Output):
    workspace: str
    current_model: Model | None
    models: list[CatalogModel]
    account_provider_sync: Literal["not_needed", "applied", "failed"]
    cache_status: Literal["fresh", "refreshed"] | None = None
    cached_at: str | None = None
    warning: str | None = None


class DefaultModel(Output):
    configured: bool
    model: Model | None
