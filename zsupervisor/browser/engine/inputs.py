"""Commands that work the mouse and the keyboard."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from .. import commands as c
from ..rules import Failure
from .table import Table
from .tabs import Tab

table = Table[Tab]()

# Pages take a jump of the pointer for no drag at all.
_DRAG_STEPS = 5
# Models write CTRL and ENTER, and Playwright knows only Control and Enter.
_KEYS = {
    name.lower(): name
    for name in (
        "Alt", "Control", "Meta", "Shift", "Backspace", "Delete", "Enter", "Escape", "Space", "Tab",
        "Home", "End", "PageUp", "PageDown", "ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight",
    )
} | {"ctrl": "Control", "cmd": "Meta", "esc": "Escape", "return": "Enter"}  # fmt: skip


@table.add
async def click(command: c.Click, tab: Tab) -> None:
    target, count = command.target, 2 if command.double_click else 1
    if isinstance(target, str):
        element = await tab.element(target)
        await element.click(button=command.button, click_count=count, modifiers=command.modifiers)
    else:
        async with _holding(tab, command.modifiers):
            await tab.page.mouse.click(target.x, target.y, button=command.button, click_count=count)


@table.add
async def hover(command: c.Hover, tab: Tab) -> None:
    point = await _point(tab, command.target)
    async with _holding(tab, command.modifiers):
        await tab.page.mouse.move(point.x, point.y)


@table.add
async def fill(command: c.Fill, tab: Tab) -> None:
    element = await tab.element(command.ref)
    await element.fill(command.value)


@table.add
async def type_text(command: c.Type, tab: Tab) -> None:
    await _focus(tab, command.ref)
    await tab.page.keyboard.type(command.text)


@table.add
async def press(command: c.Press, tab: Tab) -> None:
    await _focus(tab, command.ref)
    await press_together(tab, [*command.modifiers, command.key])


@table.add
async def press_chord(command: c.CuaKeypress, tab: Tab) -> None:
    await press_together(tab, command.keys)


@table.add
async def select(command: c.Select, tab: Tab) -> None:
    element = await tab.element(command.ref)
    await element.select_option(command.values)


@table.add
async def check(command: c.Check, tab: Tab) -> None:
    element = await tab.element(command.ref)
    await element.set_checked(command.checked)


@table.add
async def scroll(command: c.Scroll, tab: Tab) -> None:
    if command.ref:
        element = await tab.element(command.ref)
        await element.evaluate("it => it.scrollIntoView({behavior: 'instant'})")
    await tab.inspect("scrollBy", command.x, command.y)


@table.add
async def wheel_at_point(command: c.CuaScroll, tab: Tab) -> None:
    async with _holding(tab, command.modifiers):
        await _wheel(tab, c.Point(command.x, command.y), command.scroll_x, command.scroll_y)


@table.add
async def wheel_at_ref(command: c.DomCuaScroll, tab: Tab) -> None:
    middle = c.Point(tab.viewport["width"] / 2, tab.viewport["height"] / 2)
    point = await _point(tab, command.node_id or middle)
    await _wheel(tab, point, command.scroll_x, command.scroll_y)


@table.add
async def drag(command: c.Drag | c.CuaDrag, tab: Tab) -> None:
    for stop in command.path:
        if isinstance(stop, str):
            await tab.element(stop)  # a stale ref is refused before anything is pressed
    mouse = tab.page.mouse
    start = await _point(tab, command.path[0])
    async with _holding(tab, command.modifiers):
        await mouse.move(start.x, start.y)
        await mouse.down()
        try:
            for stop in command.path[1:]:
                point = await _point(tab, stop)
                await mouse.move(point.x, point.y, steps=_DRAG_STEPS)
        finally:
            await mouse.up()


async def press_together(tab: Tab, keys: Iterable[str]) -> None:
    # Playwright reads "Control+a" too, but leaves Control down if it does not know the last key.
    parts = (part for key in keys for part in re.split(r"(?<=[^+])\+", key))
    *held, last = (_KEYS.get(part.lower(), part) for part in parts)
    async with _holding(tab, held):
        await tab.page.keyboard.press(last)


@asynccontextmanager
async def _holding(tab: Tab, keys: Sequence[str]) -> AsyncIterator[None]:
    async with AsyncExitStack() as pressed:
        for key in keys:
            pressed.push_async_callback(tab.page.keyboard.up, key)
            await tab.page.keyboard.down(key)
        yield


async def _focus(tab: Tab, ref: str | None) -> None:
    if ref:
        element = await tab.element(ref)
        await element.focus()


async def _point(tab: Tab, target: str | c.Point) -> c.Point:
    """For a ref, the middle of its element once that is in view."""
    if isinstance(target, c.Point):
        return target
    element = await tab.element(target)
    await element.scroll_into_view_if_needed()
    if not (box := await element.bounding_box()):
        raise Failure("execution_error", f"The element {target} is not visible", uncertain=True)
    return c.Point(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


async def _wheel(tab: Tab, at: c.Point, right: float, down: float) -> None:
    await tab.page.mouse.move(at.x, at.y)
    await tab.page.mouse.wheel(right, down)
    await tab.inspect("painted")  # the wheel returns before the page has moved
