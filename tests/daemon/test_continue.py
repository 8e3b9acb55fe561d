"""Further attempts at a task."""

import pytest

from tests.support.simulator import end, fail, hang, refuse, report, wrong_model, wrong_resume


def test_a_continuation_resumes_the_session_and_keeps_earlier_evidence(daemon):
    first = daemon.run(
        report(summary="Half done", issues=["Tabs or spaces?"], needs_master_decision=True),
        requirements=["Keep the API"],
    )
    task_id = first["task_id"]
    events = daemon.events(task_id)
    daemon.call(
        "task_continue",
        task_id=task_id,
        feedback="Use tabs. @sim[]",
        additional_requirements=["Add a test"],
    )
    second = daemon.finish(task_id)
    assert (second["status"], second["attempt"]) == ("completed", 2)
    assert second["session_id"] == first["session_id"]
    assert daemon.sim.methods.count("session/create") == 1
    for words in "Use tabs.", "Add a test", '"summary":"Half done"', "Keep the API", "Do it.":
        assert words in daemon.sim.prompts[1]

    assert daemon.call("task_result", task_id=task_id, attempt=1) == first
    for attempt in 0, 3:
        assert daemon.code("task_result", task_id=task_id, attempt=attempt) == "TASK_NOT_FOUND"
    later = daemon.events(task_id)
    assert later[: len(events)] == events
    assert [event["seq"] for event in later] == list(range(1, len(later) + 1))


def test_the_attempts_own_fields_are_cleared(daemon):
    task_id = daemon.submit(end(resultType="error_max_turns"))
    earlier = daemon.wait(task_id)
    cleared = ["started_at", "finished_at", "zcode_session_id", "exit_code", "error_code", "error"]
    assert all(earlier[name] for name in cleared)
    daemon.call("daemon_pause")
    assert daemon.proceed(task_id)["status"] == "queued"
    status = daemon.status(task_id)
    assert [status.get(name) for name in cleared] == [None] * len(cleared)
    assert (status["attempt"], status["created_at"]) == (2, earlier["created_at"])
    assert status["observation"]["result"] == "absent"
    assert status["observation"]["cleanup"] == "not_started"
    assert daemon.code("task_result", task_id=task_id) == "TASK_NOT_FINISHED"


@pytest.mark.parametrize("fault", [wrong_model(), refuse("session/send")])
def test_a_session_that_no_prompt_reached_is_not_resumed(daemon, fault):
    daemon.sim.configure(faults=fault)
    task_id = daemon.run(test_commands=["make check"])["task_id"]
    daemon.sim.configure()
    daemon.proceed(task_id)
    assert daemon.finish(task_id)["status"] == "completed"
    assert "session/resume" not in daemon.sim.methods
    assert "make check" in daemon.sim.prompts[-1]


def test_a_failed_resume_is_no_fresh_session_and_does_not_lose_the_old_one(daemon):
    first = daemon.run(fail("No"))
    task_id = first["task_id"]
    daemon.sim.configure(faults=wrong_resume())
    daemon.proceed(task_id)
    assert daemon.finish(task_id)["error_code"] == "startup_not_verified"
    assert len(daemon.sim.prompts) == 1
    daemon.sim.configure()
    daemon.proceed(task_id)
    assert daemon.finish(task_id)["session_id"] == first["session_id"]


def test_feedback_that_never_reached_the_agent_is_sent_with_the_next_once(daemon):
    def proceed(feedback, *extra):
        daemon.call(
            "task_continue", task_id=task_id, feedback=feedback, additional_requirements=extra
        )
        return daemon.finish(task_id)["status"]

    task_id = daemon.run()["task_id"]
    daemon.sim.configure(faults=wrong_model())
    assert [proceed("Use tabs", "Spare the lock file") for _ in range(2)] == ["failed"] * 2
    daemon.sim.configure()
    assert [proceed("Try again"), proceed("Now the docs")] == ["completed"] * 2
    _, retried, later = daemon.sim.prompts
    for words in "Use tabs", "Spare the lock file", "Try again":
        assert (retried.count(words), later.count(words)) == (1, 0)


def test_an_invalid_report_is_repaired_only_on_request_and_without_the_task(daemon):
    answer = 'So: {"summary": "Did it", "needs_master_decision": "no"}'
    first = daemon.run(end(response=answer), requirements=["Keep"], test_commands=["tox -e all"])
    assert first["error_code"] == "invalid_agent_report"
    assert (first["report_candidate"], first["zcode_output"]) == ({"summary": "Did it"}, answer)
    assert len(daemon.sim.prompts) == 1
    daemon.proceed(first["task_id"])
    assert daemon.finish(first["task_id"])["status"] == "completed"
    repair = daemon.sim.prompts[1]
    assert answer in repair
    assert not any(words in repair for words in ("Do it.", "Keep", "tox -e all"))


def test_only_a_task_that_ended_uncancelled_can_be_continued(daemon):
    running = daemon.begin(hang())
    queued = daemon.submit(after=[running])
    for task_id in queued, running:
        assert daemon.code("task_continue", task_id=task_id, feedback="More") == "TASK_STATE"
        daemon.cancel(task_id)
        assert daemon.code("task_continue", task_id=task_id, feedback="More") == "TASK_STATE"


def test_a_refused_continuation_changes_nothing(daemon):
    task_id = daemon.run()["task_id"]
    for fields in [
        {"feedback": " \n"},
        {"feedback": "x" * 60_000},
        {"additional_requirements": ["x" * 60_000]},
        {"additional_requirements": "one"},
        {"operation_id": ""},
        {"operation_id": "x" * 129},
    ]:
        params = {"task_id": task_id, "feedback": "More", **fields}
        assert daemon.code("task_continue", **params) == "TASK_INVALID"
    assert daemon.status(task_id)["attempt"] == 1
    daemon.proceed(task_id, operation_id="x" * 128)


@pytest.mark.parametrize("field", ["workspace", "worktree_path"])
def test_the_directories_must_still_resolve_as_recorded(daemon, tmp_path, field):
    (directory := tmp_path / "here").mkdir()
    places = {"workspace": tmp_path, "worktree_path": str(tmp_path), field: str(directory)}
    task_id = daemon.run(**places)["task_id"]
    moved = directory.rename(tmp_path / "there")
    assert daemon.code("task_continue", task_id=task_id, feedback="More") == "TASK_INVALID"
    directory.symlink_to(moved)
    assert daemon.code("task_continue", task_id=task_id, feedback="More") == "TASK_INVALID"


def test_an_operation_id_replays_its_receipt_in_any_state(daemon):
    task_id, other = daemon.run()["task_id"], daemon.run()["task_id"]
    same = {"operation_id": "op", "additional_requirements": ["a"]}
    receipt = daemon.proceed(task_id, **same)
    assert daemon.proceed(task_id, **same) == receipt
    daemon.finish(task_id)
    assert daemon.proceed(task_id, **same) == receipt
    daemon.proceed(task_id, hang(), operation_id="next")
    daemon.cancel(task_id)
    assert daemon.proceed(task_id, **same) == receipt
    assert daemon.status(task_id)["attempt"] == 3

    for change in {"feedback": "Other"}, {"additional_requirements": []}:
        params = {"task_id": task_id, "feedback": "@sim[]", **same, **change}
        assert daemon.code("task_continue", **params) == "CONTINUE_OPERATION_CONFLICT"
    daemon.proceed(other, **same)
    assert daemon.status(other)["attempt"] == 2


def test_mcp_cannot_continue_a_task_with_more_rights_than_it_was_given(daemon):
    daemon.reconfigure(profiles={"sim": daemon.sim_profile(), "other": daemon.sim_profile()})
    for fields, offered in [
        ({"mode": "yolo"}, {"mode": "yolo"}),
        ({"profile": "other"}, {"profiles": ["other"]}),
    ]:
        request = {"task_id": daemon.run(**fields)["task_id"], "feedback": "More"}
        assert daemon.code("task_continue", **request, host={}) == "FORBIDDEN"
        assert daemon.code("task_continue", **request, host=offered) is None
