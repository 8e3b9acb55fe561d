"""Who runs when: worker limits, directories and dependencies."""

import pytest

from tests.support.simulator import fail, hang, report, wait_for


def waits_on(daemon, task_id):
    status = daemon.status(task_id)
    assert status["status"] == "queued"
    return status["waiting_on"].partition(":")[0]


def test_tasks_start_oldest_first_up_to_the_limit(daemon):
    daemon.reconfigure(max_workers=2)
    first, _ = daemon.begin(hang()), daemon.begin(hang())
    queued = [daemon.submit() for _ in range(3)]
    assert [waits_on(daemon, each) for each in queued] == ["workers"] * 3
    assert daemon.code("task_result", task_id=queued[0]) == "TASK_NOT_FINISHED"
    assert daemon.code("task_result", task_id=first) == "TASK_NOT_FINISHED"
    ended = [daemon.cancel(first), *map(daemon.wait, queued)]
    times = [each[key] for each in ended for key in ("started_at", "finished_at")]
    assert times == sorted(times)
    assert "waiting_on" not in ended[-1]


def test_a_profile_has_a_limit_of_its_own(daemon):
    daemon.reconfigure(
        profiles={"sim": daemon.sim_profile(max_workers=1), "other": daemon.sim_profile()}
    )
    first, second = daemon.begin(hang()), daemon.submit()
    assert daemon.run(profile="other")["status"] == "completed"
    assert waits_on(daemon, second) == "profile"
    daemon.cancel(first)
    assert daemon.finish(second)["status"] == "completed"


def test_overlapping_directories_wait_while_later_tasks_pass(daemon, tmp_path):
    busy = daemon.workspace("nest/a")
    (tmp_path / "link").symlink_to(busy)
    first = daemon.begin(hang(), workspace=busy)
    blocked = [
        daemon.submit(workspace=busy),
        daemon.submit(workspace=daemon.workspace("nest/a/inside")),
        daemon.submit(workspace=busy.parent),
        daemon.submit(workspace=tmp_path / "link"),
        daemon.submit(worktree_path=str(busy)),
    ]
    assert daemon.run(workspace=daemon.workspace("nest/ab"))["status"] == "completed"
    assert daemon.run(workspace=busy, worktree_path=str(tmp_path))["status"] == "completed"
    for task_id in blocked:
        assert daemon.status(task_id)["waiting_on"] == f"directory: in use by {first}"
    ended = [daemon.cancel(first), *map(daemon.wait, blocked)]
    times = [each[key] for each in ended for key in ("started_at", "finished_at")]
    assert times == sorted(times)


def test_a_directory_that_went_away_in_the_queue_starts_nothing(daemon):
    daemon.call("daemon_pause")
    task_id = daemon.submit(workspace=(workspace := daemon.workspace("fleeting")))
    workspace.rmdir()
    daemon.call("daemon_resume")
    assert daemon.finish(task_id)["error_code"] == "spawn_failed"
    assert daemon.sim.starts == []


def test_a_task_starts_once_all_its_dependencies_have_completed(daemon, gate):
    done, slow = daemon.run()["task_id"], daemon.submit(wait_for(gate))
    task_id = daemon.submit(after=[done, slow, slow])
    assert daemon.status(task_id)["waiting_on"].startswith(f"dependency: {slow}")
    gate.touch()
    result = daemon.finish(task_id)
    assert result["status"] == "completed"
    assert result["started_at"] >= daemon.status(slow)["finished_at"]


def test_a_task_cannot_depend_on_itself(daemon):
    assert daemon.code("task_submit", **daemon.task(task_id="me", after=["me"])) == "TASK_INVALID"


def test_a_dependency_that_needs_a_decision_is_waited_for(daemon):
    asking = daemon.submit(report(needs_master_decision=True))
    task_id = daemon.submit(after=[asking])
    daemon.finish(asking)
    daemon.settle()
    assert waits_on(daemon, task_id) == "dependency"
    daemon.proceed(asking)
    assert daemon.finish(task_id)["status"] == "completed"


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_a_lost_dependency_fails_the_whole_chain_unstarted(daemon, gate, ending):
    root = daemon.begin(wait_for(gate), fail("No"))
    child = daemon.submit(after=[root])
    grandchild = daemon.submit(after=[child])
    gate.touch() if ending == "failed" else daemon.cancel(root)
    assert daemon.finish(root)["status"] == ending
    for task_id in child, grandchild, daemon.submit(after=[root]):
        result = daemon.finish(task_id)
        assert (result["error_code"], result["started_at"]) == ("dependency_failed", None)
    assert len(daemon.sim.starts) == 1


def test_continuing_runs_a_dependent_only_if_its_dependency_has_completed_since(daemon):
    root = daemon.submit(fail("No"))
    task_id = daemon.run(after=[root], requirements=["Keep the API"])["task_id"]
    daemon.proceed(task_id)
    assert daemon.finish(task_id)["error_code"] == "dependency_failed"
    daemon.proceed(root)
    daemon.finish(root)
    daemon.proceed(task_id)
    result = daemon.finish(task_id)
    assert (result["status"], result["attempt"]) == ("completed", 3)
    assert "Keep the API" in daemon.sim.prompts[-1]


def test_a_task_that_has_run_no_longer_depends_on_anything(daemon):
    root = daemon.submit()
    task_id = daemon.run(after=[root])["task_id"]
    daemon.proceed(root, fail("No"))
    daemon.finish(root)
    daemon.proceed(task_id)
    assert daemon.finish(task_id)["status"] == "completed"
