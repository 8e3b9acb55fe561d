"""Whole tasks, in which the simulated agent uses the browser through a real daemon."""

import os
import signal

import pytest

from tests.browser.agent import commands_in, error_of, find_process, size_of
from tests.support.daemon import open_daemon
from tests.support.processes import is_alive, running_in, wait_until
from tests.support.simulator import before, mark, ref, report, request, script_file, wait_for

LIST = request("interaction/browserList", save="list")
EXECUTE = "interaction/browserExecute"


def command(method, save="last", **fields):
    params = {
        "browserId": ref("list.browsers.0.id"),
        "browserGeneration": ref("list.browsers.0.generation"),
        "command": {"method": method, **fields},
    }
    return request(EXECUTE, params=params, save=save)


@pytest.fixture(scope="module")
def daemon(chromium, site):
    with open_daemon(profile={"browser": True}, env=site.environment) as daemon:
        yield daemon


def submit(daemon, tmp_path, *steps, **fields):
    """The steps stay out of the prompt, so that only the browser can leak what is in them."""
    return daemon.submit(objective=script_file(tmp_path / "steps.json", *steps), **fields)


def browse_until_released(daemon, site, tmp_path, *steps, **fields):
    """A task whose browser shows a page; returns its id and the browser's processes."""
    visit = command("navigate", url=site.url + "/form")
    pause = [mark(str(tmp_path)), wait_for(str(tmp_path / "released"))]
    task_id = submit(daemon, tmp_path, LIST, visit, command("snapshot"), *pause, *steps, **fields)
    wait_until(lambda: str(tmp_path) in daemon.sim.marks, timeout=90)
    assert daemon.sim.answers(EXECUTE)[-1]["snapshot"]["title"] == "Zebrafish order"
    assert profiles(daemon)
    return task_id, commands_in(daemon.state)


def profiles(daemon):
    return list(daemon.state.glob("tasks/*/*/scratch/browser/*profile*"))


def browser_events(daemon, task_id):
    return [event["type"] for event in daemon.events(task_id) if "browser" in event["type"]]


def assert_no_trace(daemon, site, task_id):
    assert daemon.status(task_id)["observation"]["cleanup"] == "verified"
    assert running_in(daemon.state) == []
    assert list(daemon.state.glob("tasks/*/*/scratch")) == []
    assert not [*daemon.home.glob(".config"), *daemon.home.glob(".cache")]

    said = [daemon.log, daemon.events(task_id), daemon.call("task_logs", task_id=task_id)]
    stored = [path.read_bytes() for path in daemon.state.rglob("*") if path.is_file()]
    everything = str(said).encode() + b"".join(stored)
    assert b"browser_host_started" in everything
    for private in (site.url, "/thanks", "Zebrafish", "Quokka", "Axolotl", "Wombat"):
        assert private.encode() not in everything


def test_an_agent_fills_in_a_form_and_takes_a_screenshot(daemon, site, tmp_path):
    def element(index):
        return ref(f"page.snapshot.elements.{index}.ref")

    gate = tmp_path / "closed"
    daemon.sim.configure(faults=before("session/close", wait_for(gate)))
    closes = daemon.sim.methods.count("session/close")
    missing = {"name": "locator", "selector": "text=Wombat", "operation": "click", "timeoutMs": 1}
    task_id = submit(
        daemon,
        tmp_path,
        LIST,
        command("navigate", url=site.url + "/form"),
        command("snapshot", save="page"),
        command("fill", ref=element(0), value="Wombat"),
        command("select", ref=element(3), values=["m"]),
        command("check", ref=element(4)),
        command("click", ref=element(5)),
        command("waitFor", text="Axolotl"),
        command("screenshot"),
        command("playwright", action=missing),  # an error that quotes the command
        command("closeSession"),
        report(summary="Ordered"),
    )
    wait_until(lambda: daemon.sim.methods.count("session/close") > closes, timeout=90)
    assert profiles(daemon) == []  # the browser goes before the runtime
    gate.touch()
    result = daemon.finish(task_id)
    assert (result["status"], result["summary"]) == ("completed", "Ordered")
    assert "/thanks?name=Wombat&children=2&size=m&gift=on" in site.visits
    *_, screenshot, failed, closed = daemon.sim.answers(EXECUTE)
    assert size_of(screenshot) == (1280, 720)
    assert error_of(failed) == ("timeout", "uncertain")
    assert closed["meta"]["openTabIds"] == []
    assert daemon.sim.violations == []
    assert browser_events(daemon, task_id) == ["browser_host_started", "browser_host_closed"]
    assert_no_trace(daemon, site, task_id)


@pytest.mark.parametrize("ending", ["cancel", "timeout", "browser crash", "daemon killed"])
def test_nothing_is_left(daemon, site, tmp_path, ending):
    task_id, processes = browse_until_released(
        daemon, site, tmp_path, command("getState"), timeout_ms=600_000
    )
    match ending:
        case "cancel":
            daemon.call("task_cancel", task_id=task_id)
            expected = ("cancelled", None)
        case "timeout":
            daemon.jump(600)
            expected = ("failed", "timeout")
        case "browser crash":
            os.kill(find_process(daemon.state, "--remote-debugging-pipe"), signal.SIGKILL)
            wait_until(lambda: not profiles(daemon))  # while the task goes on
            (tmp_path / "released").touch()
            expected = ("completed", None)
        case "daemon killed":
            daemon.event(task_id, "browser_host_started")
            daemon.stop(signal.SIGKILL)
            wait_until(lambda: not any(map(is_alive, processes)))
            daemon.start()
            expected = ("failed", "worker_lost")

    result = daemon.finish(task_id)
    assert not any(map(is_alive, processes))
    assert (result["status"], result.get("error_code")) == expected
    if ending == "browser crash":
        assert error_of(daemon.sim.answers(EXECUTE)[-1]) == ("backend_unavailable", "none")
    assert_no_trace(daemon, site, task_id)


def test_a_profile_without_a_browser(shared_daemon, tmp_path):
    task_id = submit(shared_daemon, tmp_path, LIST, mark([str(tmp_path), ref("list")]))
    assert shared_daemon.finish(task_id)["status"] == "completed"
    assert [str(tmp_path), {"browsers": []}] in shared_daemon.sim.marks
    assert browser_events(shared_daemon, task_id) == ["browser_host_disabled"]
