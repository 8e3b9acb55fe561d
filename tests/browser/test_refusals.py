"""What is refused, and how a command ends when it does not succeed."""

import pytest
from msgspec.structs import replace

from tests.browser.agent import BINDING, error_of
from tests.support.processes import wait_until
from zsupervisor.wire.peer import RpcError

LIST = {"method": "list"}
FOREVER = {"method": "playwrightWaitForTimeout", "timeoutMs": 10**9}


def playwright(name, **fields):
    return {"method": "playwright", "action": {"name": name, **fields}}


def hang(agent, fragment="", **params):
    """A navigation that has reached the server, and gets no answer."""
    agent.site.visits.clear()
    reply = agent.begin({"method": "navigate", "url": f"{agent.site.url}/hang{fragment}"}, **params)
    wait_until(lambda: "/hang" in agent.site.visits)
    return reply


def rpc_error(reply):
    with pytest.raises(RpcError) as caught:
        reply.result()
    return caught.value


@pytest.mark.parametrize(
    ("command", "params", "named"),
    [
        (LIST, {"requestId": None}, "requestId"),
        (LIST, {"sessionId": ""}, "sessionId"),
        (LIST, {"browserGeneration": None}, "browserGeneration"),
        (LIST, {"clientMode": "other"}, "clientMode"),
        (None, {}, "command"),
        ([], {}, "command"),
        ({"method": "teleport"}, {}, "teleport"),
        ({"method": "list", "extra": 1}, {}, "extra"),
        ({"method": "navigate"}, {}, "url"),
        ({"method": "click", "x": 1}, {}, "`y`"),
        ({"method": "drag", "fromRef": "e1"}, {}, "toRef"),
        ({"method": "waitFor"}, {}, "textGone"),
        ({"method": "activateTab"}, {}, "tabId"),
        ({"method": "browserViewportSet", "width": 319, "height": 400}, {}, "width"),
        (playwright("locator", selector="a", operation="fill"), {}, "value"),
    ],
)
def test_invalid_params(agent, command, params, named):
    error = rpc_error(agent.begin(command, **params))
    assert error.code == -32602
    assert named in error.message


def test_list_checks_its_params_too(agent):
    assert rpc_error(agent.send("list", sessionId=None)).code == -32602


@pytest.mark.parametrize(
    "stranger",
    [
        {"sessionId": "s2"},
        {"turnId": "t2"},
        {"workspacePath": "/project"},
        {"workspaceKey": "/elsewhere"},
        {"workspaceKey": "/project", "binding": replace(BINDING, workspace_identity="ssh:box")},
        {"binding": replace(BINDING, session_id=None)},
    ],
)
def test_strangers(agent, stranger):
    assert rpc_error(agent.send("list", **stranger)).code == -32000
    for command in (LIST, {"method": "capabilities"}):
        result = agent.begin(command, **stranger).result()
        assert error_of(result) == ("backend_unavailable", "none")
        assert "meta" not in result


@pytest.mark.parametrize(
    "own",
    [
        {"turnId": None, "controlScopeId": "an unknown key"},
        {"workspacePath": "/project/tree", "workspaceKey": "/project/tree"},
        {"workspaceKey": "/project", "clientMode": "desktop-continuous", "sessionContext": "live"},
        {"workspaceKey": "ssh:box", "binding": replace(BINDING, workspace_identity="ssh:box")},
    ],
)
def test_the_attempts_own_requests(agent, own):
    assert agent.begin(LIST, **own).result()["ok"]


@pytest.mark.parametrize(
    ("command", "params"),
    [
        (LIST, {"browserId": "cdp:other"}),
        (LIST, {"browserGeneration": 2}),
        ({"method": "getState", "tabId": "tab-999"}, {}),
        ({"method": "click", "ref": "e999"}, {}),
        ({"method": "drag", "from": {"x": 1, "y": 1}, "toRef": "e999"}, {}),
        (playwright("waitForEvent", event="download"), {}),
        (playwright("downloadPath", downloadId="d"), {}),
        (playwright("fileChooserSetFiles", fileChooserId="f", files=["a.txt"]), {}),
        (playwright("locator", selector="a", operation="downloadMedia"), {}),
        (playwright("locator", selector="a", operation="evaluate", expression="1"), {}),
    ],
)
def test_stale_or_hidden(agent, command, params):
    assert error_of(agent.begin(command, **params).result()) == ("backend_unavailable", "none")


def test_a_ref_ends_with_its_element_its_snapshot_or_its_page(agent):
    for change in [
        {"method": "evaluate", "expression": "gift.remove()"},
        {"method": "snapshot", "maxElements": 1},
        {"method": "reload"},
    ]:
        ref = agent.visit("/form")["Gift"]
        agent.do(**change)
        assert agent.refused("check", ref=ref) == ("backend_unavailable", "none")


def test_a_request_id_in_flight(agent):
    first = agent.begin(FOREVER, requestId="same")
    agent.do("list")
    twin = agent.begin(LIST, requestId="same")
    assert error_of(twin.result()) == ("duplicate_request_id", "none")
    agent.do("cancelRequest", requestId="same")
    assert error_of(first.result()) == ("cancelled", "none")
    assert agent.begin(LIST, requestId="same").result()["ok"]


def test_large_commands_do_not_pile_up_yet_can_be_closed(agent):
    large = hang(agent, fragment="#" + "x" * 1_100_000)
    assert agent.refused("list") == ("execution_error", "none")
    agent.do("closeSession")
    assert error_of(large.result()) == ("cancelled", "uncertain")
    agent.do("list")


def test_only_the_web_is_navigated_to(agent, tmp_path):
    file = tmp_path / "page.html"
    file.write_text("<p>Private")
    web = agent.site.url + "/thanks"
    for url in [file.as_uri(), "data:text/html,hi", "javascript:1", "about:version", "/thanks"]:
        assert agent.refused("navigate", url=url) == ("navigation_blocked", "none")
    assert agent.refused("navigate", url=f"view-source:{web}") == ("navigation_blocked", "none")
    assert agent.do("navigate", url=web.replace("http", "HTTP"))["state"]["url"] == web


@pytest.mark.parametrize(
    "method",
    """capabilities browserVisibilityGet browserVisibilitySet recordingStart recordingStatus
    recordingCancel claimTab finalize finalizeTabs markDeliverable markHandoff""".split(),  # noqa: SIM905
)
def test_unsupported(agent, method):
    assert agent.refused(method) == ("capability_unsupported", "none")


def test_downloads_are_off(agent):
    agent.visit("/dialogs")
    result = agent.begin({"method": "navigate", "url": agent.site.url + "/file"}).result()
    assert error_of(result) == ("execution_error", "uncertain")
    assert "/file" in agent.site.visits
    assert not [*agent.scratch.rglob("gift*"), *agent.scratch.glob("playwright-artifacts*/*")]


def test_the_daemons_own_time_limit(agent):
    agent.visit("/thanks")
    reading = agent.begin({"method": "playwrightWaitForTimeout", "timeoutMs": 60_000})
    navigation = hang(agent)
    agent.skip_time(30)
    assert error_of(navigation.result()) == ("timeout", "uncertain")
    assert not reading.done()
    agent.skip_time(32)
    assert error_of(reading.result()) == ("timeout", "none")
    agent.visit("/thanks")


def test_a_timeout_in_the_page(agent):
    agent.visit("/form")
    for operation, effect in [("click", "uncertain"), ("innerText", "none")]:
        command = playwright("locator", selector="#none", operation=operation, timeoutMs=50)
        assert agent.refused(**command) == ("timeout", effect)
    for script in ["for (;;);", "new Promise(() => {})"]:
        command = playwright("evaluate", expression=script, expressionKind="string", timeoutMs=50)
        assert agent.refused(**command) == ("timeout", "uncertain")
        assert agent.value("1 + 1") == 2


def test_a_wait_is_capped(agent):
    command = playwright("locator", selector="#none", operation="waitFor", timeoutMs=10**9)
    assert "Timeout 3000ms" in agent.begin(command).result()["error"]["message"]


@pytest.mark.parametrize(
    "ending",
    [
        {"method": "cancelRequest", "requestId": "slow"},
        {"method": "turnEnded", "turnId": "t1"},
        {"method": "closeSession"},
    ],
)
def test_aborts(agent, ending):
    navigation = hang(agent, requestId="slow")
    agent.do("turnEnded", turnId="t0")
    agent.do("cancelRequest", requestId="unknown")
    assert not navigation.done()
    agent.do(**ending)
    assert error_of(navigation.result()) == ("cancelled", "uncertain")
    agent.visit("/thanks")


def test_a_cancelled_click_does_not_land_later(agent):
    refs = agent.visit("/form")
    waiting = agent.begin({"method": "click", "ref": refs["Off"]}, requestId="waiting")
    agent.do("playwrightWaitForTimeout", timeoutMs=100)
    agent.do("cancelRequest", requestId="waiting")
    assert error_of(waiting.result()) == ("cancelled", "uncertain")
    agent.do("list")
    agent.value("off.disabled = false")
    assert agent.refused("waitFor", selector="#none", timeoutMs=700) == ("timeout", "none")
    assert agent.value("document.title") == "Zebrafish order"


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ({"method": "evaluate", "expression": "throw new Error('no')"}, "uncertain"),
        ({"method": "evaluate", "expression": "Promise.reject()"}, "uncertain"),
        ({"method": "evaluate", "expression": "window"}, "uncertain"),
        ({"method": "screenshot", "clip": {"x": 9e3, "y": 9e3, "width": 1, "height": 1}}, "none"),
        (playwright("locator", selector="[[", operation="count"), "none"),
        (playwright("waitForLoadState", state="networkidle"), "none"),
        (playwright("waitForURL", url="**", waitUntil="networkidle"), "none"),
    ],
)
def test_anything_else(agent, command, effect):
    assert agent.refused(**command) == ("execution_error", effect)


def test_a_page_that_fails_to_load_does_not_spoil_the_next(agent):
    for _ in range(3):
        dropped = agent.refused("navigate", url=agent.site.url + "/drop")
        assert dropped == ("execution_error", "uncertain")
        assert agent.do("navigate", url=agent.site.url + "/thanks")["state"]["title"] == "Thanks"


def test_a_deeply_nested_value_costs_only_its_command(agent):
    for depth in (250, 990, 5000):
        script = f"JSON.parse('['.repeat({depth}) + ']'.repeat({depth}))"
        result = agent.begin({"method": "evaluate", "expression": script}).result()
        assert result["ok"] or error_of(result)[0] in ("execution_error", "timeout")
    assert agent.value("1 + 1") == 2
