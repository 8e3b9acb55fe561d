import stat

import pytest

from tests.support import codex as model
from tests.support import simulator as sim
from tests.support.codex import ScriptedCodex
from tests.support.simulator import PLAN, Simulator
from zsupervisor.config import load_config

KEY = "0123456789abcdef.plan-key"


def install_zcode(zs, **options):
    """A `zcode` on PATH, whose user has a pay-as-you-go provider that must not be billed."""
    zcode = Simulator(zs.home, **options)
    zcode.executable(zs.home / "bin/zcode")
    builtin = sim.builtin_file(zs.home / "zcode-builtin.json")
    zs.env["ZCODE_BUILTIN_PROVIDER_CONFIG_FILE"] = str(builtin)
    sim.provider_file(zs.home / ".zcode/v2/provider_config.json", "paid/big", default="paid/big")
    sim.settings_file(zs.home / ".zcode/cli/config.json", "paid/big")
    return zcode


def test_a_coding_plan_user_gets_from_init_to_a_finished_task(newcomer):
    zs, zcode = newcomer, install_zcode(newcomer)
    init = zs.terminal("init")
    init.reply("Which runtime?", "zcode")
    init.reply("Coding Plan?", "y")
    init.reply("Which model?", "2")
    init.reply("API key", KEY)
    assert init.finish() == 0
    assert KEY not in init.text + zs.config.read_text()
    assert stat.S_IMODE((zs.config.parent / "plan.key").stat().st_mode) == 0o600
    assert zcode.prompts == []

    del zs.env["ZCODE_BUILTIN_PROVIDER_CONFIG_FILE"]
    assert "no daemon is listening" in zs("doctor").out
    assert not zs.socket.exists()
    assert zs.json("run", "Fix it")["status"] == "completed"
    assert set(zcode.model_requests) == {(f"{PLAN}/GLM-5.3-Flash", KEY)}


@pytest.mark.parametrize("generation", ["new", "old"])
def test_without_a_terminal_the_model_is_never_guessed(newcomer, generation):
    zs = newcomer
    install_zcode(zs, generation=generation)
    assert "--model with one of: paid/big" in zs.refused("init")
    assert not zs.config.exists()
    zs("init", "--model", "paid/big")
    assert load_config(str(zs.config)).profiles["zcode"].model == "paid/big"


def test_a_config_is_added_to_but_not_overwritten_unasked(newcomer):
    zs, zcode = newcomer, install_zcode(newcomer)
    mine = '# mine\n[profiles.zcode]\nmodel = "paid/big"'
    zs.write_config(mine)
    assert "--force" in zs.refused("init", "--model", "paid/big")
    assert "does not list it" in zs("models", "--set", "paid/bgi").err

    plan = ("--model", f"{PLAN}/GLM-5.3", "--plan-key-file", "-")
    added = zs("init", "--profile", "plan", *plan, input=f"\ufeff{KEY}\r\n".encode())
    assert "run --profile plan" in added.out
    assert zs.config.read_text().startswith(mine)
    assert f"{PLAN}/GLM-5.3-Flash" in zs("models", "--profile", "plan").out

    both = zs.config.read_text()
    assert "Cleared the stored default" in zs("init", "--force", *plan, input=b"second-key").out
    assert zs.config.with_name("config.toml.old").read_text() == both
    assert KEY in zs.config.with_name("plan.key").read_text()
    zs("run", "Fix it")
    assert set(zcode.model_requests) == {(f"{PLAN}/GLM-5.3", "second-key")}


def test_a_failed_init_keeps_no_key(newcomer):
    zs = newcomer
    install_zcode(zs, startup=[sim.stderr("no licence\n"), sim.crash()])
    plan = ("--model", f"{PLAN}/GLM-5.3", "--plan-key-file", "-")
    assert "no licence" in zs.refused("init", *plan, input=KEY.encode())
    assert list(zs.config.parent.iterdir()) == []


def test_doctor_and_run_name_a_broken_config(newcomer):
    zs = newcomer
    zs.write_config('[profiles.a]\nmode = "fast"')
    checks = zs.json("doctor", code=1)["checks"]
    [error] = [check["summary"] for check in checks if check["status"] == "error"]
    assert "profiles.a.mode" in error
    assert "profiles.a.mode" in zs.refused("run", "x")


def test_a_stored_default_is_used_until_cleared(zs):
    zs("models", "--profile", "old", "--set", "sim/m2")
    assert "Stored default: sim/m2" in zs("models", "--profile", "old").out
    assert zs.json("run", "--profile", "old", "x")["model"]["model_id"] == "m2"
    assert zs.json("models", "--profile", "old", "--clear") == {"configured": False, "model": None}


def test_init_and_an_approval_on_real_codex(newcomer):
    zs = newcomer
    with ScriptedCodex(zs.home / "codex") as codex:
        zs.env = codex.environment | zs.env
        init = zs.terminal("init")
        init.expect("1) scripted/scripted-1")
        init.reply("Which model?", "1")
        assert init.finish() == 0

        del zs.env["CODEX_HOME"]
        codex.script(model.add_file("new.txt", "hello"), model.report(files_changed=["new.txt"]))
        run = zs.terminal("run", "Add a file")
        run.expect("hello")
        run.reply("[y/n]", "y")
        assert run.finish() == 0
        zs("stop")
    assert (zs.project / "new.txt").read_text() == "hello\n"
    assert "CONTRADICTED" not in run.text
