"""The readiness barrier, resuming, the catalog and `doctor`."""

import json
import sys

import pytest

from tests.support.codex import say, shell
from zsupervisor.contract.errors import AttemptError
from zsupervisor.contract.task import Model
from zsupervisor.process.containment import open_containment
from zsupervisor.runtimes import codex as adapter
from zsupervisor.runtimes.worker import fetch_catalog

LISTED = "gpt-6.2-sol"  # in Codex's own catalog
ALLOW_RULE = 'prefix_rule(pattern=["touch"], decision="allow")\n'

# Stands between us and the real Codex, and changes what it says about a new thread.
MISREPORT = """
import json, subprocess, sys
for line in subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE).stdout:
    frame = json.loads(line)
    if "thread" in frame.get("result", ()):
        frame["result"] |= json.loads(sys.argv[1])
    print(json.dumps(frame), flush=True)
"""


async def refusal(bench, **options):
    with pytest.raises(AttemptError) as caught:
        await bench.run(say("too late"), **options)
    assert bench.codex.requests == []
    return caught.value


def write_rules(codex, text):
    (codex.home / "rules").mkdir(exist_ok=True)
    (codex.home / "rules/default.rules").write_text(text)


async def test_codexs_own_default_is_the_model_when_none_is_asked_for(bench, codex):
    config = (codex.home / "config.toml").read_text()
    (bench.directory / "AGENTS.md").write_text("Mind the gap")

    await bench.run(say("Hi"))

    assert bench.ready.expected == bench.ready.model == Model("scripted", "scripted-1")
    assert [request["model"] for request in codex.requests] == ["scripted-1"]
    assert "Mind the gap" in json.dumps(codex.requests[0]["input"])
    assert (codex.home / "config.toml").read_text() == config
    types = [event["type"] for event in bench.host.events]
    assert (
        types.index("model_selected") < types.index("session_ready") < types.index("turn_started")
    )


async def test_a_resumed_thread_has_its_history_and_takes_the_new_model_and_mode(bench, codex):
    await bench.run(say("One"), prompt="first", mode="yolo", model=Model("scripted", LISTED, "low"))
    thread = bench.ready.session_id
    wanted = Model("scripted", "scripted-2", "high")

    turn = await bench.run(shell("touch a"), say("Two"), resume=thread, model=wanted)

    assert (bench.ready.session_id, bench.ready.model) == (thread, wanted)
    sent = [(request["model"], request["reasoning"]["effort"]) for request in codex.requests]
    assert sent == [(LISTED, "low"), ("scripted-2", "high"), ("scripted-2", "high")]
    assert '"first"' in json.dumps(codex.requests[1]["input"])
    assert (len(bench.host.requests), bench.files()) == (1, [])
    assert (turn.responses, turn.usage["totalTokens"]) == (["Two"], 240)  # without the first 120


@pytest.mark.parametrize(
    ("lie", "named"),
    [
        ({"model": "other"}, "model 'other'"),
        ({"modelProvider": "other"}, "provider 'other'"),
        ({"reasoningEffort": None}, "reasoning effort None"),
        ({"approvalPolicy": "on-request"}, "approval policy 'on-request'"),
        ({"approvalsReviewer": "auto_review"}, "approvals reviewer"),
        ({"sandbox": {"type": "dangerFullAccess"}}, "sandbox 'dangerFullAccess'"),
        ({"sandbox": {"type": "readOnly", "networkAccess": True}}, "network access True"),
        ({"cwd": "/"}, "directory '/'"),
    ],
)
async def test_a_wrong_read_back_sends_no_prompt(bench, codex, lie, named):
    command = [sys.executable, "-IS", "-c", MISREPORT, json.dumps(lie), *codex.command]
    model = Model("scripted", "scripted-1", "low")

    error = await refusal(bench, profile={"command": command}, model=model, mode="plan")

    assert error.code == "startup_not_verified"
    assert named in error.message


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model": Model("nobody", "m")}, "could not start the thread on nobody/m"),
        ({"model": Model("scripted", LISTED, "utmost")}, "use one of low, medium, high"),
        ({"resume": "01a2d7f1-1045-7f50-820f-0bf678738bba"}, "could not resume"),
    ],
    ids=["provider", "level", "thread"],
)
async def test_what_codex_does_not_have_is_never_replaced(bench, options, named):
    error = await refusal(bench, **options)

    assert error.code == "startup_not_verified"
    assert named in error.message


async def test_with_no_model_named_anywhere_the_choices_are_listed(bench, codex):
    codex.configure(model=None)

    error = await refusal(bench)

    assert f"scripted/{LISTED}" in error.message
    assert "zsupervisor models" in error.message


async def test_a_key_that_workers_do_not_get_is_named(bench, codex, monkeypatch):
    codex.configure(model_providers={"scripted": codex.provider | {"env_key": "ACME_KEY"}})
    monkeypatch.setenv("ACME_KEY", "the daemon has it")

    error = await refusal(bench)

    assert error.code == "provider_config_missing"
    assert "ACME_KEY" in error.message
    assert (await bench.run(profile={"pass_env": ["ACME_KEY"]})).error is None


async def test_a_broken_config_is_named(bench, codex):
    (codex.home / "config.toml").write_text("model = [")

    error = await refusal(bench)

    assert error.code == "provider_config_invalid"
    assert "config.toml" in error.message
    assert "\x1b" not in "".join(bench.host.notes)


async def test_rules_that_would_approve_in_our_place_stop_the_start(bench, codex):
    write_rules(codex, ALLOW_RULE)
    assert "default.rules" in (await refusal(bench)).message

    write_rules(codex, ALLOW_RULE.replace("allow", "forbidden"))
    assert (await bench.run()).error is None


async def test_rules_that_cannot_be_checked_stop_the_start(bench, codex):
    write_rules(codex, ALLOW_RULE.replace("allow", "forbidden") * 1_000)
    assert "over 32,768 bytes" in (await refusal(bench)).message


async def test_a_hook_that_would_approve_in_our_place_stops_the_start(bench, codex):
    codex.configure(hooks={"PermissionRequest": [{"hooks": [{"type": "command", "command": ":"}]}]})
    async with bench.worker() as worker:  # Codex runs no hook until the user trusts it
        listed = await worker.session.peer.call("hooks/list", {"cwds": []}, dict)
    [hook] = listed["data"][0]["hooks"]
    codex.configure(hooks={"state": {hook["key"]: {"trusted_hash": hook["currentHash"]}}})

    assert "PermissionRequest hook" in (await refusal(bench)).message


async def test_the_catalog_leads_with_the_configured_model(bench, codex):
    async with open_containment() as containment:
        catalog = await fetch_catalog(containment, bench.plan())

    assert catalog.current_model == Model("scripted", "scripted-1")
    assert catalog.models[0].model_id == "scripted-1"
    [listed] = (model for model in catalog.models if model.model_id == LISTED)
    assert listed.reasoning_default_level in [level.value for level in listed.reasoning_levels]
    assert "may serve other models" in catalog.warning
    assert codex.requests == []


def test_doctor_finds_each_fault_without_starting_codex(bench, codex):
    def faults(**profile):
        plan = bench.plan(profile=profile)
        checks = adapter.checks(plan.profile, plan.environment)
        return {check.name: check.status for check in checks if check.status != "ok"}

    assert faults() == {"login": "unknown"}
    (codex.home / "auth.json").write_text("{}")
    assert faults() == {}
    assert faults(command=["/nowhere/codex"]) == {"runtime": "error"}

    codex.configure(model=None, model_providers={"acme": {"env_key": "ACME_KEY"}})
    assert faults() == {"model": "warning"}
    assert faults(model="acme/m") == {"login": "error"}
    assert faults(model="acme/m", env={"ACME_KEY": "k"}) == {}

    write_rules(codex, ALLOW_RULE)
    (codex.home / "config.toml").write_text("model = [")
    assert faults() == {"allow_rules": "error", "model": "error"}
    assert faults(mode="yolo") == {"allow_rules": "warning", "model": "error"}
    assert {path.name for path in codex.home.iterdir()} == {"auth.json", "config.toml", "rules"}


def test_codex_is_found_on_the_path_and_else_in_its_python_package(codex, tmp_path):
    assert adapter.find({"PATH": str(tmp_path)}) == codex.command
    (tmp_path / "codex").symlink_to(codex.command[0])
    assert adapter.find({"PATH": str(tmp_path)}) == [str(tmp_path / "codex")]
