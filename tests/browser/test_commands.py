"""Every supported command, in one real Chromium."""

import pytest

from tests.browser.agent import error_of, size_of
from tests.support.processes import wait_until


def seen(agent, type, *fields):
    events = agent.value("seen")
    return [tuple(event[field] for field in fields) for event in events if event["type"] == type]


# Pages


def test_history(agent):
    form, thanks = agent.site.url + "/form", agent.site.url + "/thanks"
    agent.do("navigate", url=form)
    result = agent.do("navigate", url=thanks)
    assert result["state"] == {
        "url": thanks,
        "title": "Thanks",
        "canGoBack": True,
        "canGoForward": False,
        "scrollX": 0,
        "scrollY": 0,
        "viewportWidth": 1280,
        "viewportHeight": 720,
    }
    tab = result["meta"]["tabId"]
    assert result["meta"] == agent.identity | {
        "browserUse": True,
        "backendType": "cdp",
        "openTabIds": [tab],
        "tabId": tab,
        "currentUrl": thanks,
        "lifecycle": "active",
    }
    state = agent.do("back")["state"]
    assert (state["url"], state["canGoForward"]) == (form, True)
    assert agent.do("forward")["state"] == result["state"]
    agent.value("window.mark = 1")
    assert agent.do("reload")["state"] == agent.do("getState")["state"] == result["state"]
    assert agent.value("typeof mark") == "undefined"
    assert agent.do("navigate", url="about:blank")["state"]["url"] == "about:blank"


def test_a_page_that_moves_on_once_loaded(agent):
    for delay_ms in (0, 3, 6, 10):
        agent.do("navigate", url=f"{agent.site.url}/moving?{delay_ms}")
        agent.do("waitFor", text="Axolotl")


def test_snapshot(agent):
    agent.visit("/form")
    snapshot = agent.do("snapshot")["snapshot"]
    assert (snapshot["title"], snapshot["truncated"], snapshot["domTruncated"]) == (
        "Zebrafish order",
        False,
        False,
    )
    elements = snapshot["elements"]
    assert [(each["ref"], each["role"], each["name"]) for each in elements] == [
        ("e1", "textbox", "Name"),
        ("e2", "textbox", "Children"),
        ("e3", "textbox", "Password"),
        ("e4", "combobox", "Size"),
        ("e5", "checkbox", "Gift"),
        ("e6", "button", "Send"),
        ("e7", "button", "Off"),
    ]
    assert elements[1] == {
        "ref": "e2",
        "tag": "input",
        "role": "textbox",
        "name": "Children",
        "value": "2",
        "selector": elements[1]["selector"],
        "xpath": "/html[1]/body[1]/form[1]/input[1]",
        "rect": elements[1]["rect"],
        "inViewport": True,
        "attributes": {"name": "children"},
    }
    assert (elements[4]["checked"], elements[6]["disabled"]) == (False, True)
    assert "hunter2" not in str(snapshot)
    for path in (elements[5]["selector"], "xpath=" + elements[5]["xpath"]):
        assert agent.locate(path, "allTextContents") == ["Send"]
    assert snapshot["dom"][:2] == [
        {"tag": "h1", "depth": 1, "inViewport": True, "role": "heading", "text": "Quokka supplies"},
        {"tag": "p", "depth": 1, "inViewport": True, "text": "Fill in every field."},
    ]
    assert [node["ref"] for node in snapshot["dom"] if "ref" in node] == [
        each["ref"] for each in elements
    ]
    assert agent.do("snapshot", includeHidden=True)["snapshot"]["elements"][-1]["name"] == "Unseen"


def test_snapshot_is_bounded(agent):
    agent.visit("/many")
    for fields, count, truncated in [({}, 200, True), ({"maxElements": 400}, 400, False)]:
        snapshot = agent.do("snapshot", **fields)["snapshot"]
        assert (len(snapshot["elements"]), snapshot["truncated"]) == (count, truncated)
        assert (len(snapshot["dom"]), snapshot["domTruncated"]) == (300, True)


def test_shadow_trees_frames_and_strict_pages(agent):
    ref = agent.visit("/shadow")["Inside"]
    element = agent.do("elementInfo", x=40, y=40)["element"]
    assert element["ref"] == ref
    assert agent.locate(element["selector"], "innerText") == "Inside"
    agent.do("click", ref=ref)
    assert agent.value("document.title") == "inside"
    agent.visit("/framed")
    inside = "iframe >> internal:control=enter-frame >> p"
    assert agent.locate(inside, "innerText") == "Axolotl received"
    assert agent.visit("/strict") == {"Strict": "e1"}
    assert agent.value("1 + 1") == 2


def test_a_page_whose_names_hide_those_of_the_dom(agent):
    refs = agent.visit("/shadowed")
    assert refs == {"Form": "e1", "Go": "e2"}
    assert agent.do("getState")["state"]["title"] == "Own"
    element = agent.do("elementInfo", x=300, y=300)["element"]
    assert (element["ref"], element["xpath"]) == ("e1", "/html[1]/body[1]/form[1]")
    agent.do("press", ref=refs["Form"], key="a")
    assert agent.value("document.activeElement.ariaLabel") == "Form"


def test_element_info(agent):
    refs = agent.visit("/pad")
    element = agent.do("elementInfo", x=50, y=50)["element"]
    assert (element["ref"], element["selector"]) == (refs["A"], "#a")
    assert element["rect"] == {"x": 0, "y": 0, "width": 100, "height": 100}
    assert agent.do("elementInfo", x=600, y=600)["element"]["tag"] == "body"
    assert "element" not in agent.do("elementInfo", x=-5, y=-5)
    agent.do("click", ref=refs["B"])  # the snapshot's refs still hold


def test_screenshots_and_viewport(agent):
    refs = agent.visit("/pad")
    assert size_of(agent.do("screenshot")) == (1280, 720)
    assert size_of(agent.do("screenshot", ref=refs["B"])) == (100, 100)
    clip = {"x": 5, "y": 5, "width": 30, "height": 20}
    assert size_of(agent.do("screenshot", clip=clip)) == (30, 20)
    agent.do("browserViewportSet", width=400, height=320)
    assert agent.value("[innerWidth, innerHeight]") == [400, 320]
    agent.value("document.body.style.cssText = 'width: 400px; height: 900px'; far.remove()")
    assert size_of(agent.do("screenshot", fullPage=True)) == (400, 900)
    agent.do("browserViewportReset")
    assert agent.value("[innerWidth, innerHeight]") == [1280, 720]


def test_a_screenshot_too_large_for_a_frame(agent):
    agent.visit("/noise")
    result = agent.begin({"method": "screenshot", "fullPage": True}).result()
    assert error_of(result) == ("execution_error", "none")
    assert "over the limit" in result["error"]["message"]
    assert "`clip`" in result["error"]["message"]
    assert size_of(agent.do("screenshot")) == (1280, 720)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("({a: [1, null, '写😀']})", {"a": [1, None, "写😀"]}),
        ("Promise.resolve(7)", 7),
        ("null", None),
        ("0 / 0", "NaN"),
        ("'😀'.slice(0, 1)", "\ufffd"),
    ],
)
def test_evaluate(agent, expression, value):
    assert agent.do("evaluate", expression=expression)["value"] == value


def test_wait_for(agent):
    agent.visit("/form")
    for wanted, change in [
        ({"selector": "#unseen"}, "unseen.hidden = false"),
        ({"text": "Late"}, "document.body.insertAdjacentHTML('beforeend', '<p>Late<p>Late')"),
        ({"textGone": "Quokka"}, "document.querySelector('h1').hidden = true"),
    ]:
        assert agent.refused("waitFor", **wanted, timeoutMs=50) == ("timeout", "none")
        waiting = agent.begin({"method": "waitFor", **wanted})
        agent.value(change)
        assert waiting.result()["ok"]
    assert agent.do("playwrightWaitForTimeout", timeoutMs=50)["elapsedMs"] >= 50


# Mouse and keyboard


def test_filling_in_a_form(agent):
    refs = agent.visit("/form")
    agent.do("fill", ref=refs["Name"], value="Zoë")
    agent.do("type", text=" 李x")
    agent.do("press", key="Backspace")
    agent.do("press", key="a", modifiers=["ControlOrMeta"], ref=refs["Children"])
    agent.do("type", text="3", ref=refs["Children"])
    agent.do("select", ref=refs["Size"], values=["m"])
    assert agent.value("size.value") == "m"
    agent.do("select", ref=refs["Size"], values=["Large"])
    agent.do("check", ref=refs["Gift"])
    agent.do("check", ref=refs["Gift"], checked=False)
    assert agent.value("gift.checked") is False
    agent.do("check", ref=refs["Gift"])
    agent.do("click", ref=refs["Send"])
    assert "/thanks?name=Zo%C3%AB+%E6%9D%8E&children=3&size=l&gift=on" in agent.site.visits


@pytest.mark.parametrize("by_ref", [True, False])
def test_click_and_hover(agent, by_ref):
    refs = agent.visit("/pad")
    target = {"ref": refs["B"]} if by_ref else {"x": 250, "y": 50}
    agent.do("hover", **target, modifiers=["Shift"])
    assert seen(agent, "mousemove", "on", "shift")[-1] == ("b", True)
    agent.do("click", **target, modifiers=["Shift"])
    agent.do("click", **target, doubleClick=True)
    agent.do("click", **target, button="right")
    assert seen(agent, "click", "on", "shift") == [("b", True), ("b", False), ("b", False)]
    assert seen(agent, "dblclick", "on") == seen(agent, "contextmenu", "on") == [("b",)]


def test_keys_go_down_in_order_and_never_stick(agent):
    agent.visit("/pad")
    agent.do("cuaKeypress", keys=["CTRL", "shift", "K"])
    assert seen(agent, "keydown", "key") == [("Control",), ("Shift",), ("K",)]
    assert seen(agent, "keyup", "key") == [("K",), ("Shift",), ("Control",)]
    assert agent.refused("press", key="Control+NoSuchKey") == ("execution_error", "uncertain")
    agent.do("press", key="+")
    assert seen(agent, "keydown", "key", "control")[-1] == ("+", False)


def test_scrolling(agent):
    refs = agent.visit("/pad")

    def arrives(expression, value):
        wait_until(lambda: agent.value(expression) == value)

    agent.do("domCuaScroll", nodeId=refs["Box"], scrollX=0, scrollY=70)
    arrives("[box.scrollTop, scrollY]", [70, 0])
    agent.do("cuaScroll", x=600, y=600, scrollX=30, scrollY=100)
    arrives("[scrollX, scrollY]", [30, 100])
    agent.do("domCuaScroll", scrollX=0, scrollY=100)
    arrives("scrollY", 200)
    agent.do("scroll", x=10, y=-50)
    state = agent.do("getState")["state"]
    assert (state["scrollX"], state["scrollY"]) == (40, 150)
    agent.do("scroll", ref=refs["Far"])
    assert agent.value("scrollY") == 2000


def test_dragging(agent):
    refs = agent.visit("/pad")
    points = [{"x": 500, "y": 10}, {"x": 600, "y": 300}, {"x": 700, "y": 10}]
    agent.do("drag", **{"from": points[0]}, to=points[1], modifiers=["Shift"])
    agent.do("cuaDrag", path=points)
    assert seen(agent, "mousedown", "at", "shift") == [([500, 10], True), ([500, 10], False)]
    assert seen(agent, "mouseup", "at") == [([600, 300],), ([700, 10],)]
    assert seen(agent, "mousemove", "at").count(([600, 300],)) == 2
    agent.do("drag", fromRef=refs["A"], toRef=refs["Far"])
    assert (seen(agent, "mousedown", "on")[-1], seen(agent, "mouseup", "on")[-1]) == (
        ("a",),
        ("far",),
    )


# Tabs and dialogs


def test_tabs(agent):
    agent.do("closeSession")
    assert agent.do("list")["tabs"] == []
    refs = agent.visit("/dialogs")
    second = agent.do("newTab")["tab"]
    first, listed = agent.do("list")["tabs"]
    assert listed == second
    assert first == {
        "tabId": first["tabId"],
        "url": agent.site.url + "/dialogs",
        "title": "Dialogs",
        "viewport": {"width": 1280, "height": 720},
        "active": False,
        "lifecycle": "active",
    }
    assert agent.value("location.href") == "about:blank"
    assert agent.do("getState", tabId=first["tabId"])["state"]["title"] == "Dialogs"
    assert agent.do("activateTab", tabId=first["tabId"])["tab"] == first | {"active": True}
    meta = agent.do("close", tabId=second["tabId"])["meta"]
    assert (meta["lifecycle"], meta["openTabIds"]) == ("closed", [first["tabId"]])

    agent.do("click", ref=refs["Pop up"])
    wait_until(lambda: [tab["title"] for tab in agent.do("list")["tabs"]] == ["Dialogs", "Thanks"])
    agent.do("close")
    agent.do("nameSession", name="Shopping")
    agent.do("closeSession", closeTabs=False)
    assert agent.value("document.title") == "Thanks"
    assert agent.do("listUserTabs")["userTabs"] == []


def test_dialogs(agent):
    refs = agent.visit("/dialogs")
    assert agent.do("getDialog")["dialog"] is None
    assert agent.refused("handleDialog", accept=True) == ("execution_error", "none")
    prompt = {"type": "prompt", "message": "Who?", "defaultPrompt": "nobody"}
    for button, dialog, reply, answer in [
        ("Prompt", prompt, {"accept": True, "promptText": "me"}, "me"),
        ("Prompt", prompt, {"accept": True}, "nobody"),
        ("Confirm", {"type": "confirm", "message": "Sure?"}, {"accept": False}, False),
    ]:
        agent.do("click", ref=refs[button])
        assert agent.do("getDialog")["dialog"] == dialog
        assert agent.refused("snapshot") == ("execution_error", "none")
        assert len(agent.do("list")["tabs"]) == 1
        agent.do("handleDialog", **reply)
        assert agent.value("answer") == answer
    assert agent.refused("evaluate", expression="alert(1)") == ("execution_error", "uncertain")
    agent.do("close")


# The `playwright` command


def test_playwright_looks(agent):
    agent.visit("/form")
    assert '- heading "Quokka supplies" [level=1]' in agent.act("domSnapshot")["value"]
    agent.visit("/pad")
    assert agent.act("elementInfo", x=250, y=50)["value"] == [
        {
            "tagName": "button",
            "role": "button",
            "visibleText": "B",
            "ariaName": "B",
            "testId": None,
            "boundingBox": {"x": 200, "y": 0, "width": 100, "height": 100},
            "preview": '<button id="b" style="top: 0; left: 200px">B</button>',
            "selector": {"primary": "#b", "candidates": ["#b"]},
        }
    ]
    stack = agent.act("elementInfo", x=50, y=50, includeNonInteractable=True)["value"]
    assert [each["tagName"] for each in stack] == ["b", "button", "body", "html"]

    markup = agent.value("document.documentElement.outerHTML")
    on_a, on_b = (agent.act("elementScreenshot", x=x, y=50) for x in (50, 250))
    assert size_of(on_a) == (1280, 720)
    assert on_a["image"] != on_b["image"]
    assert agent.value("document.documentElement.outerHTML") == markup
    nothing = {"name": "elementScreenshot", "x": 600, "y": 600}
    assert agent.refused("playwright", action=nothing) == ("execution_error", "none")


def test_playwright_evaluates(agent):
    def run(expression, kind, **fields):
        return agent.act("evaluate", expression=expression, expressionKind=kind, **fields)

    assert run("6 * 7", "string")["value"] == 42
    assert run("async (it) => it.a + '!' // note", "function", arg={"a": '")'})["value"] == '")!'
    assert "value" not in run("(it) => it", "function")


def test_playwright_locators(agent):
    agent.visit("/form")
    assert agent.locate("option", "allTextContents")[:2] == ["Small", "Medium"]
    assert agent.locate("button", "count") == 3
    assert agent.locate("form", "getAttribute", attribute="action") == "/thanks"
    assert agent.locate("h1", "innerText") == "Quokka supplies"
    assert agent.locate("#unseen", "textContent") == "Unseen"
    assert [agent.locate(each, "isEnabled") for each in ("#name", "#off")] == [True, False]
    assert [agent.locate(each, "isVisible") for each in ("#name", "#unseen")] == [True, False]
    agent.locate("#unseen", "waitFor", state="hidden")
    agent.locate("#name", "fill", value="Ann")
    agent.locate("#name", "fill", value="ex", replace=False)
    agent.locate("#name", "press", value="Backspace")
    for selection, value in [
        ({"value": "l"}, "l"),
        ({"index": 0}, "s"),
        ({"label": "Medium"}, "m"),
    ]:
        agent.locate("#size", "selectOption", selections=[selection])
        assert agent.value("size.value") == value
    agent.locate("#gift", "setChecked", checked=True)
    agent.locate("h1", "dblclick")
    assert agent.value("getSelection().type") == "Range"

    elsewhere = {"name": "waitForURL", "url": "**/thanks*", "timeoutMs": 50}
    assert agent.refused("playwright", action=elsewhere) == ("timeout", "none")
    agent.locate('internal:role=button[name="Send"i]', "click")
    agent.act("waitForURL", url="**/thanks*", waitUntil="commit")
    agent.act("waitForLoadState", state="load")
    assert agent.value("document.readyState") == "complete"
    assert "/thanks?name=Anne&children=2&size=m&gift=on" in agent.site.visits


def test_the_browser_asked_no_other_host_for_anything(agent):
    agent.visit("/form")
    assert agent.site.outbound == []
