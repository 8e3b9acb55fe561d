"""Everything before the prompt: the account, the session, its model and its mode."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio
from msgspec import Raw

from ...contract.errors import AttemptError
from ...contract.models import Catalog, CatalogModel
from ...contract.task import Model
from ...contract.text import clip
from ...wire.peer import MalformedReply, Peer, RpcError
from ..common import NAME_LIMIT, announce_catalog, announce_ready, no_model, not_verified
from ..seam import Host, Plan, Ready
from . import selection
from .account import Account
from .files import Files
from .messages import Position, Pushed, Snapshot, WorkspaceState

T = TypeVar("T")

_THIS_SESSION_ONLY = {"persistAsWorkspaceLastUsed": False}
_LIVE_EVENTS = {"deliveryKind": "desktop-continuous"}
# Earlier builds run the built-in Explore subagent in `yolo`, shell included, and any build lets a
# subagent's definition loosen the mode. A deny list takes whole tools only.
_NO_SUBAGENTS = {"toolDenylist": ["Agent", "Task"]}


class Opening:
    """`opened` is told of the session as soon as there is one that will need closing."""

    def __init__(
        self,
        plan: Plan,
        account: Account | None,
        peer: Peer,
        host: Host,
        opened: Callable[[Snapshot], None],
    ) -> None:
        self.old = True  # until the build has shown otherwise
        self._plan = plan
        self._account = account
        self._peer = peer
        self._host = host
        self._opened = opened
        self._workspace = {"workspacePath": plan.directory, "workspaceKey": plan.project}

    async def verified_session(self) -> tuple[Ready, Snapshot, int]:
        """The session, its snapshot as it read back, and the `seq` that its events start after."""
        plan = self._plan
        await self._push_account()
        snapshot = await (self._resume(plan.resume) if plan.resume else self._create())
        session = {"sessionId": snapshot.session.session_id}
        old, catalog = await self._survey(snapshot)
        self.old = old
        expected, model = await self._choose(snapshot.session.session_id, catalog, old=old)

        await self._set_model(session, model, old=old)
        if plan.resume:
            for mode in selection.mode_changes(plan.mode, snapshot.settings.mode.current, old=old):
                await self._call("session/setMode", session | {"mode": mode}, Raw)

        read = await self._read_back(session)
        if read.session.session_id != snapshot.session.session_id:
            raise not_verified("ZCode read back another session")
        actual = selection.verify(read.settings, model, plan.mode, old=old)
        position = await self._subscribe(session)
        baseline = read.runtime.event_seq if position.event_seq is None else position.event_seq
        ready = Ready(read.session.session_id, expected, actual)
        announce_ready(self._host, plan, ready)
        return ready, read, baseline or 0

    async def catalog(self) -> Catalog:
        await self._push_account()
        snapshot = await self._create(persistence="deferred")
        _, models = await self._survey(snapshot)
        current = snapshot.settings.model.current
        catalog = Catalog(
            workspace=self._plan.directory,
            current_model=Model(current.provider_id, current.model_id) if current else None,
            models=models,
            account_provider_sync="applied" if self._account else "not_needed",
        )
        if self._account and not self._lists_account(models):
            catalog.account_provider_sync = "failed"
            catalog.warning = f"ZCode did not load {self._account.provider_id}"
        return catalog

    async def _push_account(self) -> None:
        """A failure is not fatal here: the task may want another provider."""
        if self._account is None:
            return
        try:
            pushed = await self._peer.call(
                "provider/updateAccountConfig", self._account.push, Pushed
            )
        except (RpcError, MalformedReply) as error:
            self._host.note(f"provider/updateAccountConfig: {error}")
            self._host.emit("account_provider_sync_failed", "ZCode did not take the plan's account")
        else:
            self._host.emit(
                "account_provider_sync",
                f"ZCode was given {self._account.provider_id}",
                provider_count=1,
                entitled_provider_count=1,
                runtime_status=pushed.status and clip(pushed.status, NAME_LIMIT),
            )

    def _lists_account(self, models: list[CatalogModel]) -> bool:
        return any(self._account and m.provider_id == self._account.provider_id for m in models)

    @property
    def _tooling(self) -> dict[str, list[str]]:
        return {} if self._plan.mode == "yolo" else _NO_SUBAGENTS

    async def _create(self, **options: str) -> Snapshot:
        params = {"workspace": self._workspace, "mode": self._plan.mode, **options}
        snapshot = await self._call("session/create", params | self._tooling, Snapshot)
        self._opened(snapshot)
        return snapshot

    async def _resume(self, session_id: str) -> Snapshot:
        params = {"sessionId": session_id, "workspace": self._workspace}
        snapshot = await self._call("session/resume", params | self._tooling, Snapshot)
        if snapshot.session.session_id != session_id:
            raise not_verified(f"ZCode resumed another session than {session_id}")
        self._opened(snapshot)
        return snapshot

    async def _survey(self, snapshot: Snapshot) -> tuple[bool, list[CatalogModel]]:
        """Is this an old build, and what does it offer? Its version number would not tell."""
        current = snapshot.settings.model.current
        if current and current.options:
            return False, snapshot.settings.catalog
        try:
            params = {"workspace": self._workspace}
            state = await self._peer.call("workspace/readState", params, WorkspaceState)
        except RpcError as error:
            if error.code != -32601:
                raise
            return False, snapshot.settings.catalog
        if self._plan.profile.provider_config:
            raise AttemptError(
                "unsupported_config_isolation",
                "This ZCode ignores `provider_config` and would use your own providers; update it"
                " to desktop 3.12.3 or later, or remove the key. No prompt was sent.",
            )
        return True, max(snapshot.settings.catalog, state.settings.catalog, key=len)

    async def _choose(
        self, session_id: str, catalog: list[CatalogModel], *, old: bool
    ) -> tuple[Model, Model]:
        """The expected model, and the same in the catalog's terms."""
        plan = self._plan
        default = partial(Files(plan.profile, plan.environment).default_model, old=old)
        try:
            expected = plan.model or await trio.to_thread.run_sync(default)
            if expected is None:
                raise no_model(catalog)
            announce_catalog(self._host, plan, session_id, expected, catalog)
            return expected, selection.resolve(expected, catalog)
        except AttemptError:
            self._host.emit(
                "model_unresolved",
                "No model could be chosen",
                session_id=session_id,
                available_model_count=len(catalog),
            )
            raise

    async def _set_model(self, session: dict[str, str], model: Model, *, old: bool) -> None:
        choice = {"model": selection.model_params(model, old=old)}
        await self._call("session/setModel", session | choice | _THIS_SESSION_ONLY, Raw)

    async def _read_back(self, session: dict[str, str]) -> Snapshot:
        return await self._call("session/read", session | {"messageLimit": 1}, Snapshot)

    async def _subscribe(self, session: dict[str, str]) -> Position:
        return await self._call("session/subscribe", session | _LIVE_EVENTS, Position)

    async def _call(self, method: str, params: object, result: type[T]) -> T:
        try:
            return await self._peer.call(method, params, result)
        except RpcError as error:
            self._note_refusal(method, error)
            problem = f"ZCode refused {method} with error {error.code}; see {self._host.notes_at}"
            raise not_verified(problem) from None

    def _note_refusal(self, method: str, error: RpcError) -> None:
        self._host.note(f"{method}: {error}")
