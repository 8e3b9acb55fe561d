"""Run as a program: uses a browser, and prints its command line."""

from pathlib import Path

from tests.browser.agent import commands_in, find_process, open_agent, size_of
from tests.browser.site import serving

with serving() as site, open_agent(Path.home(), site) as agent:
    agent.connect()
    agent.visit("/form")
    assert size_of(agent.do("screenshot")) == (1280, 720)
    print(commands_in(agent.scratch)[find_process(agent.scratch, "--remote-debugging-pipe")])
assert agent.host.cleanup.verified
assert not agent.scratch.exists()
