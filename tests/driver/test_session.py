import os
import pty
from types import SimpleNamespace

import pytest
import trio

from tests.driver.rig import Recorded
from tests.support.simulator import (
    PLAN,
    builtin_file,
    end,
    hang,
    notify,
    refuse,
    request,
    wait_for,
    write,
)
from zsupervisor.driver.exchange import Exchange
from zsupervisor.driver.options import make_plan, parse
from zsupervisor.driver.pane import Pane
from zsupervisor.nurseries import open_background
from zsupervisor.runtimes.zcode.dialogue import Dialogue
from zsupervisor.runtimes.zcode.messages import Sent
from zsupervisor.wire.peer import RpcError

HEADERS = "interaction/requestProviderRuntimeHeaders"


@pytest.mark.parametrize("generation", ["new", "old"])
def test_commands_and_lines_held_by_a_running_turn(rig, generation):
    rig.configure(generation=generation)
    gate = rig.gate()
    first, second = rig.prompt(hang()), rig.prompt(wait_for(gate))
    driver = rig.with_settings().ready().type(first, second, "/unknown")
    driver.wait("[driver] held (turn running): ")
    assert driver.status()["state"] == "ready"
    assert driver.wait("[driver] read ✓") == "[driver] read ✓ status=running model=x/glm"
    driver.type("/compact").wait("[driver] compact ✗ -32010: ")

    driver.type("/stop").wait("[driver] stop ✓")
    rig.sim.wait("prompt", 2)
    gate.touch()
    rig.sim.wait("prompt", 3)
    rig.sim.wait("model_request", 3)
    driver.type("/stop", "/status").wait("[driver] read ✓", 2)
    driver.quits()
    assert [record["content"] for record in rig.sim.records("prompt")] == [
        *(first, second, "/unknown")
    ]
    assert len(driver.starting("[driver] stop ✓")) == 2
    assert "send ✗" not in driver.output
    assert rig.sim.violations == []


def test_a_held_line_waits_out_a_lock_that_outlasts_the_turn(rig):
    driver = rig.with_profile().ready()
    driver.type(rig.prompt({**end(response="done"), "linger": 0.2}), "next").eof().exits(0)
    assert rig.sim.records("prompt")[1]["content"] == "next"


def test_refusals_are_reported_and_the_session_goes_on(rig):
    faults = refuse("session/send", -32031, "no", times=1) | refuse("session/read", 5, "no", skip=1)
    rig.configure(faults=faults | refuse("session/stop", 6, "no"))
    driver = rig.with_settings().ready()
    driver.type("one", "/status", "/stop", "/compact", "two").quits()
    assert [line for line in driver.lines if "✓" in line or "✗" in line] == [
        "[driver] send ✗ -32031: no",
        "[driver] read ✗ 5: no",
        "[driver] stop ✗ 6: no",
        "[driver] compact ✓",
        "[driver] send ✓ accepted=True",
        "[driver] close ✓",
    ]


async def test_silence_holds_the_queue_up_only_for_a_time(autojump_clock):
    sent = []

    async def send(text):
        sent.append((trio.current_time(), text))
        await trio.sleep_forever()

    screen, dialogue = Recorded(), SimpleNamespace(send=send, peer=SimpleNamespace(failure=None))
    exchange = Exchange(dialogue, Pane(screen), screen, 45)
    async with open_background() as nursery:
        nursery.start_soon(exchange.send_forever)
        await exchange.queue("one")
        await exchange.queue("two")
        await exchange.emptied()
    assert sent == [(0, "one"), (45, "two")]
    assert screen.shown == ["[driver] send ✗ timeout: no reply within 45 s"] * 2


async def test_a_held_line_is_retried_when_nothing_announces_the_turns_end(rig, autojump_clock):
    sent = []

    async def call(method, params, shape):
        sent.append((trio.current_time(), params["content"]))
        if trio.current_time() < 7:
            raise RpcError(-32010, "A turn is running")
        return Sent(accepted=True)

    plan = make_plan(parse(["--config", str(rig.config), "--profile", "glm"]), rig.temporary)
    pane = Pane(screen := Recorded())
    dialogue = Dialogue(plan, None, SimpleNamespace(call=call, failure=None), pane)
    dialogue._ready = object()  # as after the barrier
    exchange = Exchange(dialogue, pane, screen, 45)
    with trio.fail_after(60):
        async with open_background() as nursery:
            nursery.start_soon(exchange.send_forever)
            await exchange.queue("one")
            await exchange.queue("two")
            await exchange.emptied()
    assert sent == [(0, "one"), (5, "one"), (10, "one"), (10, "two")]
    assert screen.shown.count("[driver] held (turn running): one") == 1


def test_every_request_is_answered_and_none_is_granted(rig):
    markers = {
        "interaction/requestPermission": "NEEDS-AUTHORIZATION",
        "interaction/requestUserInput": "NEEDS-AUTHORIZATION",
        "interaction/requestOfficialMcpAuthHeaders": "NEEDS-AUTHORIZATION",
        "interaction/browserList": "UNSUPPORTED",
        "never/heardOf": "UNSUPPORTED",
    }
    material = {"reason": "captcha-retry", "ticket": "material"}
    steps = [request(method, params=material) for method in (*markers, HEADERS)]
    driver = rig.with_settings().ready()
    driver.type(rig.prompt(*steps, notify(HEADERS, params=material), write("file")))
    driver.wait("[session] ? (prompt_completed)")
    driver.quits()

    for method, marker in markers.items():
        assert f"[driver] {marker}: declined server request {method}" in driver.lines
        error = {"code": -32601, "message": f"driver does not support {method}"}
        assert rig.sim.answers(method)[0] == {"error": error}
    [answer] = rig.sim.answers(HEADERS)
    assert answer.keys() == {"headersApplied", "errorMessage"}
    assert answer["headersApplied"] is False
    assert len(driver.starting("[driver] NEEDS-AUTHORIZATION: provider runtime verification")) == 2
    assert rig.sim.answers("session/requestRuntimePreferences")[0] == {
        "nativeSearchEnhancementsEnabled": True,
        "memoryEnabled": False,
        "askUserQuestionAutoResolutionEnabled": True,
    }
    assert "[driver] answered runtimePreferences scope=user-execution" in driver.lines
    assert "material" not in driver.output.replace("runtime-materialization", "")
    assert not (rig.work / "file").exists()


def test_a_plan_key_is_never_handed_over(rig):
    key = rig.folder / "plan.key"
    key.write_text("the-plan-key")
    key.chmod(0o600)
    rig.write_profile(model=f"{PLAN}/GLM-5.3", plan_key_file="plan.key")
    builtin = builtin_file(rig.folder / "builtin.json")
    rig.environment["ZCODE_BUILTIN_PROVIDER_CONFIG_FILE"] = str(builtin)
    driver = rig.with_profile().type("one")
    assert "-32031" in driver.wait("[driver] turn failed: ")
    driver.quits().wait("[driver] NEEDS-AUTHORIZATION: provider runtime verification")
    assert "the-plan-key" not in rig.sim.journal.read_text()


def test_a_file_as_windows_saves_it_is_input_too(rig):
    path = rig.folder / "input"
    path.write_bytes("\ufeffone\r\n\r\ntwo".encode())
    with path.open() as file:
        rig.with_settings(stdin=file).exits(0)
    assert [record["content"] for record in rig.sim.records("prompt")] == ["one", "two"]


def test_a_line_that_the_terminal_cut_short_is_not_sent(rig):
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keys, open(theirs) as terminal:
        driver = rig.with_settings(stdin=terminal).ready()
        assert os.get_blocking(theirs)
        keys.write(b"x" * 5000 + b"\nshort\n/quit\n")
        driver.exits(0).wait("[driver] line refused: ")
    assert rig.sim.prompts == ["short"]
