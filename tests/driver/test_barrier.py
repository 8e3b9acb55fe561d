import json

import pytest

from tests.support.simulator import (
    before,
    crash,
    hang,
    refuse,
    settings_file,
    shell,
    silence,
    stderr,
    stdout,
    wait_for,
    wrong_mode,
    wrong_model,
)

BARE = {"patch": {"settings": None, "projection": None, "runtime": None}}


def test_without_a_model_flag_the_files_model_is_verified_and_not_set(rig):
    driver = rig.with_settings("--mode", "edit").ready().type("  hello 你好  ", "", " ").quits()

    session = {"sessionId": driver.wait("[driver] session created: ").split()[-1]}
    workspace = {"workspacePath": str(rig.work), "workspaceKey": str(rig.work)}
    sent = [record["message"] for record in rig.sim.records("received")]
    requests = [message for message in sent if "method" in message]
    assert [(request["method"], request["params"]) for request in requests] == [
        ("session/create", {"workspace": workspace, "mode": "edit"}),
        ("session/read", session),
        ("session/send", session | {"content": "hello 你好"}),
        ("session/close", session),
    ]
    assert len({request["id"] for request in requests}) == 4
    assert rig.sim.violations == []
    assert "[driver] READY model=x/glm verified mode=edit drained=0" in driver.lines
    assert "[driver] send ✓ accepted=True" in driver.lines
    assert driver.lines[-3:] == ["[driver] close ✓", "[driver] bye", "[driver] exit 0"]


@pytest.mark.parametrize(
    ("faults", "level"),
    [
        ({}, {"options": {"reasoningLevel": "high"}}),
        ({"session/create": BARE, "session/setModel": {"result": {}}, "session/read": BARE}, {}),
    ],
    ids=["with a catalog", "with only session.model"],
)
def test_a_bare_model_flag_is_set_for_this_session_only(rig, faults, level):
    rig.configure(faults=faults)
    driver = rig.with_settings("--model", "glm").ready().quits()
    assert rig.sim.methods[:3] == ["session/create", "session/setModel", "session/read"]
    [params] = rig.sim.params("session/setModel")
    assert params["model"] == {"providerId": "x", "modelId": "glm", **level}
    assert params["persistAsWorkspaceLastUsed"] is False
    assert driver.lines[0] == "[driver] per-worker model: x/glm"


def test_early_input_waits_for_the_barrier_and_keeps_its_order(rig):
    read, send = rig.gate("read"), rig.gate("send")
    slow = before("session/read", wait_for(read)) | before("session/send", wait_for(send))
    rig.configure(faults=slow)
    driver = rig.with_settings().type("one" + "." * 80, "/stop", "/compact", "two")
    driver.wait("[driver] session created")
    status = driver.status()
    assert driver.wait("[status]") == (
        f'[status] {{"state": "starting", "sessionId": "{status["sessionId"]}", "mode": "build",'
        ' "expectedModel": "x/glm", "actualModel": "", "queuedInputs": 2,'
        f' "childPid": {rig.sim.starts[0]["pid"]}}}'
    )
    assert rig.sim.prompts == []
    assert "[driver] queued (session starting): one" + "." * 57 in driver.lines
    assert "[driver] /stop dropped: session not ready" in driver.lines
    assert "[driver] /compact dropped: session not ready" in driver.lines

    read.touch()
    rig.sim.wait("received", 4)  # the first prompt, which the child sits on
    driver.type("three").wait("[driver] queued (session starting): three")
    driver.type("/quit").wait("[driver] /quit deferred: ")
    assert not driver.starting("[driver] READY")
    send.touch()
    driver.exits(0)
    assert [record["content"][:5] for record in rig.sim.records("prompt")] == [
        *("one..", "two", "three")
    ]
    assert driver.wait("[driver] READY").endswith("drained=3")
    assert set(rig.sim.methods) == {f"session/{m}" for m in ("create", "read", "send", "close")}


@pytest.mark.parametrize(
    ("faults", "line"),
    [
        (wrong_model("x", "other"), "STARTUP NOT VERIFIED: model mismatch"),
        (wrong_model("y", "glm"), "STARTUP NOT VERIFIED: model mismatch"),
        ({"session/read": {"result": {}}}, "STARTUP NOT VERIFIED: model mismatch"),
        (wrong_mode("yolo"), "STARTUP NOT VERIFIED: mode mismatch"),
        (refuse("session/create", -32000, "no"), "create ✗ -32000: no"),
        (refuse("session/setModel", -32603, "no"), "setModel ✗ -32603: no"),
        (refuse("session/read", -32004, "no"), "read ✗ -32004: no"),
        ({"session/create": {"result": {"session": 7}}}, "STARTUP NOT VERIFIED: The runtime sent"),
    ],
)
def test_a_failed_barrier_sends_nothing(rig, faults, line):
    gate = rig.gate()
    create = faults.get("session/create", {}) | {"before": [wait_for(gate)]}
    rig.configure(faults=faults | {"session/create": create})
    driver = rig.with_settings("--model", "x/glm").type("one", "two", "/quit")
    driver.wait("[driver] /quit deferred")
    gate.touch()
    driver.exits(65).wait(f"[driver] {line}")
    driver.wait("[driver] STARTUP NOT VERIFIED: ")
    driver.wait("[driver] dropped 2 queued input(s)")
    assert "READY" not in driver.output
    assert "zsupervisor logs" not in driver.output
    assert rig.sim.prompts == []
    assert len(rig.sim.params("session/setModel")) <= 1


def test_a_reply_after_the_timeout_opens_nothing(rig):
    gate = rig.gate()
    rig.configure(faults=before("session/read", wait_for(gate)))
    driver = rig.with_settings("--bootstrap-timeout", 0.4).type("one").eof()
    assert "within 0.4 s" in driver.wait("[driver] STARTUP NOT VERIFIED: ")
    gate.touch()
    assert "READY" not in driver.exits(65).output
    assert rig.sim.prompts == []


def test_status_shows_the_failure_while_the_session_closes(rig):
    gate = rig.gate()
    rig.configure(faults=wrong_model("x", "other") | before("session/close", wait_for(gate)))
    driver = rig.with_settings("--close-timeout", 60)
    driver.wait("[driver] STARTUP NOT VERIFIED")
    status = driver.status()
    assert (status["state"], status["actualModel"]) == ("failed", "x/other")
    gate.touch()
    driver.exits(65)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"accept_settings": False}, 68),
        ({"startup": [stdout("--SETTINGS: UNKNOWN OPTION\n"), stdout("help\n"), crash()]}, 68),
        ({"startup": [stderr(f"unknown option{'.' * 81}--settings\n"), crash()]}, 66),
        ({"faults": before("session/read", crash(0))}, 66),
    ],
)
def test_a_child_that_dies_while_starting(rig, options, code):
    rig.configure(**options)
    driver = rig.with_settings().type("one", "/quit").exits(code)
    if code == 68:
        assert "--profile" in driver.wait("[driver] UNSUPPORTED_CONFIG_ISOLATION: ")
        assert rig.sim.methods == []
    else:
        assert "[driver] app-server stdout closed (child exited)" in driver.lines
    assert len(rig.sim.starts) == 1
    assert rig.sim.prompts == []


def test_a_build_that_ignores_the_provider_file_is_refused(rig):
    rig.configure(generation="old")
    rig.with_profile().type("one").exits(68)
    assert rig.sim.prompts == []


def test_eof_with_nothing_queued_does_not_wait_for_the_child(rig):
    rig.configure(startup=[hang()], faults=silence("session/create"))
    assert rig.with_settings().eof().exits(0).starting("[driver] stdin EOF: ")


def test_the_model_is_frozen_before_the_child_can_rewrite_its_settings(rig, home):
    shared = settings_file(home / ".zcode/cli/config.json", "shared/model")
    original = shared.read_bytes()
    rewritten = settings_file(rig.folder / "rewritten.json", "x/other")
    script = rig.bin.read_text().replace("exec ", f"cp {rewritten} {rig.settings}; exec ")
    rig.bin.write_text(script)
    driver = rig.with_settings().type("one").exits(65)
    assert "model mismatch" in driver.wait("[driver] STARTUP NOT VERIFIED")
    assert rig.settings.read_bytes() == rewritten.read_bytes()
    assert shared.read_bytes() == original


def test_drivers_at_once_each_keep_their_own_model_and_leave_no_trace(rig, home):
    other = settings_file(rig.folder / "other.json", "y/air")
    files = {path: path.read_bytes() for path in (rig.settings, other, rig.providers)}
    drivers = {"x/glm": rig.with_settings(), "y/air": rig.with_settings("--settings", other)}
    for driver in drivers.values():
        driver.ready()
    # A child that stores its sessions, as ZCode does: only a profile keeps those out of HOME.
    rig.configure(accept_settings=False, store=True)
    drivers["acme/m2"] = rig.with_profile("--model", "m2", "--mode", "yolo").ready()
    for model, driver in drivers.items():
        assert driver.wait("[driver] READY").startswith(f"[driver] READY model={model} verified")
        driver.type(rig.prompt(shell("true", ask=False)))
    for driver in drivers.values():
        driver.wait("[session] ? (prompt_completed)")
    [data] = rig.temporary.glob("*/data")
    assert data.parent.stat().st_mode & 0o777 == 0o700
    assert json.loads(next(data.glob("*.sim/*.json")).read_text())["model"] == ["acme", "m2"]
    for driver in drivers.values():
        driver.quits()

    used = {("x/glm", "key-x"), ("y/air", "key-y"), ("acme/m2", "key-acme")}
    assert set(rig.sim.model_requests) == used
    assert {path: path.read_bytes() for path in files} == files
    assert list(home.iterdir()) == list(rig.temporary.iterdir()) == []
