"""One Codex thread: opened and verified, given one turn, and stopped."""

from contextlib import suppress

import trio
from msgspec import Raw

from ... import __version__
from ...contract.errors import AttemptError
from ...contract.models import Catalog, CatalogModel, ReasoningLevel
from ...contract.task import Model
from ...wire.parts import decode
from ...wire.peer import Peer, RequestId, RpcError
from ..common import announce_catalog, announce_ready, no_model, not_verified
from ..seam import Host, Plan, Ready, Session, Turn
from . import policy
from .approvals import Approvals
from .install import key_variable, missing_key
from .messages import (
    AboutTurn,
    Configuration,
    Hooks,
    ListedModel,
    OpenedThread,
    Page,
    Resolved,
    Settings,
)
from .turn import TurnTracker

# We would only throw these away, and they are most of what a busy command makes Codex write.
_UNWANTED = (
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
)
_PAGE_LIMIT = 8  # Codex puts all its models on one


class CodexSession(Session):
    # Set together, once the thread has been verified.
    _thread_id: str | None = None
    _turn: TurnTracker
    _approvals: Approvals

    def __init__(self, plan: Plan, peer: Peer, host: Host) -> None:
        super().__init__(peer, host)
        self._plan = plan

    async def open(self) -> Ready:
        plan = self._plan
        configuration = await self._initialize()
        settings = configuration.config
        models = await self._list_models(settings)
        expected = plan.model or _configured_model(settings)
        if expected is None:
            raise no_model(models)
        _check_level(expected, models)
        if problem := missing_key(key_variable(settings, expected.provider_id), plan.environment):
            raise AttemptError("provider_config_missing", problem)
        if plan.mode != "yolo":
            await self._refuse_other_approvers(configuration)

        opened = await self._open_thread(expected, settings)
        if wrong := list(policy.mismatches(plan, expected, settings, opened)):
            raise not_verified(f"Codex reported {', '.join(wrong)}")
        model = Model(opened.model_provider, opened.model, opened.reasoning_effort)
        ready = Ready(opened.thread.id, expected, model)
        self._thread_id = ready.session_id
        self._turn = TurnTracker(self.host, ready)
        self._approvals = Approvals(plan, self.host, ready.session_id, self._turn.patches)
        announce_catalog(self.host, plan, ready.session_id, expected, models)
        announce_ready(self.host, plan, ready)
        return ready

    async def catalog(self) -> Catalog:
        settings = (await self._initialize()).config
        return Catalog(
            workspace=self._plan.directory,
            current_model=_configured_model(settings),
            models=await self._list_models(settings),
            account_provider_sync="not_needed",
            warning=None
            if settings.provider == "openai"
            else f"This is Codex's own list: {settings.provider} may serve other models",
        )

    async def run_turn(self, prompt: str) -> Turn:
        params = {"threadId": self._thread_id, "input": [{"type": "text", "text": prompt}]}
        started = await self.peer.call("turn/start", params, AboutTurn)
        self._turn.bind(started.turn.id)
        self.host.emit("turn_started", "Codex accepted the prompt", rpc_accepted=True)
        outcome = await self._turn.wait()
        with trio.move_on_after(self._plan.profile.close_timeout):
            await self._interrupt()  # a rerouted turn has its outcome, yet still runs
        return outcome

    def ended_turn(self) -> Turn | None:
        return self._turn.outcome

    async def close(self) -> None:
        if self._thread_id is not None:
            self._approvals.close()
            await self._interrupt()
            # Commands outlive their turn, interrupted or not.
            params = {"threadId": self._thread_id}
            await self.peer.call("thread/backgroundTerminals/clean", params, Raw)

    async def on_notification(self, method: str, params: Raw) -> None:
        if self._thread_id is None:
            return
        if method == "serverRequest/resolved":
            self._approvals.withdraw((await decode(params, Resolved)).request_id)
            return
        await self._turn.on_notification(method, params)
        if self._turn.outcome:
            self._approvals.close()

    async def on_request(self, id: RequestId, method: str, params: Raw) -> object:
        if self._thread_id is None:
            raise RpcError(-32601, "zsupervisor has no thread open")
        return await self._approvals.answer(id, method, params)

    async def _initialize(self) -> Configuration:
        hello = {
            "clientInfo": {"name": "zsupervisor", "version": __version__},
            "capabilities": {"experimentalApi": True, "optOutNotificationMethods": _UNWANTED},
        }
        await self.peer.call("initialize", hello, Raw)
        await self.peer.notify("initialized", {})
        params = {"cwd": self._plan.directory, "includeLayers": True}
        try:
            return await self.peer.call("config/read", params, Configuration)
        except RpcError as error:
            self.host.note(f"config/read: {error}")
            raise AttemptError(
                "provider_config_invalid",
                "Codex cannot load its config.toml or the project's; see `zsupervisor logs`",
            ) from None

    async def _list_models(self, settings: Settings) -> list[CatalogModel]:
        listed: list[ListedModel] = []
        cursor = None
        for _ in range(_PAGE_LIMIT):
            page = await self.peer.call("model/list", {"cursor": cursor}, Page[ListedModel])
            listed += page.data
            if (cursor := page.next_cursor) is None:
                break
        else:
            raise not_verified(f"Codex's list of models did not end within {_PAGE_LIMIT} pages")
        models = [_catalog_entry(settings.provider, model) for model in listed]
        if settings.model and all(model.model != settings.model for model in listed):
            models.insert(0, CatalogModel(settings.provider, settings.model, settings.model))
        return models

    async def _refuse_other_approvers(self, configuration: Configuration) -> None:
        listed = await self.peer.call("hooks/list", {"cwds": [self._plan.directory]}, Page[Hooks])
        folders = policy.config_folders(configuration.layers)
        problem = policy.approving_hook(hook for entry in listed.data for hook in entry.hooks)
        if problem := problem or await trio.to_thread.run_sync(policy.approving_rules, folders):
            raise not_verified(problem)

    async def _open_thread(self, model: Model, settings: Settings) -> OpenedThread:
        plan = self._plan
        params = policy.thread_options(plan, model, settings)
        if plan.resume:
            verb = "resume"
            params |= {"threadId": plan.resume, "excludeTurns": True}
        else:
            verb = "start"
        try:
            return await self.peer.call(f"thread/{verb}", params, OpenedThread)
        except RpcError as error:
            self.host.note(f"thread/{verb}: {error}")
            raise not_verified(
                f"Codex could not {verb} the thread on {model}; see `zsupervisor logs`"
            ) from None

    async def _interrupt(self) -> None:
        if turn_id := self._turn.running_id:
            self._turn.running_id = None
            with suppress(RpcError):  # the turn has just ended by itself
                params = {"threadId": self._thread_id, "turnId": turn_id}
                await self.peer.call("turn/interrupt", params, Raw)


def _configured_model(settings: Settings) -> Model | None:
    return Model(settings.provider, settings.model) if settings.model else None


def _catalog_entry(provider: str, listed: ListedModel) -> CatalogModel:
    efforts = [option.reasoning_effort for option in listed.supported_reasoning_efforts]
    return CatalogModel(
        provider,
        listed.model,
        listed.display_name,
        reasoning_levels=[ReasoningLevel(effort, effort) for effort in efforts],
        reasoning_default_level=listed.default_reasoning_effort,
    )


def _check_level(model: Model, models: list[CatalogModel]) -> None:
    """Codex echoes any effort, so only the catalog can show that one is wrong."""
    for entry in models:
        if entry.model_id == model.model_id:  # Codex has one list for all providers
            levels = [level.value for level in entry.reasoning_levels or ()]
            if levels and model.reasoning_level not in (None, *levels):
                raise not_verified(
                    f"{model} has no reasoning level {model.reasoning_level!r};"
                    f" use one of {', '.join(levels)}"
                )
