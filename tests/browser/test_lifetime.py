"""A browser's start, loss and end."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from uuid import UUID

import pytest

from tests.browser.agent import commands_in, error_of, find_process, open_agent
from tests.support.processes import is_alive, unprivileged, wait_until
from zsupervisor.browser.install import check
from zsupervisor.config import Profile
from zsupervisor.process.contained import Contained
from zsupervisor.process.proof import Cleanup
from zsupervisor.wire.peer import RpcError

STARTED = ("browser_host_started", {"backend_type": "cdp", "generation": 1, "headless": True})
CLOSED = ("browser_host_closed", {"cleanup": "verified"})
HIDDEN = """BrowserUser.openTabs BrowserUser.history PlaywrightAPI.waitForEvent
    PlaywrightDownload.path PlaywrightFileChooser.setFiles PlaywrightLocator.downloadMedia
    PlaywrightLocator.evaluate CUAAPI.downloadMedia DomCUAAPI.downloadMedia"""


def unavailable(agent):
    """Both requests are refused; returns what `list` said."""
    assert agent.refused("getState") == ("backend_unavailable", "none")
    with pytest.raises(RpcError) as caught:
        agent.connect()
    assert caught.value.code == -32000
    return caught.value.message


def listening_ports(pids):
    rows = [row.split() for name in ("tcp", "tcp6") for row in lines_of(f"/proc/net/{name}")[1:]]
    ports = {f"socket:[{row[9]}]": row[1] for row in rows if row[3] == "0A"}
    held = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    held.add(os.readlink(descriptor))
    return [ports[name] for name in held & ports.keys()]


def lines_of(path):
    return Path(path).read_text().splitlines() if os.path.exists(path) else []


def test_off(tmp_path, site):
    with open_agent(tmp_path, site, browser=False) as agent:
        assert agent.send("list").result() == {"browsers": []}
        assert agent.refused("getState") == ("backend_unavailable", "none")
    assert agent.events == [("browser_host_disabled", {})]
    assert agent.host.cleanup.verified
    assert list(tmp_path.iterdir()) == []


def test_on_but_unused(tmp_path, site):
    with open_agent(tmp_path, site) as agent:
        pass
    assert (agent.events, agent.host.cleanup.verified) == ([], True)
    assert list(tmp_path.iterdir()) == []


def test_the_daemon_side_never_imports_playwright():
    code = (
        "import sys, zsupervisor.browser.host, zsupervisor.browser.install as i;"
        "i.check(i.Profile(browser=True)); print('playwright' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("profile", "advice"),
    [({}, "apt install chromium"), ({"browser_executable": "nothing"}, "`browser_executable`")],
)
def test_without_chromium(tmp_path, site, profile, advice):
    nowhere = {"PATH": str(tmp_path)}
    found = check(Profile(browser=True, env=nowhere, **profile))
    assert (found.status, advice in found.summary) == ("error", True)
    with open_agent(tmp_path, site, environment=nowhere, **profile) as agent:
        assert unavailable(agent) == unavailable(agent) == found.summary
    assert agent.events == [("browser_host_launch_failed", {"reason": found.summary})]
    assert list(tmp_path.iterdir()) == []


def test_without_playwright(monkeypatch):
    monkeypatch.setitem(sys.modules, "playwright", None)
    assert "zsupervisor[browser]" in check(Profile(browser=True)).summary
    assert check(Profile()).status == "ok"


def test_a_browser_that_does_not_start(chromium, tmp_path, site):
    with open_agent(tmp_path, site, browser_executable="false") as agent:
        with pytest.raises(RpcError, match="false did not start"):
            agent.connect()
        assert not agent.scratch.exists()
    assert [type for type, _ in agent.events] == ["browser_host_launch_failed", CLOSED[0]]


def test_from_first_use_to_the_end(chromium, tmp_path, site, home):
    # Far longer than a socket's path may be.
    folder = tmp_path / ("deep " * 25 + "é")
    with open_agent(folder, site, environment={"API_KEY": "k", "HOME": str(home)}) as agent:
        offers = [agent.send("list") for _ in range(2)]
        browser = agent.connect()
        assert [offer.result() for offer in offers] == [{"browsers": [browser]}] * 2
        assert browser == {
            "id": f"cdp:{UUID(browser['id'][4:])}",
            "generation": 1,
            "type": "cdp",
            "name": "zsupervisor headless Chromium",
            "capabilities": {"browser": [], "tab": []},
            "apiSupportOverrides": dict.fromkeys(HIDDEN.split(), False),
            "metadata": {"provider": "zsupervisor", "launchMode": "managed", "headless": "true"},
        }
        agent.visit("/form")

        processes = commands_in(folder)
        main = find_process(folder, "--remote-debugging-pipe")
        assert ("--no-sandbox" in processes[main]) == (os.geteuid() == 0)
        assert listening_ports(processes) == []
        engine = find_process(folder, "browser.engine")
        assert b"API_KEY" not in Path(f"/proc/{engine}/environ").read_bytes()
        [profile] = agent.scratch.glob("*profile*")
        assert f"--user-data-dir=/proc/self/cwd/{profile.name}" in processes[main]
        assert agent.scratch.stat().st_mode & 0o777 == 0o700

        # A browser that hangs holds up neither a command's answer nor the end.
        os.kill(main, signal.SIGSTOP)
        stuck = agent.begin({"method": "reload"})
        agent.do("playwrightWaitForTimeout", timeoutMs=0)
        agent.close()
        assert error_of(stuck.result()) == ("cancelled", "uncertain")
        assert not any(map(is_alive, processes))
        assert not agent.scratch.exists()
        assert list(home.iterdir()) == []
        assert agent.host.cleanup.verified
        assert "closed" in unavailable(agent)
    assert agent.events == [STARTED, CLOSED]


def test_each_loss_is_a_new_generation(chromium, tmp_path, site):
    with open_agent(tmp_path, site) as agent:
        first = agent.connect()
        for generation, victim in [(2, "--remote-debugging-pipe"), (3, "run-driver")]:
            site.visits.clear()
            navigation = agent.begin({"method": "navigate", "url": site.url + "/hang"})
            wait_until(lambda: "/hang" in site.visits)
            processes = commands_in(tmp_path)
            os.kill(find_process(tmp_path, victim), signal.SIGKILL)
            assert error_of(navigation.result()) == ("backend_unavailable", "uncertain")
            assert agent.refused("getState") == ("backend_unavailable", "none")
            assert agent.connect() == first | {"generation": generation}
            assert not any(map(is_alive, processes))

        # A crashed page costs only its tab.
        tab = agent.do("navigate", url=site.url + "/form")["meta"]["tabId"]
        renderers = [p for p, line in commands_in(tmp_path).items() if "--type=renderer" in line]
        for pid in renderers:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # Until Chromium has reaped its spare renderer, it may give that one the next page.
        wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in renderers))
        wait_until(lambda: agent.do("list")["tabs"] == [])
        assert agent.refused("getState", tabId=tab) == ("backend_unavailable", "none")
        assert agent.do("getState")["meta"]["browserGeneration"] == 3
    assert agent.events == [STARTED, CLOSED]


def test_an_ordinary_user_gets_the_sandbox(chromium):
    with unprivileged() as user:
        tests = Path(__file__).parents[1]
        for area in ("browser", "support"):
            shutil.copytree(tests / area, user.home / "tests" / area)
        command = [user.python, "-m", "tests.browser.ordinary_user"]
        run = subprocess.run(command, capture_output=True, text=True, **user.options)
    for obstacle in ("cannot start its sandbox", "Playwright is missing"):
        if obstacle in run.stderr:
            pytest.skip(run.stderr.splitlines()[-1])
    assert run.returncode == 0, run.stderr
    assert "--headless" in run.stdout
    assert "--no-sandbox" not in run.stdout


def test_a_browser_that_cannot_be_proved_gone(chromium, tmp_path, site, monkeypatch):
    terminate = Contained.terminate

    async def in_doubt(child):
        await terminate(child)
        return Cleanup(False, "stuck in the kernel", (child.pid,))

    monkeypatch.setattr(Contained, "terminate", in_doubt)
    with open_agent(tmp_path, site, browser_executable="false") as agent:
        with pytest.raises(RpcError, match="did not start"):
            agent.connect()
        assert "could not be ended" in unavailable(agent)
    assert not agent.host.cleanup.verified
    details = {"cleanup": "unverified", "reason": "stuck in the kernel"}
    assert agent.events[-1] == ("browser_cleanup_unverified", details)
