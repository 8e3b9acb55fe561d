"""Running one command: finding its tab and handler, and turning whatever fails into a result."""

import os

from playwright.async_api import TimeoutError as PlaywrightTimeout

from .. import commands as c
from ..rules import Failure, Payload, changes_state, is_input, step_of
from . import actions, inputs, pages, session
from .tabs import DialogOpened, Tab, Tabs

_PAGE_HANDLERS = pages.table | inputs.table | actions.table
_DIALOG = "A dialog is open: read it with getDialog and answer it with handleDialog"


async def run(command: c.Command, tabs: Tabs) -> Payload:
    """The command's result, with the part of `meta` that tells of the tabs."""
    tab = None
    try:
        if isinstance(command, c.TabCommand):
            tab = await tabs.find(command.tab_id)
            payload = await _perform(command, tab)
        else:
            payload = await session.browser_table[type(command)](command, tabs)
        result = {"ok": True, **(payload or {})}
    except Failure as failure:
        result = failure.payload()
    except (PlaywrightTimeout, TimeoutError) as error:
        problem = str(error) or "The page took too long"
        result = Failure("timeout", problem, uncertain=changes_state(command)).payload()
    except Exception as error:
        await _leave_if_lost(tabs)
        result = Failure("execution_error", str(error), uncertain=changes_state(command)).payload()
    return result | {"meta": tabs.meta(tab)}


async def _perform(command: c.TabCommand, tab: Tab) -> Payload | None:
    if handler := session.tab_table.get(type(command)):
        return await handler(command, tab)
    if tab.dialog:
        raise Failure("execution_error", _DIALOG)
    step = step_of(command)
    try:
        return await tab.until_dialog(_PAGE_HANDLERS[type(step)](step, tab))
    except DialogOpened:
        if is_input(command):  # a click that opens a dialog has done its job
            return None
        raise Failure("execution_error", _DIALOG, uncertain=changes_state(command)) from None


async def _leave_if_lost(tabs: Tabs) -> None:
    """A dying browser fails its commands before it says that it is gone, if it ever does."""
    try:
        await tabs.context.cookies()
    except Exception:
        os._exit(1)
