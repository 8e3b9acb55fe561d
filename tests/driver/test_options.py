import json
import shutil
import subprocess

import pytest

from tests.driver.rig import DRIVE
from tests.support.simulator import settings_file
from zsupervisor.driver.options import make_plan, parse
from zsupervisor.process.containment import open_containment

SETTINGS = "--bin bin/zcode --settings"
GOOD = f"{SETTINGS} settings.json"
PROFILE = "--config config.toml --profile"
MISTAKES = {
    "": "never falls back",
    f"{SETTINGS} absent.json": "never falls back",
    f"{SETTINGS} loose.json": "0600",
    f"{SETTINGS} broken.json": "not JSON",
    f"{SETTINGS} list.json": "format",
    f"{SETTINGS} no-provider.json": "`provider`",
    f"{SETTINGS} bare-model.json": "provider/model",
    f"{GOOD} --model x/": "--model",
    f"{GOOD} --mode auto": "--mode",
    f"{GOOD} --cwd absent": "--cwd",
    f"{GOOD} --bin absent": "--bin",
    f"{GOOD} --bin glm.json": "Permission denied",
    f"{GOOD} --bootstrap-timeout 0": "--bootstrap-timeout",
    f"{GOOD} --close-timeout nan": "--close-timeout",
    f"{GOOD} --profile glm": "not allowed with",
    f"{PROFILE} absent": "use one of glm",
    f"{PROFILE} shared": "never falls back",
    f"{PROFILE} modelless": "needs a `model`",
    f"{PROFILE} codex": "not a ZCode profile",
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_exits_64_with_one_line_and_no_child(rig, words):
    files = {
        "broken.json": '{"apiKey": "hidden-value',
        "list.json": '["hidden-value"]',
        "no-provider.json": '{"model": "x/hidden-value", "provider": {}}',
        "bare-model.json": '{"model": "hidden-value", "provider": {"x": {}}}',
    }
    for name, text in files.items():
        (rig.folder / name).write_text(text)
        (rig.folder / name).chmod(0o600)
    settings_file(rig.folder / "loose.json", "x/glm").chmod(0o640)
    with rig.config.open("a") as config:
        config.write('\n[profiles.shared]\nmodel = "a/b"\n[profiles.codex]\nruntime = "codex"')
        config.write('\n[profiles.modelless]\nprovider_config = "glm.json"')

    [line] = rig.run(*words.split(), cwd=rig.folder).exits(64).lines
    assert MISTAKES[words] in line
    assert "hidden-value" not in line
    assert rig.sim.starts == []


async def test_a_worker_may_not_drive(rig):
    argv = [*DRIVE, "--settings", str(rig.settings), "--bin", str(rig.bin)]
    async with open_containment() as containment:
        child = await containment.spawn(argv, cwd=str(rig.work), env=rig.environment, proof=None)
        output = b"".join([chunk async for chunk in child.stdout])
        assert await child.wait() == 64
    assert output.startswith(b"[driver] CONFIG ERROR: a worker may not")
    assert rig.sim.starts == []


def test_help_leads_with_the_profile():
    usage = subprocess.run([*DRIVE, "--help"], capture_output=True, text=True, check=True).stdout
    assert usage.index("--profile") < usage.index("--settings")


def test_defaults_and_the_shortest_close(rig):
    rig.write_profile(mode="yolo", close_timeout=60, memory_max="1G")
    words = ["--config", str(rig.config), "--profile", "glm"]
    plan = make_plan(parse(words), rig.temporary)
    profile = plan.profile
    assert (plan.mode, profile.memory_max) == ("build", None)
    assert (profile.bootstrap_timeout, profile.close_timeout, profile.kill_timeout) == (45, 5, 3)
    plan = make_plan(parse([*words, "--close-timeout", "-1", "--model", "a/b/c"]), rig.temporary)
    assert plan.profile.close_timeout == 0.1
    assert (plan.model.provider_id, plan.model.model_id) == ("a", "b/c")


def test_the_child_gets_absolute_paths_and_the_callers_environment(rig, home):
    shared = settings_file(home / ".zcode/cli/config.json", "shared/model")
    rig.environment |= {"ZCODE_CLI_CONFIG": str(shared), "MINE": "1"}
    rig.environment["PATH"] = f"{rig.bin.parent}:{rig.environment['PATH']}"
    driver = rig.run("--settings", "settings.json", "--cwd", "work", cwd=rig.folder).ready().quits()

    [start] = rig.sim.starts
    assert start["argv"] == ["app-server", "--settings", str(rig.settings)]
    assert start["cwd"] == str(rig.work)
    assert (start["env"]["HOME"], start["env"]["MINE"]) == (str(home), "1")
    assert [name for name in start["env"] if name.startswith("ZCODE")] == ["ZCODE_CLI_CONFIG"]
    assert driver.lines[:2] == [
        "[driver] frozen session model from settings: x/glm",
        f"[driver] starting: {rig.bin} app-server --settings {rig.settings}"
        f" (cwd={rig.work}, mode=build)",
    ]


def test_node_gets_the_bundle(rig):
    bundle = rig.folder / "glm/zcode.cjs"
    (bundle.parent / "provider").mkdir(parents=True)
    (bundle.parent / "provider/zcode-builtin.json").write_text(json.dumps({"config": {}}))
    bundle.touch(0o755)
    node = shutil.move(rig.bin, rig.folder / "node")
    rig.bin.symlink_to(bundle)
    rig.environment["PATH"] = str(rig.bin.parent)
    rig.run("--settings", rig.settings, "--bin", node).ready().quits()
    assert rig.sim.starts[0]["argv"][:2] == [str(bundle), "app-server"]
