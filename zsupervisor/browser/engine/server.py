"""The daemon's requests, a line each: `launch` once, then `execute` and `cancel`.

Nothing here cleans up. When the browser is lost the process just exits, and its keeper sweeps.
"""

import asyncio
import json
import os
import sys
from typing import Any

import msgspec
from playwright.async_api import Browser, Error, async_playwright

from ...wire.frames import FRAME_LIMIT
from ..commands import AnyCommand, Command
from ..rules import Failure, Payload, changes_state
from .dispatch import run
from .network import SWITCHES
from .tabs import Tabs

# Leaves room for the envelope and the fields that the daemon adds.
RESULT_LIMIT = FRAME_LIMIT - 64 * 1024


async def serve() -> None:
    # A command arrives as a string, and escaping may make that six times as long.
    requests = asyncio.StreamReader(limit=8 * FRAME_LIMIT)
    protocol = asyncio.StreamReaderProtocol(requests)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)

    first = json.loads(await requests.readline())
    order = first["params"]
    try:
        browser = await _launch(order["executable"], order["sandbox"])
        tabs = await Tabs.open(browser)
    except Error as error:
        problem = _explain_launch(order["executable"], error)
        _reply(first["id"], "error", json.dumps({"code": -32000, "message": problem}))
        return
    browser.on("disconnected", lambda _: os._exit(1))
    _reply(first["id"], "result", "{}")

    running: dict[int, asyncio.Task[None]] = {}

    async def execute(id: int, params: dict[str, Any]) -> None:
        try:
            command = msgspec.json.decode(params["command"], type=AnyCommand)
            _reply(id, "result", _encode(await run(command, tabs), order["meta"], command))
        finally:
            running.pop(params["key"], None)

    async with asyncio.TaskGroup() as group:
        async for line in requests:
            request = json.loads(line)
            key = request["params"]["key"]
            if request["method"] == "execute":
                running[key] = group.create_task(execute(request["id"], request["params"]))
            elif key in running:
                running.pop(key).cancel()
        os._exit(0)


async def _launch(executable: str, sandbox: bool) -> Browser:
    """Playwright speaks to Chromium over a pair of pipes, so no debugging port is opened."""
    playwright = await async_playwright().start()
    return await playwright.chromium.launch(
        executable_path=executable,
        headless=True,
        chromium_sandbox=sandbox,
        args=SWITCHES,
        handle_sigterm=False,
        timeout=0,
    )


def _explain_launch(executable: str, error: Error) -> str:
    """In our own words, because this is published and Chromium's output may hold anything."""
    if "sandboxing failed" in error.message or "No usable sandbox" in error.message:
        return (
            f"{executable} cannot start its sandbox: allow unprivileged user namespaces,"
            " or install its helper (`apt install chromium-sandbox` on Debian)"
        )
    return f"{executable} did not start: run it with `--headless --dump-dom about:blank` to see why"


def _encode(result: Payload, identity: Payload, command: Command) -> str:
    place = result.pop("meta")
    assert isinstance(place, dict)
    text = json.dumps(result | {"meta": identity | place}, separators=(",", ":"))
    if len(text) <= RESULT_LIMIT:
        return text
    advice = "use `clip` or a smaller viewport" if "image" in result else "ask for less"
    problem = f"The result has {len(text):,} bytes, over the limit of {RESULT_LIMIT:,}; {advice}"
    failure = Failure("execution_error", problem, uncertain=changes_state(command))
    return json.dumps(failure.payload())


def _reply(id: int, field: str, document: str) -> None:
    print(f'{{"id":{id},"{field}":{document}}}', flush=True)
