"""Commands that need no answer from a page, and so work while a dialog or a script holds it."""

import asyncio

from .. import commands as c
from ..rules import Failure, Payload
from .table import Table
from .tabs import Tab, Tabs

browser_table = Table[Tabs]()
tab_table = Table[Tab]()


@browser_table.add
async def list_tabs(_: c.List, tabs: Tabs) -> Payload:
    return {"tabs": await asyncio.gather(*(tab.describe() for tab in tabs.all))}


@browser_table.add
async def new_tab(_: c.NewTab, tabs: Tabs) -> Payload:
    tab = await tabs.new()
    return {"tab": await tab.describe()}


@browser_table.add
async def list_user_tabs(_: c.ListUserTabs, tabs: Tabs) -> Payload:
    return {"userTabs": []}


@browser_table.add
async def name_session(_: c.NameSession, tabs: Tabs) -> None:
    """There is no window to show the name in."""


@browser_table.add
async def close_session(command: c.CloseSession, tabs: Tabs) -> None:
    if command.close_tabs:
        await asyncio.gather(*(tab.page.close() for tab in tabs.all))


@tab_table.add
async def activate(_: c.ActivateTab, tab: Tab) -> Payload:
    await tab.activate()
    return {"tab": await tab.describe()}


@tab_table.add
async def close(_: c.Close, tab: Tab) -> None:
    await tab.page.close()


@tab_table.add
async def pause(command: c.PlaywrightWaitForTimeout, tab: Tab) -> None:
    await asyncio.sleep(command.timeout_ms / 1000)


@tab_table.add
async def get_dialog(_: c.GetDialog, tab: Tab) -> Payload:
    if not (dialog := tab.dialog):
        return {"dialog": None}
    default = {"defaultPrompt": dialog.default_value} if dialog.default_value else {}
    return {"dialog": {"type": dialog.type, "message": dialog.message, **default}}


@tab_table.add
async def handle_dialog(command: c.HandleDialog, tab: Tab) -> None:
    if not (dialog := tab.dialog):
        raise Failure("execution_error", "No dialog is open in this tab")
    tab.set_dialog(None)  # first, as the answer may open the next one
    if command.accept:
        text = command.prompt_text
        await dialog.accept(dialog.default_value if text is None else text)
    else:
        await dialog.dismiss()
