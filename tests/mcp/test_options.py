"""What a model may not choose, and the defaults that the user sets for it."""

import subprocess

import pytest

from tests.support.simulator import hang, write
from zsupervisor.paths import Locations, SetupError


def test_fields_of_the_socket_are_refused(site, host):
    task = site.task()
    host.violation("zcode_task", **task, mode="yolo")
    host.violation("zcode_task", **task, host={"mode": "yolo", "profiles": ["wild"]})
    host.violation("zcode_task", **task, host=None)
    host.violation("zcode_default_model", host={"profiles": ["wild"]})
    host.violation("zcode_cancel", task_id="a", force=True)
    host.violation("zcode_cancel", task_id="a", host=None)
    reply = {"task_id": "a", "request_id": "1:a", "decision": "allow"}
    host.violation("zcode_interaction_reply", **reply, host={"profiles": ["wild"]})
    assert host.refusal("zcode_status", task_id=task["task_id"]).startswith("TASK_NOT_FOUND")


@pytest.mark.parametrize(("server", "profile"), [("host", "spare"), ("tuned_host", "wild")])
def test_a_profile_that_was_not_allowed_is_forbidden(request, site, server, profile):
    host = request.getfixturevalue(server)
    for tool, arguments in {
        "zcode_task": site.task(),
        "zcode_model_catalog": {"workspace": str(site.root)},
        "zcode_default_model": {},
        "zcode_set_default_model": {"provider_id": "sim", "model_id": "m2"},
        "zcode_clear_default_model": {},
    }.items():
        assert host.refusal(tool, **arguments, profile=profile).startswith("FORBIDDEN"), tool


@pytest.mark.parametrize("privilege", [{"profile": "wild"}, {"mode": "yolo"}], ids=str)
def test_continuing_the_users_own_task_raises_nothing(site, host, privilege):
    task_id = site.run(**privilege)["task_id"]
    refusal = host.refusal("zcode_continue", task_id=task_id, feedback="Now for me")
    assert refusal.startswith("FORBIDDEN")


def test_a_host_steers_only_tasks_of_the_profiles_that_it_was_allowed(site, host, tuned_host):
    task_id = site.submit(write("a.txt"), hang(), profile="spare")
    ids = {"task_id": task_id, "request_id": site.request(task_id)}
    assert host.refusal("zcode_interaction_reply", **ids, decision="allow").startswith("FORBIDDEN")
    assert host.refusal("zcode_cancel", task_id=task_id).startswith("FORBIDDEN")
    assert host.wait(task_id)["pending_requests"] == [ids["request_id"]]
    tuned_host.call("zcode_interaction_reply", **ids, decision="deny")
    assert tuned_host.call("zcode_cancel", task_id=task_id)["status"] == "cancelled"


def test_continuing_does_not_escape_a_mode_that_the_environment_lowered(site, tuned_host):
    users = site.run(profile="loose")["task_id"]
    refusal = tuned_host.refusal("zcode_continue", task_id=users, feedback="Now for me")
    assert refusal.startswith(f"FORBIDDEN: {users} runs in yolo mode")

    own = tuned_host.run(site.task(profile="loose"))["task_id"]
    tuned_host.call("zcode_continue", task_id=own, feedback="Again")
    assert tuned_host.wait(own)["attempt"] == 2
    assert tuned_host.details(own, "session_ready")["execution_mode"] == "edit"


def test_the_environment_ranks_below_the_task_and_the_stored_default(site, tuned_host):
    def run(**fields):
        task = site.task(profile="spare", **fields)
        model = tuned_host.run(task)["model"]
        mode = tuned_host.details(task["task_id"], "session_ready")["execution_mode"]
        return model["model_id"], model["effective_reasoning_level"], mode

    assert run() == ("m2", "low", "edit")
    assert "420" in site.sim.prompts[-1]

    tuned_host.call("zcode_set_default_model", provider_id="sim", model_id="m3", profile="spare")
    assert run() == ("m3", "high", "edit")
    assert run(model={"provider_id": "sim", "model_id": "m4"}, timeout_ms=540_000)[0] == "m4"
    assert "540" in site.sim.prompts[-1]
    tuned_host.call("zcode_clear_default_model", profile="spare")


def test_the_environment_is_no_part_of_a_tasks_identity(site, host, tuned_host):
    task = site.task()
    assert host.call("zcode_task", **task) == tuned_host.call("zcode_task", **task)
    assert host.wait(task["task_id"])["attempt"] == 1
    session = host.details(task["task_id"], "session_ready")
    assert (session["execution_mode"], session["selected_model"]) == ("build", "sim/m1")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MODE", "YOLO"),
        ("TIMEOUT_MS", "59999"),
        ("TIMEOUT_MS", "14400001"),
        ("TIMEOUT_MS", "1h"),
        ("DEFAULT_PROVIDER_ID", "sim"),
        ("DEFAULT_MODEL_ID", "m1"),
    ],
)
def test_a_bad_variable_is_a_setup_error(own_site, monkeypatch, name, value):
    from zsupervisor.mcp import serve

    monkeypatch.setenv(f"ZCODE_BRIDGE_{name}", value)
    with pytest.raises(SetupError, match=f"ZCODE_BRIDGE_{name.partition('_')[0]}"):
        serve(Locations(socket=own_site.socket), allowed_profiles=[], progress_probe=False)


def test_a_bad_variable_gets_one_line_and_starts_nothing(own_site):
    environment = own_site.environment | {"ZCODE_BRIDGE_MODE": "fast"}
    done = subprocess.run(
        own_site.command, env=environment, capture_output=True, input="", text=True
    )
    assert (done.returncode, done.stdout) == (64, "")
    [line] = done.stderr.splitlines()
    assert "ZCODE_BRIDGE_MODE is 'fast'; set it to one of plan, build, edit, yolo" in line
    assert own_site.daemon_pid() is None


def test_a_reasoning_level_without_a_model_is_only_a_warning(site):
    host = site.host(ZCODE_BRIDGE_DEFAULT_REASONING_LEVEL="low")
    assert host.run(site.task())["model"]["effective_reasoning_level"] == "high"
    assert "ZCODE_BRIDGE_DEFAULT_REASONING_LEVEL is unused" in host.stderr
