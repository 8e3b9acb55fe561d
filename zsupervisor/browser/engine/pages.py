"""Commands that load a page, or look at it."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Awaitable
from contextlib import suppress

from playwright.async_api import Error, FloatRect, Page

from .. import commands as c
from ..rules import Payload, patience_ms
from .table import Table
from .tabs import VIEWPORT, Tab

table = Table[Tab]()

_REDIRECTS_FOLLOWED = 10
_ENDS_ON_ERROR_PAGE = re.compile(r"net::ERR_(?!ABORTED)")


@table.add
async def navigate(command: c.Navigate, tab: Tab) -> Payload:
    return await _load(tab, tab.page.goto(command.url))


@table.add
async def back(_: c.Back, tab: Tab) -> Payload:
    return await _load(tab, tab.page.go_back())


@table.add
async def forward(_: c.Forward, tab: Tab) -> Payload:
    return await _load(tab, tab.page.go_forward())


@table.add
async def reload(_: c.Reload, tab: Tab) -> Payload:
    return await _load(tab, tab.page.reload())


@table.add
async def get_state(_: c.GetState, tab: Tab) -> Payload:
    return await _state(tab)


@table.add
async def snapshot(command: c.Snapshot, tab: Tab) -> Payload:
    return {"snapshot": await tab.inspect("snapshot", command.max_elements, command.include_hidden)}


@table.add
async def element_info(command: c.ElementInfo, tab: Tab) -> Payload:
    element = await tab.inspect("elementAt", command.x, command.y)
    return {"element": element} if element else {}


@table.add
async def screenshot(command: c.Screenshot, tab: Tab) -> Payload:
    if command.ref:
        element = await tab.element(command.ref)
        return image(await element.screenshot())
    area = command.clip
    clip = FloatRect(x=area.x, y=area.y, width=area.width, height=area.height) if area else None
    return image(await tab.page.screenshot(full_page=command.full_page, clip=clip))


@table.add
async def evaluate(command: c.Evaluate, tab: Tab) -> Payload:
    return await tab.evaluate(command.expression, patience_ms(None))


@table.add
async def wait_for(command: c.WaitFor, tab: Tab) -> None:
    page = tab.page
    async with asyncio.timeout(patience_ms(command.timeout_ms) / 1000):
        if command.selector:
            await page.locator(command.selector).filter(visible=True).first.wait_for()
        if command.text:
            await page.get_by_text(command.text).filter(visible=True).first.wait_for()
        if command.text_gone:
            shown = page.get_by_text(command.text_gone).filter(visible=True)
            await shown.first.wait_for(state="detached")


@table.add
async def set_viewport(command: c.BrowserViewportSet, tab: Tab) -> None:
    await tab.page.set_viewport_size({"width": command.width, "height": command.height})


@table.add
async def reset_viewport(_: c.BrowserViewportReset, tab: Tab) -> None:
    await tab.page.set_viewport_size(VIEWPORT)


def image(png: bytes) -> Payload:
    return {"image": {"base64": b64encode(png).decode(), "mimeType": "image/png"}}


async def _load(tab: Tab, navigation: Awaitable[object]) -> Payload:
    loaded = asyncio.Event()

    def on_load(_: Page) -> None:
        loaded.set()

    tab.page.on("load", on_load)
    try:
        await navigation
    except Error as error:
        # Chromium's error page comes after the error, and would interrupt the next navigation.
        if _ENDS_ON_ERROR_PAGE.search(error.message):
            with suppress(TimeoutError):
                await asyncio.wait_for(loaded.wait(), patience_ms(None) / 1000)
        raise
    finally:
        tab.page.remove_listener("load", on_load)
    return await _state(tab)


async def _state(tab: Tab) -> Payload:
    """A page may send the tab elsewhere while it is being read, as a login page does."""
    for _ in range(_REDIRECTS_FOLLOWED):
        with suppress(Error):
            return await _read_state(tab)
        await tab.page.wait_for_load_state()
    return await _read_state(tab)


async def _read_state(tab: Tab) -> Payload:
    state = await tab.inspect("state")
    history = await tab.devtools("Page.getNavigationHistory")
    place, last = history["currentIndex"], len(history["entries"]) - 1
    return {"state": state | {"canGoBack": place > 0, "canGoForward": place < last}}
