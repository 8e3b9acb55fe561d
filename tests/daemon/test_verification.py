"""What the daemon sees for itself: changed files, the patch, and the tests that it runs."""

import os
import shlex
import shutil
import subprocess
import time

import pytest

from tests.support.processes import is_alive, wait_until
from tests.support.simulator import end, fail, hang, mark, report, shell, wait_for, write

FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which stamps files and lags by a tick
# Leaves its pid in a file, and ends only by SIGKILL.
SLEEPER = "trap '' TERM; echo $$ > pid.new; mv pid.new pid; exec sleep 100"


def git(repository, *arguments, **options):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=repository, check=True, **options)


@pytest.fixture
def repository(tmp_path):
    for name in "a", "b", "gone":
        (tmp_path / name).write_text("old\n")
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "Start")
    (tmp_path / "dirty").write_text("mine\n")
    return tmp_path


@pytest.fixture
def daemon(daemon):
    daemon.reconfigure(profile={"mode": "yolo", "run_tests": True, "env": {"A_KEY": "hunter2222"}})
    return daemon


def sleeper(workspace):
    wait_until((workspace / "pid").exists)
    return int((workspace / "pid").read_text())


def test_three_lies_are_shown_and_the_status_stands(daemon, repository):
    check = "echo checking; grep -q old b"
    result = daemon.run(
        write("b", content="new\n"),
        shell("rm gone"),
        report(files_changed=["a", "gone"], tests=[{"command": check, "status": "passed"}]),
        workspace=repository,
        forbidden_paths=["b"],
        test_commands=[check, "touch made-by-a-test"],
    )
    assert result["status"] == "completed"
    assert result["verification"] == {
        "changed_files": ["b", "gone"],
        "unreported_files": ["b"],
        "unchanged_claims": ["a"],
        "path_violations": ["b"],
        "tests": [
            {"command": check, "exit_code": 1, "output_tail": "checking"},
            {"command": "touch made-by-a-test", "exit_code": 0, "output_tail": ""},
        ],
    }
    counts = daemon.call("task_feedback", task_id=result["task_id"])["contradictions"]
    assert list(counts.values()) == [1, 1, 1, 1]
    card = daemon.cli("feedback", result["task_id"]).stdout
    assert card.index("!! CONTRADICTED") < card.index("reported passed")


def test_no_prompt_is_sent_before_the_tree_has_been_seen(
    start_daemon, repository, tmp_path_factory
):
    slow = tmp_path_factory.mktemp("bin") / "git"
    wait = f"until test -f {slow}.go; do sleep 0.01; done"
    slow.write_text(f'#!/bin/sh\n{wait}\nexec {shutil.which("git")} "$@"\n')
    slow.chmod(0o755)
    daemon = start_daemon(env={"PATH": f"{slow.parent}:{os.environ['PATH']}"})
    task_id = daemon.submit(write("a", ask=False), workspace=repository)
    daemon.event(task_id, "desktop_task_index_warning")  # the last step before the prompt
    daemon.call("model_catalog", workspace=str(repository))  # takes longer than a prompt would
    assert daemon.sim.prompts == []
    slow.with_suffix(".go").touch()
    assert daemon.finish(task_id)["verification"]["changed_files"] == ["a"]


def test_each_attempt_has_its_own_patch(daemon, repository):
    task_id = daemon.run(write("a", content="first\n"), workspace=repository)["task_id"]
    daemon.proceed(task_id, write("b", content="second\n"))
    assert daemon.finish(task_id)["verification"]["changed_files"] == ["b"]
    first = daemon.call("task_diff", task_id=task_id, attempt=1)
    git(repository, "apply", "--reverse", input=first["patch"], text=True)
    assert [(repository / name).read_text() for name in "ab"] == ["old\n", "second\n"]
    git(repository, "apply", "--reverse", daemon.call("task_diff", task_id=task_id)["file"])
    assert [(repository / name).read_text() for name in ("b", "dirty")] == ["old\n", "mine\n"]


def test_tasks_in_one_repository_are_not_blamed_for_each_other(daemon, repository, gate):
    ours, early, late = folders = [repository / name for name in ("ours", "early", "late")]
    for folder in folders:
        folder.mkdir()
    (repository / ".gitignore").write_text(f"{gate.name}\n")
    first = daemon.begin(wait_for(ours / "begun"), write("theirs"), workspace=early)
    steps = write("begun"), wait_for(gate), shell("touch ../late/stray")
    task_id = daemon.submit(*steps, workspace=ours)
    for neighbour in first, daemon.submit(write("theirs"), workspace=late):
        assert daemon.finish(neighbour)["verification"]["changed_files"] == ["theirs"]
    ended = time.time()
    wait_until(lambda: time.clock_gettime(FILE_CLOCK) > ended)
    gate.touch()
    assert daemon.finish(task_id)["verification"]["changed_files"] == ["../late/stray", "begun"]
    assert "theirs" not in daemon.call("task_diff", task_id=task_id)["patch"]


def test_our_own_state_is_not_the_agents_work(start_daemon):
    daemon = start_daemon()
    git(daemon.root, "init", "-q")
    (daemon.root / ".gitignore").write_text("/*\n!/state\n!/work\n")
    assert daemon.run(write("a", ask=False))["verification"]["changed_files"] == ["a"]


def test_a_file_may_be_claimed_through_a_link_to_its_folder(daemon, repository):
    (repository / "alias").symlink_to(".")
    seen = daemon.run(write("alias/a"), workspace=repository)["verification"]
    assert seen["changed_files"] == ["a"]
    assert seen["unreported_files"] == seen["unchanged_claims"] == []


def test_a_report_with_too_many_claims_is_said_to_be_unchecked(daemon, repository):
    claims = [str(number) for number in range(2_001)]
    result = daemon.run(write("a"), report(files_changed=claims), workspace=repository)
    seen = result["verification"]
    assert (seen["changed_files"], seen["unchanged_claims"]) == (["a"], None)
    assert "2,000 files" in daemon.event(result["task_id"], "evidence_unavailable")["summary"]


@pytest.mark.parametrize("ending", [fail("No"), hang()])
def test_an_attempt_without_a_report_is_observed_but_not_tested(daemon, repository, ending):
    fields = {"workspace": repository, "allowed_paths": ["a"], "test_commands": ["true"]}
    task_id = daemon.submit(write("b"), mark(), ending, **fields)
    if ending == hang():
        daemon.sim.wait("mark")
        assert daemon.code("task_diff", task_id=task_id) == "TASK_NOT_FINISHED"
        daemon.cancel(task_id)
    assert daemon.finish(task_id)["verification"] == {
        "changed_files": ["b"],
        "path_violations": ["b"],
        **dict.fromkeys(["unreported_files", "unchanged_claims", "tests"]),
    }


def test_nothing_is_checked_outside_git_and_without_run_tests(daemon, tmp_path):
    daemon.reconfigure()
    result = daemon.run(workspace=tmp_path, test_commands=["touch ran"])
    assert set(result["verification"].values()) == {None}
    assert not (tmp_path / "ran").exists()
    assert daemon.code("task_diff", task_id=result["task_id"]) == "TASK_STATE"


def test_tests_are_contained_and_their_tail_is_bounded_and_redacted(daemon, tmp_path):
    commands = [
        f"setsid sh -c {shlex.quote(SLEEPER)} & until test -f pid; do sleep 0.01; done",
        "seq 50000; printf '%050000d\\n' 0; echo $A_KEY Bearer abcdef123456 >&2; exit 3",
        'cat; test -z "$ZSUPERVISOR_SOCKET"',
        "true\0",
    ]
    result = daemon.run(end(response="No report"), workspace=tmp_path, test_commands=commands)
    assert not is_alive(sleeper(tmp_path))
    tests = result["verification"]["tests"]
    assert [test["exit_code"] for test in tests] == [0, 3, 0, None]
    tail = tests[1]["output_tail"]
    assert len(tail) < 2_000
    assert "\n50000\n" in tail
    assert tail.endswith("[REDACTED] Bearer [REDACTED-TOKEN]")


def test_together_the_tests_get_as_long_again_and_keep_the_directory(daemon, tmp_path, gate):
    commands = [f"until test -f {gate}; do sleep 0.01; done", SLEEPER, "touch late"]
    task_id = daemon.submit(shell("true", ask=True), workspace=tmp_path, test_commands=commands)
    following = daemon.submit(workspace=tmp_path)
    daemon.request(task_id)
    daemon.jump(3_000)
    daemon.reply(task_id, "allow")
    daemon.event(task_id, "test_started")
    daemon.jump(3_000)
    gate.touch()
    pid = sleeper(tmp_path)
    daemon.jump(570)
    daemon.settle()
    assert daemon.status(following)["status"] == "queued"
    assert is_alive(pid)
    assert "timeout_warning" not in daemon.types(task_id)
    daemon.jump(30)
    result = daemon.finish(task_id)
    assert (result["status"], is_alive(pid)) == ("completed", False)
    assert [test["exit_code"] for test in result["verification"]["tests"]] == [0, None, None]
    assert not (tmp_path / "late").exists()


def test_cancelling_stops_the_tests_and_keeps_the_result(daemon, tmp_path):
    task_id = daemon.submit(workspace=tmp_path, test_commands=[SLEEPER])
    pid = sleeper(tmp_path)
    assert daemon.cancel(task_id)["status"] == "completed"
    assert not is_alive(pid)
    assert daemon.finish(task_id)["verification"]["tests"][0]["exit_code"] is None
