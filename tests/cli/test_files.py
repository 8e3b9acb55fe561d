import codecs
import json
import tomllib
from pathlib import Path

import msgspec
import pytest

from zsupervisor.cli import packages, status
from zsupervisor.config import Config, Profile, load_config
from zsupervisor.contract.status import STATUSES
from zsupervisor.contract.task import MODES, TaskPackage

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
        ('objective = "a"'.encode("utf-16"), "save it as UTF-8"),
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
