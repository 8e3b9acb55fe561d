import os
import re
from pathlib import Path

import pytest

from zsupervisor.config import ApprovalRule, load_config
from zsupervisor.daemon.standing import matching_rule
from zsupervisor.runtimes.seam import Action

COMMANDS = ApprovalRule(tool="Bash", commands=("make test", "make a && make b", "pytest *"))
SOURCES = ApprovalRule(tool="Write", paths=("src/**", "!src/generated/"))
ANYWHERE = ApprovalRule(tool="Edit", paths=("**",))


@pytest.fixture
def tree(tmp_path):
    tree = tmp_path / "tree"
    for folder in "src/deep/er", "docs", "state", "../outside":
        (tree / folder).mkdir(parents=True)
    (tree / "src/old.py").touch()
    return tree


@pytest.fixture
def match(tree):
    def match(tool, **fields):
        protected = [tree / "state", tree / "our.toml"]
        return matching_rule([COMMANDS, SOURCES, ANYWHERE], Action(tool, **fields), tree, protected)

    return match


def test_exact_commands_and_plain_arguments_match(match):
    for command in [
        "make test",
        "make a && make b",
        "pytest",
        "pytest . -xvs",
        "pytest -q  tests/测试.py::test_a --maxfail=2",
        'pytest -k "a and (b or c)"',
        "pytest 'test[$(x); *]' --tb=\"short\"",
    ]:
        assert match("Bash", command=command) is COMMANDS, command


def test_anything_a_shell_would_act_on_does_not(match):
    tails = [
        *("; x", " && x", " | x", " &", "\nx", "\rx", " >f", " <f", " 2>&1", " # x", " \\\n x"),
        *(" $(x)", " `x`", " $X", " <(x)", ' "$(x)"', ' "`x`"', ' "!!"', " $'a'", " =x"),
        *(" *", " a?", " [a]", " {a,b}", " ~", " 'a", ' "a', ' "a\\"; x; \\""', " 'a\nb'"),
        *("x", "'x'", "\0", " \u202e", " a" * 5000),
    ]
    for command in ["make test x", "X=1 pytest", *(f"pytest{tail}" for tail in tails)]:
        assert match("Bash", command=command) is None, command


def test_a_rule_with_an_open_quote_admits_nothing(tree):
    rule = ApprovalRule(tool="Bash", commands=("echo ' *",))
    assert matching_rule([rule], Action("Bash", "echo ' '; x; '"), tree, []) is None


def test_arguments_may_not_name_what_no_rule_covers(match, tree):
    for argument in [
        *(".git/config", "--junitxml=.zcode/config.json", "'state'/db", "-o.git/config"),
        *("-vostate/db", "@.env", "HEAD:.env", "a,our.toml", "'--log=~/x'", str(tree.parent)),
    ]:
        assert match("Bash", command=f"pytest {argument}") is None, argument


def test_a_command_must_run_in_the_execution_directory_itself(match, tree):
    (tree.parent / "alias").symlink_to(tree)
    for cwd in tree, tree.parent / "alias", ".":
        assert match("Bash", command="make test", cwd=str(cwd)) is COMMANDS
    for cwd in tree / "src", tree.parent, "\0":
        assert match("Bash", command="make test", cwd=str(cwd)) is None


def test_a_rule_covers_only_its_own_tool_and_kind_of_action(match):
    assert match("Shell", command="make test") is None
    assert match("Bash", paths=("src/a",)) is None
    assert match("Bash", command="make test", paths=("src/a",)) is None
    assert match("Write", command="make test", paths=("src/a",)) is None
    assert match("Write") is None


def test_the_documented_example_decides_as_it_says(tree):
    page = (Path(__file__).parents[2] / "docs/standing-approvals.md").read_text()
    (tree / "our.toml").write_text(re.search(r"(?s)```toml\n(.*?)```", page)[1])
    rules = load_config(str(tree / "our.toml")).profiles["night"].approve
    rows = re.findall(r"(?m)^\| (Bash|Write|Edit) `(.+?)` \| (allowed|asks)", page)
    assert {verdict for *_, verdict in rows} == {"allowed", "asks"}
    for tool, text, verdict in rows:
        action = Action(tool, command=text) if tool == "Bash" else Action(tool, paths=(text,))
        assert ("allowed" if matching_rule(rules, action, tree, []) else "asks") == verdict, text


def test_every_path_must_match(match, tree):
    good = ("src/old.py", f"{tree}/src/new/file.py", "./docs/../src/a")
    assert match("Write", paths=good) is SOURCES
    for bad in "docs/a", "src/../a", "src/generated/a":
        assert match("Write", paths=(*good, bad)) is None, bad


def test_a_link_inside_the_tree_is_judged_by_where_it_leads(match, tree):
    (tree / "src/docs").symlink_to("../docs")
    assert match("Write", paths=("src/docs/a",)) is None
    assert match("Edit", paths=("src/docs/a",)) is ANYWHERE


def test_the_directory_itself_may_be_reached_through_a_link(tree):
    alias = tree.parent / "alias"
    alias.symlink_to(tree)
    action = Action("Write", paths=(f"{alias}/src/a", f"{tree}/src/b"))
    assert matching_rule([SOURCES], action, alias, []) is SOURCES


def test_a_pattern_that_spells_the_directory_does_not_allow_all_of_it(tree):
    rule = ApprovalRule(tool="Write", paths=(f"{tree}/**",))  # as "/app/**" does in /app
    assert matching_rule([rule], Action("Write", paths=("Makefile",)), tree, []) is None


def test_no_write_leaves_the_tree(match, tree):
    (tree / "../outside/shared").touch()
    (tree / "hard").hardlink_to(tree / "../outside/shared")
    os.mkfifo(tree / "pipe")
    links = {"out": "../outside", "dangling": "../nothing", "loop": "loop", "down": "src/deep/er"}
    for name, target in links.items():
        (tree / name).symlink_to(target)
    for path in [
        *("src/../../x", f"{tree}-sibling/x", "~/x", " /x", "out/x", "out/../x", "down/../../x"),
        *("dangling", "dangling/x", "loop", "loop/../out/x", "hard", "pipe"),
        *("", ".", "src", "a\0", "a\nb", "\ud83d", "a" * 300, "a/" * 5000),
    ]:
        assert match("Edit", paths=(path,)) is None, path


def test_no_rule_covers_git_or_any_configuration(match, tree):
    (tree / "innocent").symlink_to(".git/config")
    (tree / ".codex").symlink_to("docs")
    (tree / "bare/objects").mkdir(parents=True)
    (tree / "bare/HEAD").touch()
    for path in [
        *(".git", ".git/hooks/pre-commit", "src/.GIT/config", "innocent", "bare/hooks/x"),
        *(".zcode/config.json", "src/ZCode.json", ".agents/skills/x", ".mcp.json", ".env"),
        *(".codex/config.toml", "docs/config.toml", "state/db", "our.toml"),
    ]:
        assert match("Edit", paths=(path,)) is None, path
    assert match("Edit", paths=(".gitignore", ".env.example", "statement")) is ANYWHERE
