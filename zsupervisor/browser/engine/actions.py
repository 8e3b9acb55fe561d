"""The actions of the `playwright` command."""

from .. import commands as c
from ..rules import Failure, Payload, patience_ms
from .inputs import press_together
from .pages import image
from .table import Table
from .tabs import Tab

table = Table[Tab]()


@table.add
async def dom_snapshot(_: c.DomSnapshot, tab: Tab) -> Payload:
    return {"value": await tab.page.aria_snapshot()}


@table.add
async def elements_at(action: c.ElementsAt, tab: Tab) -> Payload:
    stack = await tab.inspect("stackAt", action.x, action.y, action.include_non_interactable)
    return {"value": stack}


@table.add
async def element_screenshot(action: c.ElementScreenshot, tab: Tab) -> Payload:
    """The viewport, with a frame around each element at the point."""
    try:
        if not await tab.inspect("outline", action.x, action.y, action.include_non_interactable):
            raise Failure("execution_error", "There is no such element at that point")
        return image(await tab.page.screenshot())
    finally:
        await tab.inspect("removeOutlines")


@table.add
async def run_script(action: c.RunScript, tab: Tab) -> Payload:
    source = action.expression
    if action.expression_kind == "function":
        source = f"({source}\n)({bytes(action.arg).decode()})"  # it may end in a comment
    return await tab.evaluate(source, patience_ms(action.timeout_ms))


@table.add
async def wait_for_load_state(action: c.WaitForLoadState, tab: Tab) -> None:
    await tab.page.wait_for_load_state(action.state, timeout=patience_ms(action.timeout_ms))


@table.add
async def wait_for_url(action: c.WaitForURL, tab: Tab) -> None:
    timeout = patience_ms(action.timeout_ms)
    await tab.page.wait_for_url(action.url, wait_until=action.wait_until, timeout=timeout)


@table.add
async def locate(action: c.Locator, tab: Tab) -> Payload | None:
    it = tab.page.locator(action.selector)
    timeout, force = patience_ms(action.timeout_ms), action.force
    match action.operation:
        case "allTextContents":
            return {"value": await it.all_text_contents()}
        case "count":
            return {"value": await it.count()}
        case "getAttribute":
            return {"value": await it.get_attribute(str(action.attribute), timeout=timeout)}
        case "innerText":
            return {"value": await it.inner_text(timeout=timeout)}
        case "textContent":
            return {"value": await it.text_content(timeout=timeout)}
        case "isEnabled":
            return {"value": await it.is_enabled(timeout=timeout)}
        case "isVisible":
            return {"value": await it.is_visible()}
        case "waitFor":
            await it.wait_for(state=action.state, timeout=timeout)
        case "click" | "dblclick":
            click = it.click if action.operation == "click" else it.dblclick
            await click(
                button=action.button, modifiers=action.modifiers, force=force, timeout=timeout
            )
        case "fill" if action.replace:
            await it.fill(str(action.value), force=force, timeout=timeout)
        case "fill":
            await it.press_sequentially(str(action.value), timeout=timeout)
        case "press":
            await it.focus(timeout=timeout)
            await press_together(tab, [*action.modifiers, str(action.value)])
        case "selectOption":
            wanted = action.selections
            await it.select_option(
                value=[each.value for each in wanted if each.value is not None],
                label=[each.label for each in wanted if each.label is not None],
                index=[each.index for each in wanted if each.index is not None],
                force=force,
                timeout=timeout,
            )
        case "setChecked":
            await it.set_checked(action.checked, force=force, timeout=timeout)
    return None
