"""Pages reach the network as the proxy variables say, and Chromium itself does not reach it."""

import os
import shlex

import pytest

from tests.browser.agent import open_agent
from zsupervisor.browser.install import locate
from zsupervisor.config import Profile

# Without the switches that turn services off one by one, it stands for a release that has new ones.
# Names under .test lead to loopback, and no other name is looked up.
TALKATIVE = """#!/bin/sh
for word; do
  shift
  case $word in
    --*able-features=* | --disable-component-update | --disable-background-networking) ;;
    --host-resolver-rules=*) ;;
    *) set -- "$@" "$word" ;;
  esac
done
exec {} --host-resolver-rules='MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' "$@"
"""


@pytest.fixture
def talkative(chromium, tmp_path):
    program = tmp_path / "talkative"
    program.write_text(TALKATIVE.format(shlex.quote(locate(Profile(), None))))
    program.chmod(0o755)
    return str(program)


def title_at(agent, host):
    url = f"http://{host}:{agent.site.server_port}/form"
    return agent.do("navigate", url=url)["state"]["title"]


def test_only_pages_use_the_proxy(talkative, tmp_path, site):
    exempt = {"NO_PROXY": "one.test, .two.test"}
    with open_agent(tmp_path, site, environment=exempt, browser_executable=talkative) as agent:
        agent.connect()
        for host in ("127.0.0.1", "one.test", "www.two.test"):
            assert title_at(agent, host) == "Zebrafish order"
        assert site.outbound == []
        title_at(agent, "none.test")
    assert site.outbound[0] == f"http://none.test:{site.server_port}/form"


def test_without_a_proxy_pages_connect_directly(talkative, tmp_path, site):
    unset = dict.fromkeys(site.environment, "")
    with open_agent(tmp_path, site, environment=unset, browser_executable=talkative) as agent:
        agent.connect()
        assert title_at(agent, "shop.test") == "Zebrafish order"


@pytest.mark.parametrize(
    ("variables", "server", "bypass"),
    [
        ({"HTTPS_PROXY": "http://a:1"}, "http://a:1", "localhost,http://*"),
        ({"http_proxy": "a:1"}, "a:1", "localhost,https://*"),
        ({"http_proxy": "a:1", "https_proxy": "b:2"}, "b:2", "localhost"),
        ({"all_proxy": "socks5h://a:1"}, "socks5://a:1", "localhost"),
    ],
)
def test_the_proxy_variables(chromium, monkeypatch, variables, server, bypass):
    from zsupervisor.browser.engine.network import route_for_pages  # it needs Playwright

    monkeypatch.setattr(os, "environ", variables)
    assert route_for_pages() == {"server": server, "bypass": bypass}
