"""One fault must not burn the queue."""

import pytest

from tests.support.simulator import fail, hang, shell, wait_for

QUOTA = fail({"message": "Insufficient quota"})
RATE_LIMIT = fail({"message": "Too many requests", "attribution": {"statusCode": 429}})
BAD_KEY = fail({"message": "Unauthorized", "attribution": {"statusCode": 401}})
NO_SUCH_MODEL = {"provider_id": "sim", "model_id": "missing"}


@pytest.fixture
def daemon(daemon):
    daemon.reconfigure(
        profiles={"sim": daemon.sim_profile(max_workers=1), "other": daemon.sim_profile()}
    )
    return daemon


def is_held(daemon, task_id):
    """Waits until it is held or has ended."""
    return daemon.wait(task_id).get("waiting_on", "").startswith("hold: ")


@pytest.fixture
def exhausted(daemon, gate):
    """A task that ran out of quota, one queued behind it, and one elsewhere that needs it."""
    failed = daemon.submit(wait_for(gate), QUOTA)
    queued, dependent = daemon.submit(), daemon.submit(profile="other", after=[failed])
    gate.touch()
    assert is_held(daemon, queued)
    return failed, queued, dependent


def test_exhausted_quota_holds_what_was_queued_across_a_restart(daemon, exhausted):
    failed, queued, dependent = exhausted
    result = daemon.finish(failed)
    assert (result["status"], result["error_code"]) == ("failed", "zcode_usage_exhausted")
    assert "tell the user" in result["summary"]
    indirect = daemon.submit(profile="other", after=[dependent])
    daemon.restart()
    assert daemon.run(profile="other")["status"] == "completed"
    assert daemon.run()["status"] == "completed"  # whoever submits now has made a new decision
    for task_id in queued, dependent, indirect:
        assert is_held(daemon, task_id)
        assert "quota" in daemon.status(task_id)["waiting_on"]
    assert len(daemon.sim.starts) == 3


@pytest.mark.parametrize("which", [{}, {"profile": "sim"}])
def test_resume_lifts_a_hold_and_retries_nothing(daemon, exhausted, which):
    failed, queued, dependent = exhausted
    daemon.call("daemon_resume", profile="other")
    assert is_held(daemon, queued)
    daemon.call("daemon_resume", **which)
    assert daemon.finish(queued)["status"] == "completed"
    assert daemon.finish(dependent)["error_code"] == "dependency_failed"
    assert daemon.finish(failed)["attempt"] == 1


def test_continuing_the_failed_task_lifts_its_hold(daemon, exhausted):
    daemon.proceed(exhausted[0])
    assert [daemon.finish(each)["status"] for each in exhausted] == ["completed"] * 3
    assert daemon.call("daemon_status")["holds"] == []


def test_a_continuation_that_meets_the_same_fault_holds_the_queue_again(daemon, exhausted):
    failed, queued, dependent = exhausted
    daemon.proceed(failed, QUOTA)
    assert is_held(daemon, queued)
    assert is_held(daemon, dependent)
    assert daemon.finish(failed)["attempt"] == 2


def test_a_held_task_can_be_cancelled(daemon, exhausted):
    assert daemon.cancel(exhausted[1])["status"] == "cancelled"


def queue(daemon, *tasks):
    """Each is a list of steps or a dict of fields. All are queued before the first starts."""
    daemon.call("daemon_pause")
    ids = [daemon.submit(**t) if isinstance(t, dict) else daemon.submit(*t) for t in tasks]
    daemon.call("daemon_resume")
    return ids


@pytest.mark.parametrize(
    ("faulty", "words"), [({"model": NO_SUCH_MODEL}, "start-up"), ([BAD_KEY], "key")]
)
def test_the_third_failure_in_a_row_holds_the_queue(daemon, faulty, words):
    *struck, last = queue(daemon, *[faulty] * 3, [])
    assert is_held(daemon, last)
    assert words in daemon.status(last)["waiting_on"]
    assert [daemon.status(each)["status"] for each in struck] == ["failed"] * 3


def test_three_timeouts_on_an_unanswered_approval_hold_the_queue(daemon):
    *struck, last = queue(daemon, *[[shell("true")]] * 3, [])
    for task_id in struck:
        daemon.request(task_id)
        daemon.jump(3_600)
        assert daemon.details(task_id, "error") == {"error_code": "timeout"}
    assert is_held(daemon, last)
    assert "approval" in daemon.status(last)["waiting_on"]


def test_timeouts_after_an_answer_cause_no_hold(daemon):
    daemon.reconfigure(profile={"max_workers": 1, "approval_timeout": 600})
    *slow, last = queue(daemon, *[[shell("true"), shell("true"), hang()]] * 3, [])
    for task_id in slow:
        daemon.request(task_id)
        daemon.settle()
        daemon.jump(600)
        daemon.event(task_id, "interaction_requested", 2)
        daemon.reply(task_id, "deny")
        daemon.jump(3_600)
    assert daemon.finish(last)["status"] == "completed"


def test_a_success_starts_the_count_again(daemon):
    *_, last = queue(daemon, [BAD_KEY], [BAD_KEY], [], [BAD_KEY], [])
    assert daemon.finish(last)["status"] == "completed"


def test_a_cancellation_does_not(daemon):
    *_, cancelled, _, last = queue(daemon, [BAD_KEY], [BAD_KEY], [hang()], [BAD_KEY], [])
    daemon.event(cancelled, "turn_started")
    daemon.cancel(cancelled)
    assert is_held(daemon, last)


def test_nor_does_a_restart_that_interrupts_a_task(daemon):
    *_, interrupted, _, last = queue(daemon, [BAD_KEY], [BAD_KEY], [hang()], [BAD_KEY], [])
    daemon.event(interrupted, "turn_started")
    daemon.restart()
    assert is_held(daemon, last)


@pytest.mark.parametrize("how", ["resume", "continue"])
def test_lifting_a_hold_starts_the_count_again(daemon, how):
    *_, third, fourth, last = queue(daemon, *[[BAD_KEY]] * 4, [])
    assert is_held(daemon, fourth)
    daemon.call("daemon_resume") if how == "resume" else daemon.proceed(third, BAD_KEY)
    assert daemon.finish(last)["status"] == "completed"


def test_rate_limits_cause_no_hold(daemon):
    *limited, last = queue(daemon, *[[RATE_LIMIT]] * 3, [])
    assert daemon.finish(last)["status"] == "completed"
    assert {daemon.status(each)["error_code"] for each in limited} == {"zcode_nonzero_exit"}
