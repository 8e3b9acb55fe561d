import codecs
import json
import tomllib
from pathlib import Path

import msgspec
import pytest

from tests.support import simulator as sim
from zsupervisor.cli import packages, status
from zsupervisor.config import Config, Profile, load_config
from zsupervisor.contract.status import STATUSES
from zsupervisor.contract.task import MODES, TaskPackage
from zsupervisor.paths import SetupError

CONF = Path(__file__).parents[2] / "conf"


def test_the_light_copies_of_the_contract_agree_with_it():
    assert {*packages.LISTS, *packages.SINGLES} == set(TaskPackage.__struct_fields__) - {"host"}
    assert (packages.MODES, status.STATUSES) == (MODES, STATUSES)


def test_the_example_configs_load_and_mention_every_key():
    assert list(load_config(str(CONF / "config.toml")).profiles) == ["plan", "private", "codex"]
    assert load_config(str(CONF / "unattended.toml")).profiles["night"].approve
    text = (CONF / "config.toml").read_text() + (CONF / "unattended.toml").read_text()
    keys = {field.name for kind in (Config, Profile) for field in msgspec.structs.fields(kind)}
    assert {key for key in keys if f"{key} = " not in text} == {"profiles", "settings"}


def test_the_example_tasks_as_windows_saves_them(zs):
    def saved(name):
        return codecs.BOM_UTF8 + (CONF / name).read_bytes().replace(b"\n", b"\r\n")

    done = zs("submit", "--file", "-", "--forbid-path", "extra/", input=saved("tasks.toml"))
    assert done.out.split() == ["split-parser", "parser-docs"]
    zs("wait", "split-parser", "parser-docs")
    objective = tomllib.loads((CONF / "tasks.toml").read_text())["tasks"][1]["objective"]
    for part in (objective.strip(), "migrations/**", "extra/", "docs/**", "make test"):
        assert part in zs.sims["new"].prompts[-1]

    (zs.project / "任务.json").write_bytes(saved("task.json"))
    result = zs.json("run", "--file", "任务.json", "--model", "sim/m2", "--reasoning", "low")
    model = result["model"]
    assert (result["task_id"], model["model_id"]) == ("fix-dates", "m2")
    assert model["effective_reasoning_level"] == "low"


def test_a_directory_in_a_file_is_relative_to_the_file(zs):
    (zs.project / "plans/app").mkdir(parents=True)
    (zs.project / "plans/t.toml").write_text('objective = "x"\nworkspace = "app"\nmodel = "sim/m2"')
    assert str(zs.project / "plans/app") in zs("run", "-f", "plans/t.toml").err


def test_chinese_names_and_text_as_windows_saves_them(newcomer):
    def save(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")

    zs = newcomer
    zs.configure(智谱={"mode": "edit", "env_file": "环境 变量.env", "env": {"CITY": "Zürich"}})
    save(zs.config, "# 我的配置\n" + zs.config.read_text())
    save(zs.config.with_name("环境 变量.env"), "GREETING=你好\n")
    zs.project = zs.project.rename(zs.home / "我的 项目")
    objective = "修复 café 🙂\n第二行 " + sim.script(sim.write("说明 书.md"))
    task = f"profile = '智谱'\nworkspace = '我的 项目/'\nobjective = '''{objective}'''\n"
    save(zs.home / "任务.toml", task)

    result = zs.json("run", "--file", "../任务.toml", env={"LANG": "C"})
    assert result["verification"]["changed_files"] == ["说明 书.md"]
    [start], [prompt] = zs.sims["智谱"].starts, zs.sims["智谱"].prompts
    assert start["cwd"] == str(zs.project)
    assert (start["env"]["GREETING"], start["env"]["CITY"]) == ("你好", "Zürich")
    assert objective in prompt


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"max_worker = 1", "unknown key `max_worker`; did you mean `max_workers`?"),
        (b"[profile.a]", "unknown key `profile`; did you mean `profiles`?"),
        (b'[profiles.a]\nModel = "a/b"', "profiles.a: unknown key `Model`; did you mean `model`?"),
        (b'model = "a/b"', "`model` belongs to a profile"),
        (b"[profiles.a]\nkeep_days = 3", "`keep_days` is for the whole daemon"),
        (b'[profiles]\nruntime = "codex"', "such as [profiles.NAME]"),
        (b'[profiles.a]\nmode = "Plan"', "profiles.a.mode: must be one of plan, build, edit, yolo"),
        (b'[profiles.a]\ncommand = "node x"', "profiles.a.command: must be a list"),
        (b'[profiles.a]\nkill_timeout = "3s"', "must be a number of seconds"),
        (b'[profiles.a]\nprovider_config = ""', "profiles.a.provider_config: must be a path"),
        (b'[profiles.a]\napprove = [{tool = "Bash", command = ["x"]}]', "unknown key `command`"),
        ("keep_days = 1\n# 中文".encode("gbk"), "not UTF-8 text (byte 0xd6 on line 2)"),
        ("keep_days = 1".encode("utf-16"), "is UTF-16"),
    ],
)
def test_a_slip_in_the_config_is_named_with_its_fix(tmp_path, content, cause):
    (path := tmp_path / "config.toml").write_bytes(content)
    with pytest.raises(SetupError) as refused:
        load_config(str(path))
    assert str(refused.value).startswith(f"{path}: ")
    assert cause in str(refused.value)


def test_a_refusal_halfway_says_what_was_submitted(zs):
    tasks = [{"objective": "a"}, {"objective": "b", "profile": "absent"}, {"objective": "c"}]
    done = zs("submit", "-f", "-", input=json.dumps(tasks).encode(), code=64)
    [queued] = done.out.split()
    assert "task 2" in done.err
    assert "1 task before it" in done.err
    zs.ended(queued)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"objective": "a"}, {"objectve": "b"}]', "task 2: unknown key `objectve`; did you"),
        (b'objective = "a"\nforbidden_paths = "x"', "`forbidden_paths` must be a list"),
        (b'{"objective": "a", "after": [], "after": []}', "`after` is given twice"),
        (b'{"tasks": [{"task_id": "a"}, {"task_id": "a"}]}', "two tasks have the id 'a'"),
        (b'{"objective": "a",}', "not valid JSON"),
        (b"objective: a", "not valid TOML"),
        ('objective = "a"'.encode("utf-16"), "is UTF-16"),
        (b'{"objective": "a", "workspace": ""}', "`workspace` is empty"),
        (b'context = "a"', "has no `objective`"),
        (b"", "holds no task"),
    ],
)
def test_a_bad_file_gets_one_line_and_starts_nothing(newcomer, content, cause):
    assert cause in newcomer.refused("submit", "--file", "-", input=content)
    assert not newcomer.socket.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run"], "say what to do"),
        (["run", "x", "--timeout", "30"], "write it as 90s"),
        (["run", "x", "--timeout", "59s"], "between 1m and 4h"),
        (["run", "x", "--model", "m1"], "PROVIDER/MODEL"),
        (["run", "x", "--profile", ""], "profile is empty"),
        (["run", "-f", "/dev/zero"], "larger than 16 MiB"),
        (["list", "--since", "lately"], "neither a duration"),
        (["prune"], "--older-than"),
        (["stauts"], "did you mean `zsupervisor status`"),
    ],
)
def test_bad_usage_gets_one_line(newcomer, words, cause):
    assert cause in newcomer.refused(*words)
