"""Running one command: finding its tab and handler, and turning whatever fails into a result."""

import asyncio
import os

from playwright.async_api import Error
from playwright.async_api import TimeoutError as PlaywrightTimeout

from .. import commands as c
from ..rules import Failure, Payload, changes_state, is_input
from . import actions, inputs, pages, session
from .tabs import DialogOpened, Tab, Tabs
from .table import Table

_PAGE_HANDLERS: Table[Tab] = pages.table | inputs.table | actions.table
_DIALOG = "A dialog is open: read it with getDialog and answer it with handleDialog"


async def run(command: c.Command, tabs: Tabs) -> Payload:
    """The command's result, with the part of `meta` that tells of the tabs."""
    tab = None
    try:
        if isinstance(command, c.TabCommand):
            tab = await tabs.find(command.tab_id)
        result = {"ok": True, **(await _perform(command, tabs, tab) or {})}
    except Failure as failure:
        result = failure.payload()
    except (PlaywrightTimeout, TimeoutError) as error:
        problem = str(error) or "The page took too long"
        result = Failure("timeout", problem, uncertain=changes_state(command)).payload()
    except Exception as error:
        await _leave_if_lost(tabs)
        result = Failure("execution_error", str(error), uncertain=changes_state(command)).payload()
    return result | {"meta": tabs.meta(tab)}
