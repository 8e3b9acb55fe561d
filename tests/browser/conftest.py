import os

import pytest

from tests.browser.agent import open_agent
from tests.browser.site import serving
from zsupervisor.browser.install import check
from zsupervisor.config import Profile


@pytest.fixture(scope="session")
def chromium():
    found = check(Profile(browser=True))
    if found.status == "error":
        (pytest.fail if "CI" in os.environ else pytest.skip)(found.summary)


@pytest.fixture(scope="module")
def site():
    with serving() as site:
        yield site


@pytest.fixture(scope="module")
def shared_agent(chromium, site, tmp_path_factory):
    with open_agent(tmp_path_factory.mktemp("browser"), site) as agent:
        agent.connect()
        yield agent


@pytest.fixture
def agent(shared_agent):
    """The module's one browser, with whatever tab the last test left."""
    shared_agent.site.visits.clear()
    return shared_agent
