"""Which model a task gets, the stored default, and the catalog."""

import pytest

from tests.support.simulator import (
    PLAN,
    builtin_file,
    event,
    fail,
    provider_file,
    refuse,
    script_file,
    stderr,
    think,
    tool,
    wrong_mode,
    wrong_model,
)

MODELS = [f"sim/{name}" for name in ("file", "profile", "host", "stored", "task")]


def model(name, **level):
    return {"provider_id": "sim", "model_id": name, **level}


def chosen(result):
    return result["model"]["model_id"], result["model"]["selection_source"]


@pytest.fixture
def key(daemon, tmp_path):
    """Puts the daemon's profile on a Coding Plan. No pattern would take this for a key."""
    (file := tmp_path / "plan.key").touch(0o600)
    file.write_text("plain0planted0value")
    env = {"ZCODE_BUILTIN_PROVIDER_CONFIG_FILE": str(builtin_file(tmp_path / "builtin.json"))}
    daemon.reconfigure(profile={"model": f"{PLAN}/GLM-5.3", "plan_key_file": str(file), "env": env})
    return file.read_text()


def test_the_model_is_the_first_of_task_stored_host_profile_and_runtime(daemon, tmp_path):
    file = str(provider_file(tmp_path / "providers.json", *MODELS, default="sim/file"))
    host = {"model": model("host")}
    daemon.reconfigure(profile={"provider_config": file, "model": None})
    assert chosen(daemon.run()) == ("file", "zcode_default")
    daemon.reconfigure(profile={"provider_config": file, "model": "sim/profile"})
    assert chosen(daemon.run()) == ("profile", "user_default")
    assert chosen(daemon.run(host=host)) == ("host", "user_default")
    daemon.call("set_default_model", **model("stored"))
    assert chosen(daemon.run(host=host)) == ("stored", "user_default")
    assert chosen(daemon.run(host=host, model=model(" task "))) == ("task", "task")
    assert [used for used, _ in daemon.sim.model_requests] == MODELS


def test_a_continuation_keeps_the_model_that_the_task_ran_on(daemon):
    daemon.call("set_default_model", **model("m2", reasoning_level="low"))
    task_id = daemon.run()["task_id"]
    daemon.call("set_default_model", **model("m1"))
    daemon.proceed(task_id)
    result = daemon.finish(task_id)
    assert chosen(result) == ("m2", "user_default")
    assert result["model"]["effective_reasoning_level"] == "low"


def test_a_default_is_stored_unchecked_and_judged_when_a_task_starts(daemon):
    daemon.call("set_default_model", **model("missing"))
    result = daemon.run()
    assert (result["error_code"], daemon.sim.prompts) == ("startup_not_verified", [])
    daemon.call("set_default_model", **model("m2"))
    daemon.proceed(result["task_id"])
    assert chosen(daemon.finish(result["task_id"])) == ("m2", "user_default")


@pytest.mark.parametrize("fault", [wrong_model(), wrong_mode(), refuse("session/setModel")])
def test_a_session_that_is_not_verified_gets_no_prompt(daemon, fault):
    daemon.sim.configure(faults=fault)
    result = daemon.run()
    assert (result["error_code"], daemon.sim.prompts) == ("startup_not_verified", [])
    assert result.get("model") is None


def test_the_mode_is_the_tasks_the_hosts_the_profiles_or_build(daemon):
    daemon.run()
    daemon.reconfigure(profile={"mode": "edit"})
    daemon.run()
    daemon.run(host={"mode": "yolo"})
    daemon.run(host={"mode": "yolo"}, mode="plan")
    modes = [params["mode"] for params in daemon.sim.params("session/create")]
    assert modes == ["build", "edit", "yolo", "plan"]


def test_the_default_is_trimmed_and_kept_for_each_profile(daemon):
    daemon.reconfigure(profiles={"sim": daemon.sim_profile(), "other": daemon.sim_profile()})
    unset = {"configured": False, "model": None}
    stored = {"configured": True, "model": model("m2", reasoning_level="low")}
    assert daemon.call("default_model") == unset
    assert daemon.call("set_default_model", **model(" m2\n", reasoning_level=" low")) == stored
    for bad in model(" "), model("m1", reasoning_level=" "), model("m1", profile="none"):
        assert daemon.code("set_default_model", **bad) == "TASK_INVALID"
    assert daemon.call("default_model", profile="other") == unset
    assert daemon.code("default_model", profile="other", host={}) == "FORBIDDEN"
    assert daemon.call("default_model") == stored
    assert daemon.call("clear_default_model") == daemon.call("default_model") == unset


def test_the_catalog_is_cached_for_each_workspace_for_a_day(daemon, tmp_path):
    def look(workspace=tmp_path):
        return daemon.call("model_catalog", workspace=str(workspace))

    first = look()
    assert [each["model_id"] for each in first["models"]] == ["m1", "m2"]
    assert (first["workspace"], first["current_model"]) == (str(tmp_path), model("m1"))
    assert (first["cache_status"], first["account_provider_sync"]) == ("refreshed", "not_needed")
    assert first["cached_at"].endswith("Z")
    daemon.jump(24 * 3_600 - 60)
    assert look() == first | {"cache_status": "fresh", "current_model": None}
    assert len(daemon.sim.starts) == 1
    assert look(daemon.workspace("elsewhere"))["cache_status"] == "refreshed"
    daemon.jump(60)
    assert look()["cache_status"] == "refreshed"
    assert daemon.sim.prompts == []


def test_a_full_cache_forgets_only_its_oldest_catalog(daemon):
    def look(number):
        workspace = str(daemon.workspace(f"catalog{number}"))
        return daemon.call("model_catalog", workspace=workspace)["cache_status"]

    look(0)
    daemon.jump(24 * 3_600)
    for number in 1, 0, *range(2, 64):  # 0 has expired, and becomes newer than 1
        assert look(number) == "refreshed"
    assert look(1) == "fresh"
    assert [look(64), look(0), look(2), look(1)] == ["refreshed", "fresh", "fresh", "refreshed"]


def test_a_change_of_providers_outdates_the_catalog(daemon, tmp_path):
    file = tmp_path / "providers.json"
    daemon.reconfigure(profile={"provider_config": str(file)})
    for names in ["m1"], ["m1", "new"]:
        provider_file(file, *(f"sim/{name}" for name in names))
        catalog = daemon.call("model_catalog", workspace=str(tmp_path))
        assert [each["model_id"] for each in catalog["models"]] == names
    assert not list(daemon.state.rglob("catalog-*"))  # its private data directories

    daemon.reconfigure(profile={"provider_config": str(file), "env": {"REGION": "eu"}})
    assert daemon.call("model_catalog", workspace=str(tmp_path))["cache_status"] == "refreshed"


def test_a_catalog_that_lacks_the_plan_says_so_and_is_not_cached(daemon, tmp_path, key):
    daemon.sim.configure(models=["sim/m1"], faults=refuse("provider/updateAccountConfig"))
    catalog = daemon.call("model_catalog", workspace=str(tmp_path))
    assert (catalog["account_provider_sync"], PLAN in catalog["warning"]) == ("failed", True)
    daemon.sim.configure()
    catalog = daemon.call("model_catalog", workspace=str(tmp_path))
    assert (catalog["account_provider_sync"], catalog.get("warning")) == ("applied", None)


def test_catalog_errors_are_upper_case_and_not_cached(daemon, tmp_path):
    for workspace in ".", str(tmp_path / "missing"):
        assert daemon.code("model_catalog", workspace=workspace) == "PROVIDER_CONFIG_INVALID"
    daemon.sim.configure(faults=refuse("session/create"))
    assert daemon.code("model_catalog", workspace=str(tmp_path)) == "STARTUP_NOT_VERIFIED"
    daemon.sim.configure()
    assert daemon.code("model_catalog", workspace=str(tmp_path)) is None


def test_a_plan_key_that_the_runtime_repeats_is_stored_nowhere(daemon, tmp_path, key):
    steps = [
        think(key),
        tool("Read", output=key),
        event("session.updated", payload={"requestHeaders": {"x-custom": key}}),
        stderr(f"sent {key}\n"),
        fail({"message": f"refused {key}", "attribution": {"statusCode": 401}}),
    ]
    result = daemon.run(objective=script_file(tmp_path / "steps", *steps))
    assert set(daemon.sim.model_requests) == {(f"{PLAN}/GLM-5.3", key)}
    assert "rejected the key" in result["summary"]
    assert "refused [REDACTED]" in str(daemon.call("task_logs", task_id=result["task_id"]))
    stored = [path for path in daemon.state.rglob("*") if path.is_file()]
    assert daemon.state / "state.sqlite" in stored
    assert not [path for path in stored if key.encode() in path.read_bytes()]
    assert key not in daemon.log
