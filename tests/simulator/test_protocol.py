import hashlib
import os
import signal

import pytest

from tests.support import simulator as s
from zsupervisor import simulator

HEADERS = "interaction/requestProviderRuntimeHeaders"
M2 = {"providerId": "sim", "modelId": "m2"}


def current(snapshot):
    return "{providerId}/{modelId}".format(**snapshot["settings"]["model"]["current"])


def catalog(snapshot):
    available = snapshot["settings"]["model"]["available"]
    return ["{providerId}/{modelId}".format(**entry["ref"]) for entry in available]


def test_bad_envelopes_are_refused_and_the_connection_survives(start):
    host = start()
    host.process.stdin.write(b"{oops\n\n")
    host.write({"jsonrpc": "2.0", "id": 7, "method": "runtime/capabilities"})
    host.write({"id": "server-1", "error": {"code": -32601, "message": ""}})
    host.write({"method": "session/stop"})
    assert host.call("session/steer")["code"] == -32601
    errors = [(frame["id"], frame["error"]["code"]) for frame in host.seen if "error" in frame]
    invalid = ("invalid-message", -32600)
    assert errors == [("parse-error", -32700), invalid, invalid, (1, -32601)]
    assert len(host.sim.violations) == 3


def test_params_are_strict(start):
    host = start()
    host.open()
    for params in {"extra": 1}, {"messageLimit": None}, {"messageLimit": 0}, {"sessionId": ""}:
        assert host.call("session/read", **params)["code"] == -32602
    assert host.call("session/subscribe")["code"] == -32602
    assert host.call("session/read", sessionId="other")["code"] == -32004
    assert host.call("session/setMode", mode="edit", expectedRevision=9)["code"] == -32009
    assert len(host.sim.violations) == 5


def test_a_malformed_preferences_reply_fails_create(start):
    host = start()
    host.replies["session/requestRuntimePreferences"] = {}
    assert "is required" in host.call("session/create", workspace=host.workspace)["message"]


def test_a_turn_opens_in_the_recorded_order(start):
    host = start()
    host.open()
    host.seen.clear()
    host.turn()
    names = [each.get("params", {}).get("type", each.get("method", "reply")) for each in host.seen]
    assert names[:7] == [
        "session/requestRuntimePreferences",
        "state.updated",
        "reply",
        "session.titleUpdated",
        "computer-use/operation-event",
        "v4/telemetry/event",
        "turn.started",
    ]


def test_a_new_build_needs_a_level_and_hides_plan(start):
    host = start()
    assert catalog(host.open(mode="plan")) == ["sim/m1", "sim/m2"]
    assert host.call("session/setModel", model=M2)["data"]["code"] == "invalid_model_request"
    assert current(host.call("session/read")) == "sim/m1"
    host.call("session/setModel", model=M2 | {"options": {"reasoningLevel": "low"}})
    snapshot = host.call("session/read")
    assert (current(snapshot), catalog(snapshot)) == ("sim/m2", ["sim/m2"])
    assert snapshot["settings"]["mode"]["current"] == "build"
    assert host.call("workspace/readState")["code"] == -32601


def test_an_old_build_reads_its_own_file_and_refuses_options(start, home):
    s.settings_file(home / ".zcode/cli/config.json", "acme/a", "sim/m2")
    host = start(generation="old")
    assert host.call("workspace/readState")["code"] == -32602
    snapshot = host.open(mode="plan")
    assert (current(snapshot), snapshot["settings"]["mode"]["current"]) == ("acme/a", "plan")
    with_level = M2 | {"options": {"reasoningLevel": "low"}}
    assert host.call("session/setModel", model=with_level)["code"] == -32602
    assert current(host.call("session/setModel", model=M2)) == "sim/m2"


def test_settings_are_refused_unless_the_build_takes_them(start, tmp_path):
    arguments = "app-server", "--settings", s.settings_file(tmp_path / "s.json", "x/glm")
    refusing = start(*arguments).process
    assert refusing.communicate() == (b"", b"Unknown option '--settings'\n")
    assert refusing.returncode == 1
    assert current(start(*arguments, accept_settings=True).open()) == "x/glm"


def test_a_bundle_needs_the_built_in_provider_file(start):
    process = start("zcode.cjs", "app-server", "--stdio").process
    assert b"Built-in Provider Config" in process.communicate()[1]
    assert process.returncode == 1


@pytest.mark.parametrize(("default", "used"), [("b/m", "b"), (f"{s.PLAN}/GLM-5.3", "a")])
def test_a_default_that_cannot_load_falls_to_another_provider(start, home, default, used):
    s.provider_file(home / ".zcode/v2/provider_config.json", "a/m", "b/m", default=default)
    host = start()
    host.turn()
    assert host.sim.model_requests == [(f"{used}/m", f"key-{used}")]


def test_an_incomplete_provider_file_counts_as_empty(start, home):
    path = s.provider_file(home / ".zcode/v2/provider_config.json", "a/m")
    path.write_text(path.read_text().replace("modelConfigRules", "misspelt"))
    assert catalog(start().open()) == []


def test_a_session_resumes_only_in_its_own_directory(start):
    host = start()
    host.turn()
    host.call("session/close")
    elsewhere = {"workspacePath": "/elsewhere", "workspaceKey": "/elsewhere"}
    assert "lineage" in host.call("session/resume", workspace=elsewhere)["message"]
    assert host.call("session/resume")["session"]["sessionId"] == host.session


def test_a_plan_needs_the_right_push_and_a_key_for_each_request(start, tmp_path):
    model = f"{s.PLAN}/GLM-5.3"
    builtin = s.builtin_file(tmp_path / "builtin.json")
    personal = s.provider_file(tmp_path / "personal.json", "a/m", default=model)
    files = {"BUILTIN": builtin, "PERSONAL": personal}
    host = start(env={f"ZCODE_{kind}_PROVIDER_CONFIG_FILE": path for kind, path in files.items()})
    for revision, expected in (43, "a/m"), (44, model):
        host.session = None
        digest = hashlib.sha256(bytes(builtin)).hexdigest()
        receipt = host.call(
            "provider/updateAccountConfig",
            revision="r1",
            basedOnZCodeBuiltinRevision=f"zcode-builtin:{revision}:{digest}",
            providers={s.PLAN: {"access": {"type": "zhipu-account", "entitled": True}}},
            states={s.PLAN: {"availability": "available", "entitled": True, "current": True}},
        )
        assert receipt["status"] == "received"
        assert current(host.open()) == expected
    host.replies[HEADERS] = {"headersApplied": False}
    assert host.turn()["error"]["code"] == "-32031"
    host.replies[HEADERS] = {"headersApplied": True, "requestAuth": {"apiKey": "plan-key"}}
    host.turn(s.tool("Read"))
    assert host.sim.model_requests == [(model, "plan-key")] * 2
    assert len(host.sim.answers(HEADERS)) == 3


def test_a_session_resumes_elsewhere_only_after_its_first_prompt(start, tmp_path, home):
    database = {"ZCODE_SESSION_DB_PATH": tmp_path / "db.sqlite"}
    first, second, stranger = start(env=database), start(env=database), start()
    first.open(mode="edit", model=M2)
    second.session = stranger.session = first.session
    assert second.call("session/resume")["code"] == -32004
    first.turn()
    first.call("session/close")
    snapshot = second.call("session/resume")
    assert (current(snapshot), snapshot["settings"]["mode"]["current"]) == ("sim/m2", "edit")
    assert snapshot["runtime"]["eventSeq"] == 1
    assert stranger.call("session/resume")["code"] == -32004
    assert list(home.iterdir()) == []


def test_it_can_store_nothing(start, home):
    start(store=False).turn()
    assert list(home.iterdir()) == []


def test_faults_replace_patch_and_count(start):
    faults = s.wrong_model() | s.refuse("session/events", -32601, skip=1, times=1)
    host = start(faults=faults | {"session/send": {"result": None}})
    host.open()
    assert current(host.call("session/read")) == "sim/other"
    assert [host.call("session/events").get("code") for _ in range(3)] == [None, -32601, None]
    assert host.send() is None
    assert (len(host.sim.prompts), host.sim.records("prompt")) == (1, [])


def test_faults_silence_delay_and_double_replies(start, tmp_path):
    host = start(
        faults=s.silence("session/close")
        | s.before("session/read", s.wait_for(tmp_path / "go"))
        | {
            "session/events": {"late": 60},
            "session/compact": {"twice": True, "after": [s.crash(3)]},
        }
    )
    host.open()
    host.seen.clear()
    *_, read, compact = (host.post(f"session/{m}") for m in ["close", "events", "read", "compact"])
    stop = host.post("session/stop")
    host.until(lambda frame: frame.get("id") == stop)
    (tmp_path / "go").touch()
    with pytest.raises(EOFError):
        host.until(lambda frame: False)
    assert [frame["id"] for frame in host.seen if "id" in frame] == [stop, read, compact, compact]
    assert host.process.wait() == 3


def test_a_deaf_child_lets_its_stdin_fill(start):
    host = start(faults=s.before("session/subscribe", s.deaf()))
    host.open()
    os.set_blocking(stdin := host.process.stdin.fileno(), False)
    with pytest.raises(BlockingIOError):
        all(os.write(stdin, b'{"method":"x"}\n') for _ in range(100_000))
    assert host.sim.methods == ["session/create", "session/subscribe"]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_signals_give_the_usual_exit_codes(start, number):
    host = start()
    host.send(s.hang())
    host.process.send_signal(number)
    assert host.process.wait() == 128 + number


def test_it_can_ignore_eof_and_sigterm(start):
    host = start(ignore=["EOF", "SIGTERM"])
    host.process.stdin.close()
    host.sim.wait("shutdown")
    host.process.terminate()
    assert host.sim.wait("shutdown", 2)["cause"] == "SIGTERM"
    host.process.send_signal(signal.SIGINT)
    assert host.process.wait() == 130


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="generaton"):
        simulator.command(generaton="old")
