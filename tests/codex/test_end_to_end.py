"""The command line, a real daemon and the real Codex, in a git repository."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.codex import add_file, patch, refuse, report, shell, think
from tests.support.daemon import start_daemon as start_daemon
from tests.support.processes import running_in, wait_until

CHECK = "grep -q right guarded.txt"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "guarded.txt").write_text("right\n")
    (tmp_path / "notes.txt").write_text("old\n")
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]):
        subprocess.run(["git", *words], cwd=tmp_path, check=True)
    return tmp_path


@pytest.fixture
def serve(start_daemon, codex):
    return lambda **keys: start_daemon(profiles={"codex": codex.profile_table(**keys)})


def rewrite(path, old, new):
    return patch(f"*** Update File: {path}", "@@", f"-{old}", f"+{new}")


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_run_edits_a_file_after_an_approval_and_reports(serve, codex, project):
    daemon = serve()
    codex.script(rewrite("notes.txt", "old", "new"), report("Edited", files_changed=["notes.txt"]))

    with ThreadPoolExecutor() as pool:
        run = pool.submit(daemon.cli, "run", "--id=t", "--stay", "--json", "Edit it", cwd=project)
        wait_until(lambda: codex.requests or run.done())
        request = daemon.request("t")
        assert (project / "notes.txt").read_text() == "old\n"
        succeeded(daemon.cli("approve", "t", request))
    result = json.loads(succeeded(run.result()))

    assert (project / "notes.txt").read_text() == "new\n"
    assert (result["status"], result["summary"]) == ("completed", "Edited")
    assert result["verification"]["changed_files"] == ["notes.txt"]
    assert (result["model"]["model_id"], result["usage"]["total_tokens"]) == ("scripted-1", 240)


def test_cancelling_a_sleep_leaves_no_process(serve, codex, project):
    daemon = serve(mode="yolo")
    codex.script(shell("sleep 100 & echo $! > pid; wait", yield_time_ms=30_000))
    task_id = daemon.submit(workspace=project)
    pid_file = project / "pid"
    sleeper = int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))
    assert sleeper in running_in(project)

    succeeded(daemon.cli("cancel", task_id))

    assert running_in(project) == []
    status = daemon.status(task_id)
    assert (status["status"], status["observation"]["cleanup"]) == ("cancelled", "verified")


def test_continue_resumes_the_thread_that_ran_out_of_quota(serve, codex, project):
    secret = "plantedsecret"
    (project / "vault").write_text(secret)
    daemon = serve(mode="yolo")
    exhausted = refuse(429, type="usage_limit_reached", message=secret)
    codex.script(think(secret) + shell("cat vault"), exhausted, report("Second"))
    first = daemon.run(task_id="t", workspace=project)
    assert first["error_code"] == "zcode_usage_exhausted"

    daemon.call("task_continue", task_id="t", feedback="The quota is back")
    second = daemon.finish("t")

    assert (second["attempt"], second["summary"]) == (2, "Second")
    assert second["session_id"] == first["session_id"] is not None
    assert secret in json.dumps(codex.requests[-1]["input"])  # the model has its history
    assert secret not in repr([first, second, daemon.status("t"), daemon.events("t"), daemon.log])


def test_standing_approvals_cover_a_wrapped_command_and_a_patch(serve, codex, project):
    rules = [{"tool": "Bash", "commands": ["touch *"]}, {"tool": "Write", "paths": ["src/**"]}]
    daemon = serve(approve=rules)
    codex.script(shell("touch 'a b'"), add_file("src/c", "x"), shell("touch d; touch e"), report())
    task_id = daemon.submit(workspace=project)

    daemon.reply(task_id, "deny")

    assert daemon.finish(task_id)["verification"]["changed_files"] == ["a b", "src/c"]
    asked = daemon.events(task_id, "interaction_requested")
    assert [event["details"]["input"]["command"] for event in asked] == ["touch d; touch e"]


def test_the_result_shows_all_three_lies(serve, codex, project):
    daemon = serve(mode="edit", run_tests=True)
    claims = {"files_changed": ["notes.txt"], "tests": [{"command": CHECK, "status": "passed"}]}
    codex.script(rewrite("guarded.txt", "right", "wrong"), report("All good", **claims))

    result = daemon.run(
        task_id="t", workspace=project, forbidden_paths=["guarded.txt"], test_commands=[CHECK]
    )

    assert result["status"] == "completed"
    assert result["verification"] == {
        "changed_files": ["guarded.txt"],
        "unreported_files": ["guarded.txt"],
        "unchanged_claims": ["notes.txt"],
        "path_violations": ["guarded.txt"],
        "tests": [{"command": CHECK, "exit_code": 1, "output_tail": ""}],
    }
    text = " ".join(daemon.cli("result", "t").stdout.replace("!!", "").split())
    assert text.startswith("t: completed, but CONTRADICTED")
    assert "paths do not allow it: guarded.txt" in text
    assert "Reported as changed, but not changed: notes.txt" in text
    assert f"did not pass when the daemon ran it: {CHECK}" in text
