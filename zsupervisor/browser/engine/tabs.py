"""The open tabs, and what is remembered of each: its refs and its dialog."""

import asyncio
import json
from collections.abc import Coroutine
from contextlib import suppress
from importlib.resources import files
from itertools import count
from typing import Any, Self, TypeVar

from playwright.async_api import (
    Browser,
    BrowserContext,
    CDPSession,
    Dialog,
    ElementHandle,
    Error,
    JSHandle,
    Page,
    ViewportSize,
)

from ..rules import COMMAND_LIMIT_S, Failure, Payload
from .network import route_for_pages

T = TypeVar("T")

VIEWPORT: ViewportSize = {"width": 1280, "height": 720}

_INSPECTOR = files(__package__).joinpath("inspector.js").read_text(encoding="utf-8")
_TITLE_PATIENCE_S = 2


class DialogOpened(Exception):
    """The page stands still until the agent answers its dialog."""


class Tab:
    def __init__(self, id: str, page: Page, tabs: "Tabs") -> None:
        self.id = id
        self._tabs = tabs
        self.page = page
        self.dialog: Dialog | None = None
        self._dialog_opened = asyncio.Event()
        self._interrupted: set[asyncio.Task[Any]] = set()
        self._inspector: JSHandle | None = None
        self._devtools: CDPSession | None = None
        self._title = ""

    @property
    def viewport(self) -> ViewportSize:
        return self.page.viewport_size or VIEWPORT

    async def activate(self) -> None:
        self._tabs.active = self
        await self.page.bring_to_front()

    async def describe(self) -> Payload:
        return {
            "tabId": self.id,
            "url": self.page.url,
            "title": await self._read_title(),
            "viewport": self.viewport,
            "active": self is self._tabs.active,
            "lifecycle": "active",
        }

    def set_dialog(self, dialog: Dialog | None) -> None:
        self.dialog = dialog
        if dialog:
            self._dialog_opened.set()
        else:
            self._dialog_opened.clear()

    async def until_dialog(self, work: Coroutine[Any, Any, T]) -> T:
        """Raises `DialogOpened` rather than hang. The work goes on, to let go of keys it holds."""
        task = asyncio.create_task(work)
        opened = asyncio.create_task(self._dialog_opened.wait())
        try:
            await asyncio.wait([task, opened], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        finally:
            opened.cancel()
        if task.done():
            return task.result()
        self._interrupted.add(task)
        task.add_done_callback(self._forget)
        raise DialogOpened

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._interrupted.discard(task)
        task.exception()  # nobody is left to tell, and asyncio would print it

    async def devtools(self, method: str, **params: object) -> dict[str, Any]:
        self._devtools = self._devtools or await self.page.context.new_cdp_session(self.page)
        return await self._devtools.send(method, params)

    async def evaluate(self, source: str, limit_ms: int) -> Payload:
        """Through DevTools, which unlike Playwright can end a script that never yields."""
        async with asyncio.timeout(limit_ms / 1000):
            outcome = await self.devtools(
                "Runtime.evaluate",
                expression=source,
                awaitPromise=True,
                returnByValue=True,
                timeout=limit_ms,
            )
        result = outcome["result"]
        if details := outcome.get("exceptionDetails"):
            thrown = details.get("exception", result)
            problem = thrown.get("description") or thrown.get("value") or details["text"]
            raise Failure("execution_error", f"The script threw {problem}", uncertain=True)
        if "unserializableValue" in result:  # NaN, Infinity, -0 or a BigInt
            return {"value": result["unserializableValue"]}
        return {"value": result["value"]} if "value" in result else {}

    async def inspect(self, method: str, *arguments: object) -> Any:
        """Calls a method of inspector.js. Only our handle leads to it, so the page cannot."""
        inspector = await self._current_inspector()
        call = "(it, [method, args]) => it.answer(method, args)"
        return json.loads(await inspector.evaluate(call, [method, list(arguments)]))

    async def element(self, ref: str) -> ElementHandle:
        inspector = await self._current_inspector()
        found = await inspector.evaluate_handle("(it, ref) => it.resolve(ref)", ref)
        if element := found.as_element():
            return element
        raise Failure("backend_unavailable", f"The ref {ref} is stale; take a new snapshot")

    async def _current_inspector(self) -> JSHandle:
        if self._inspector:
            with suppress(Error):  # it went with its document
                await self._inspector.evaluate("() => {}")
                return self._inspector
        self._inspector = await self.page.evaluate_handle(_INSPECTOR)
        return self._inspector

    async def _read_title(self) -> str:
        """The last one known, if the page is too busy to say."""
        if not self.dialog:
            with suppress(Error, TimeoutError):
                self._title = await asyncio.wait_for(self.page.title(), _TITLE_PATIENCE_S)
        return self._title


class Tabs:
    """Every page of the attempt's one context, pop-ups included."""

    def __init__(self, context: BrowserContext) -> None:
        self.context = context
        self._open: dict[Page, Tab] = {}
        self.active: Tab | None = None
        self._numbers = count(1)
        self._opening = asyncio.Lock()
        context.on("page", self._on_page)
        # With a listener, Playwright leaves a dialog open instead of dismissing it.
        context.on("dialog", self._on_dialog)
        context.on("dialogclosed", self._on_dialog_closed)
        # Playwright says why an element was not ready, so let it speak before the daemon does.
        context.set_default_timeout((COMMAND_LIMIT_S - 1) * 1000)

    @classmethod
    async def open(cls, browser: Browser) -> Self:
        route = route_for_pages()
        context = await browser.new_context(viewport=VIEWPORT, accept_downloads=False, proxy=route)
        return cls(context)

    @property
    def all(self) -> list[Tab]:
        return list(self._open.values())

    async def find(self, id: str | None) -> Tab:
        """Without an id, the active tab, opened if there is none."""
        if id is None:
            async with self._opening:
                return self.active or await self.new()
        if tab := next((tab for tab in self.all if tab.id == id), None):
            return tab
        raise Failure("backend_unavailable", f"There is no tab {id}; list the tabs again")

    async def new(self) -> Tab:
        self.active = self._tab_of(await self.context.new_page())
        return self.active

    def meta(self, tab: Tab | None) -> Payload:
        meta: Payload = {"openTabIds": [each.id for each in self.all]}
        if tab := tab or self.active:
            lifecycle = "active" if tab in self.all else "closed"
            meta |= {"tabId": tab.id, "currentUrl": tab.page.url, "lifecycle": lifecycle}
        return meta

    def _tab_of(self, page: Page) -> Tab:
        if page not in self._open:
            self._open[page] = Tab(f"tab-{next(self._numbers)}", page, self)
            self.active = self.active or self._open[page]
            page.on("close", self._on_close)
            page.on("crash", self._on_crash)
        return self._open[page]

    def _on_page(self, page: Page) -> None:
        self._tab_of(page)

    def _on_close(self, page: Page) -> None:
        if self._open.pop(page, None) is self.active:
            self.active = next(reversed(self._open.values()), None)

    async def _on_crash(self, page: Page) -> None:
        self._on_close(page)
        with suppress(Error):
            await page.close()

    async def _on_dialog(self, dialog: Dialog) -> None:
        if dialog.page:
            self._tab_of(dialog.page).set_dialog(dialog)
        else:  # from a pop-up that is not yet a tab, and never would be with this in its way
            await dialog.dismiss()

    def _on_dialog_closed(self, dialog: Dialog) -> None:
        for tab in self.all:
            if tab.dialog is dialog:
                tab.set_dialog(None)
