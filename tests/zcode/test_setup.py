"""Finding ZCode, isolating it, lending it a plan, and `doctor`."""

import codecs
import json
import os

import pytest

from tests.support import simulator as sim
from zsupervisor.config import Profile
from zsupervisor.contract.task import Model
from zsupervisor.runtimes import zcode
from zsupervisor.runtimes.zcode import install

HEADERS = "interaction/requestProviderRuntimeHeaders"
KEY = "planted.plan.key"
PLAN_MODEL = f"{sim.PLAN}/GLM-5.3"


def program(path, script=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def desktop(rig, monkeypatch):
    """A desktop install, whose program is the simulator. PATH has neither Node nor ZCode."""
    root = rig.folder / "ZCode"
    program(root / "resources/glm/zcode.cjs")
    sim.builtin_file(root / "resources/config/provider/zcode-builtin.json")
    rig.sim.executable(root / "zcode")
    monkeypatch.setattr(install, "_DESKTOP_ROOTS", (root,))
    (rig.folder / "bin").mkdir()
    rig.environment["PATH"] = str(rig.folder / "bin")
    rig.profile = {}
    return root


@pytest.fixture
def plan_key(rig, desktop):
    """A Coding Plan profile, for a user whose own default is another provider."""
    sim.provider_file(rig.home / ".zcode/v2/provider_config.json", "a/GLM-5.3", default="a/GLM-5.3")
    path = rig.folder / "plan.key"
    path.write_bytes(codecs.BOM_UTF8 + KEY.encode() + b"\r\n")
    path.chmod(0o600)
    rig.profile = {"model": PLAN_MODEL, "plan_key_file": str(path)}
    return path


def test_the_install_is_found(rig, desktop, monkeypatch):
    bundle, link = str(desktop / "resources/glm/zcode.cjs"), rig.folder / "bin/zcode"
    assert zcode.find(rig.environment) == [str(desktop / "zcode"), bundle]
    node = program(rig.folder / "bin/node")
    assert zcode.find(rig.environment) == [node, bundle]

    monkeypatch.setattr(install, "_DESKTOP_ROOTS", ())
    assert zcode.find(rig.environment) is None
    for target in (desktop / "zcode", bundle):
        link.symlink_to(target)
        assert zcode.find(rig.environment) == [node, bundle]
        link.unlink()
    assert [program(link)] == zcode.find(rig.environment)


async def test_a_desktop_bundle_is_told_where_its_files_are(rig, desktop):
    await rig.run()
    [start] = rig.sim.starts
    assert start["argv"][1:] == ["app-server", "--stdio"]
    assert start["cwd"] == str(rig.work)
    assert start["env"]["ELECTRON_RUN_AS_NODE"] == "1"
    personal = start["env"]["ZCODE_PERSONAL_PROVIDER_CONFIG_FILE"]
    assert personal == str(rig.home / ".zcode/v2/provider_config.json")
    assert "ZCODE_SESSION_DB_PATH" not in start["env"]


@pytest.mark.parametrize("command", [None, ("nowhere",), ("/bin/sh", "/nowhere/zcode.cjs")])
async def test_a_missing_runtime_is_named(rig, desktop, command):
    (desktop / "zcode").unlink()
    rig.profile = {"command": command}
    assert "`command`" in await rig.refused("runtime_not_found")


async def test_a_provider_config_keeps_providers_and_sessions_with_the_task(rig):
    shared = sim.provider_file(rig.home / ".zcode/v2/provider_config.json", "a/m", default="a/m")
    private = sim.provider_file(rig.folder / "private.json", "mine/m", default="mine/m")
    rig.profile["provider_config"] = str(private)
    await rig.run(model=None)
    await rig.run(model=None, resume=rig.ready.session_id)

    assert rig.sim.model_requests == [("mine/m", "key-mine")] * 2
    assert [path for path in rig.home.rglob("*") if path.is_file()] == [shared]
    assert (rig.folder / "data").stat().st_mode & 0o777 == 0o700
    assert rig.sim.starts[0]["env"]["ZCODE_DATA_BASE_DIR"] == str(rig.folder / "data")
    assert rig.sim.starts[0]["env"]["HOME"] == str(rig.home)
    assert "key-mine" in rig.worker.secrets


async def test_an_old_build_may_not_ignore_a_provider_config(rig):
    sim.settings_file(rig.home / ".zcode/cli/config.json", "mine/m")
    rig.profile["provider_config"] = str(sim.provider_file(rig.folder / "private.json", "mine/m"))
    rig.sim.configure(generation="old")
    await rig.refused("unsupported_config_isolation", model="mine/m")


HELP_TEXT = [sim.stderr("Unknown option '--settings'\n" + "  --flag\n" * 60), sim.crash()]


@pytest.mark.parametrize(
    "options", [{}, {"generation": "old"}, {"accept_settings": True, "startup": HELP_TEXT}]
)
async def test_refused_settings_do_not_fall_back(rig, options):
    rig.profile["settings"] = str(sim.settings_file(rig.folder / "settings.json", "x/m"))
    rig.sim.configure(**options)
    assert "provider_config" in await rig.refused("unsupported_config_isolation", model=None)
    assert len(rig.sim.starts) == 1


async def test_accepted_settings_name_the_model(rig):
    path = sim.settings_file(rig.folder / "settings.json", "x/m")
    rig.profile["settings"] = str(path)
    rig.sim.configure(accept_settings=True)
    await rig.run(model=None)
    assert rig.sim.model_requests == [("x/m", "key-x")]
    assert rig.sim.starts[0]["argv"] == ["app-server", "--settings", str(path)]


@pytest.mark.parametrize("key", ["provider_config", "settings", "plan_key_file"])
@pytest.mark.parametrize(
    ("content", "mode", "words"),
    [
        (b"{}", 0o640, "0600"),
        (b"{}", 0o601, "0600"),
        (b"PLANTED PLANTED", 0o600, ""),
        ("PLANTED".encode("utf-16"), 0o600, "UTF-8"),
        (codecs.BOM_UTF8 + b"{ }", 0o600, ""),
        (b'{"model": ["PLANTED"]}', 0o600, ""),
        (b"", 0o600, ""),
    ],
)
async def test_a_bad_private_file_starts_nothing(rig, key, content, mode, words):
    path = rig.folder / "private"
    path.write_bytes(content)
    path.chmod(mode)
    rig.profile[key] = str(path)
    message = await rig.refused("provider_config_invalid")
    assert message.startswith(str(path))
    assert words in message
    assert "PLANTED" not in message
    assert rig.sim.starts == []


@pytest.mark.parametrize(
    "key", ["schemaVersion", "providerConfigRules", "modelConfigRules", "providerModelRules"]
)
async def test_a_provider_config_that_zcode_would_take_for_empty_is_named(rig, key):
    path = sim.provider_file(rig.folder / "private.json", "mine/m")
    path.write_text(path.read_text().replace(key, "misspelt"))
    rig.profile["provider_config"] = str(path)
    assert key in await rig.refused("provider_config_invalid", model="mine/m")


async def test_a_private_file_must_be_a_file(rig):
    rig.profile["provider_config"] = str(path := rig.folder / "private")
    await rig.refused("provider_config_missing")
    os.mkfifo(path, 0o600)
    await rig.refused("provider_config_invalid")


async def test_a_plan_key_answers_its_own_model_requests_only(rig, plan_key):
    ours = {"providerId": sim.PLAN, "reason": "model-request"}
    turn = await rig.run(
        sim.request(HEADERS, params=ours | {"reason": "captcha-retry"}),
        sim.request(HEADERS, params=ours | {"providerId": "account:zai-start-plan"}),
        model=PLAN_MODEL.removeprefix("account:"),
    )
    assert turn.error is None
    assert rig.sim.methods[0] == "provider/updateAccountConfig"
    assert rig.sim.model_requests == [(PLAN_MODEL, KEY)]
    assert [each["headersApplied"] for each in rig.sim.answers(HEADERS)] == [True, False, False]
    assert rig.host.details("account_provider_sync") == [
        {"provider_count": 1, "entitled_provider_count": 1, "runtime_status": "received"}
    ]
    assert KEY in rig.worker.secrets
    assert KEY not in json.dumps([rig.host.public, rig.host.notes, rig.sim.starts])
    assert (await rig.catalog()).account_provider_sync == "applied"


async def test_without_the_plan_key_nothing_goes_to_another_provider(rig, plan_key):
    del rig.profile["plan_key_file"]
    assert "plan_key_file" in await rig.refused(model=PLAN_MODEL)
    assert "provider/updateAccountConfig" not in rig.sim.methods
    assert rig.sim.model_requests == []


async def test_without_the_plan_key_headers_are_refused(rig):
    rig.sim.configure(models=[PLAN_MODEL, "a/GLM-5.3"])
    turn = await rig.run(model=PLAN_MODEL)
    assert (turn.error.code, turn.key_rejected) == ("zcode_nonzero_exit", True)
    assert "`plan_key_file`" in turn.error.message
    assert [each["headersApplied"] for each in rig.sim.answers(HEADERS)] == [False]
    assert rig.sim.model_requests == []


@pytest.mark.parametrize(
    ("provider", "then", "key_rejected"),
    [(sim.PLAN, [], True), (sim.PLAN, [sim.tool("Read")], False), ("account:other", [], False)],
)
async def test_a_failure_is_the_keys_if_the_models_last_request_got_none(
    rig, plan_key, provider, then, key_rejected
):
    turn = await rig.run(
        sim.request(HEADERS, params={"providerId": provider, "reason": "captcha-retry"}),
        *then,
        sim.fail({"type": "model_error", "code": "model_request_failed", "message": "No"}),
        model=PLAN_MODEL,
    )
    assert turn.key_rejected == key_rejected


async def test_a_failed_account_push_sends_no_prompt(rig, plan_key):
    rig.sim.configure(faults=sim.refuse("provider/updateAccountConfig"))
    await rig.refused(model=PLAN_MODEL)
    assert "account_provider_sync_failed" in rig.host.types
    assert (await rig.catalog()).account_provider_sync == "failed"


async def test_a_plan_key_needs_a_coding_plan(rig, plan_key, desktop):
    assert zcode.plan_models(Profile(), rig.environment) == [
        Model(sim.PLAN, "GLM-5.3"),
        Model(sim.PLAN, "GLM-5.3-Flash"),
    ]
    builtin = desktop / "resources/config/provider/zcode-builtin.json"
    assert {plan_key, builtin} <= set(zcode.settings_files(rig.plan().profile, rig.environment))

    rig.profile["model"] = "a/GLM-5.3"
    assert sim.PLAN in await rig.refused("provider_config_invalid")
    builtin.write_text(builtin.read_text().replace("individual-coding-plan", "start-plan"))
    rig.profile["model"] = "account:zai-start-plan/GLM-5.3"
    await rig.refused("provider_config_invalid")
    builtin.unlink()
    await rig.refused("provider_config_missing")


def doctor(rig):
    return {check.name: check for check in zcode.checks(rig.plan().profile, rig.environment)}


def test_doctor_starts_nothing_and_says_how_to_fix_a_file(rig, plan_key):
    assert {name: check.status for name, check in doctor(rig).items()} == {
        "runtime": "ok",
        "node": "ok",
        "private_files": "ok",
        "model": "ok",
        "allow_rules": "ok",
        "desktop_index": "unknown",
    }
    plan_key.chmod(0o644)
    check = doctor(rig)["private_files"]
    assert (check.status, "chmod 600" in check.summary) == ("error", True)
    del rig.profile["plan_key_file"]
    assert doctor(rig)["model"].status == "warning"
    rig.profile["command"] = ("nowhere",)
    assert doctor(rig)["runtime"].status == "error"
    assert rig.sim.starts == []


@pytest.mark.parametrize(
    ("version", "status"), [("v22.0.0", "ok"), ("v21.7.3", "warning"), ("", "error")]
)
def test_doctor_checks_node(rig, desktop, version, status):
    program(rig.folder / "bin/node", f"echo {version}")
    assert doctor(rig)["node"].status == status


def test_doctor_lists_inherited_allow_rules(rig):
    path = rig.home / ".zcode/cli/config.json"
    path.parent.mkdir(parents=True)
    hooks = {"events": {"PermissionRequest": [], "Stop": []}}
    path.write_text(json.dumps({"permission": {"allowedTools": ["Bash(rm *)"]}, "hooks": hooks}))
    check = doctor(rig)["allow_rules"]
    assert check.status == "warning"
    assert "Bash(rm *), PermissionRequest hooks;" in check.summary
