"""The model catalog and its cache, and each profile's stored default model."""

import os
from dataclasses import dataclass

import msgspec
import trio

from ..config import Profile
from ..contract import params as p
from ..contract.errors import AttemptError
from ..contract.models import Catalog, DefaultModel
from ..contract.task import Model
from ..contract.times import now
from ..runtimes.environment import worker_environment
from ..runtimes.registry import ADAPTERS
from ..runtimes.seam import Plan
from ..runtimes.worker import fetch_catalog
from ..store.writes import save_setting
from .core import Core, default_model_key
from .folders import remove_tree
from .planning import resolve_directory

CACHE_SECONDS = 24 * 3600
CACHED_CATALOGS = 64


@dataclass
class _Cached:
    catalog: Catalog
    settings: object  # all that it was made from
    expires: float


class Models:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._cache: dict[tuple[str, str], _Cached] = {}
        self._fetching = trio.CapacityLimiter(2)  # these workers take no slot

    async def catalog(self, query: p.CatalogQuery) -> Catalog:
        name, profile = self._core.choose_profile(query.profile, query.host)
        model = self._core.stored_model(name) or profile.pinned_model
        workspace, environment, stamps = await trio.to_thread.run_sync(
            _survey, query.workspace, profile
        )
        key, settings = (name, workspace), (profile, model, environment, stamps)
        cached = self._cache.get(key)
        if cached and cached.settings == settings and trio.current_time() < cached.expires:
            return msgspec.structs.replace(cached.catalog, current_model=None, cache_status="fresh")

        catalog = await self._fetch(
            Plan(
                profile=profile,
                environment=environment,
                project=workspace,
                directory=workspace,
                data_dir=self._core.folders.scratch / f"catalog-{os.urandom(8).hex()}",
                mode="build",
                model=model,
            )
        )
        catalog.cache_status, catalog.cached_at = "refreshed", now()
        if catalog.account_provider_sync != "failed":
            self._remember(key, _Cached(catalog, settings, trio.current_time() + CACHE_SECONDS))
        return catalog

    async def default(self, query: p.OneProfile) -> DefaultModel:
        name, _ = self._core.choose_profile(query.profile, query.host)
        model = self._core.stored_model(name)
        return DefaultModel(model is not None, model)

    async def set_default(self, new: p.NewDefaultModel) -> DefaultModel:
        return await self._store_default(new, new.trimmed())

    async def clear_default(self, query: p.OneProfile) -> DefaultModel:
        return await self._store_default(query, None)

    async def _store_default(
        self, query: p.OneProfile | p.NewDefaultModel, model: Model | None
    ) -> DefaultModel:
        name, _ = self._core.choose_profile(query.profile, query.host)
        await self._core.store.commit(save_setting(default_model_key(name), model))
        return DefaultModel(model is not None, model)

    def _remember(self, key: tuple[str, str], cached: _Cached) -> None:
        self._cache[key] = cached
        if len(self._cache) > CACHED_CATALOGS:
            del self._cache[min(self._cache, key=lambda each: self._cache[each].expires)]

    async def _fetch(self, plan: Plan) -> Catalog:
        async with self._fetching:
            try:
                return await fetch_catalog(self._core.containment, plan)
            finally:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(remove_tree, plan.data_dir)


def _survey(workspace: str, profile: Profile) -> tuple[str, dict[str, str], list[object]]:
    """Blocking. The resolved workspace, the environment, and the settings files' stamps."""
    try:
        workspace = resolve_directory(workspace)
    except ValueError as error:
        problem = f"workspace {workspace!r:.300} {error}"
        raise AttemptError("provider_config_invalid", problem) from None
    environment = worker_environment(profile)
    files = ADAPTERS[profile.runtime].settings_files(profile, environment)
    return workspace, environment, [*map(_stamp, files)]


def _stamp(path: os.PathLike[str]) -> object:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns
