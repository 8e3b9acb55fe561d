"""One daemon in one busy state, seen through each of the operator's queries."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import simulator as sim
from tests.support.daemon import open_daemon


@pytest.fixture(scope="module")
def busy():
    with open_daemon(start=False) as daemon:
        profiles = {"sim": daemon.sim_profile(), 'o"dd\\': daemon.sim_profile(mode="yolo")}
        daemon.configure(max_workers=2, profiles=profiles)
        daemon.start()
        daemon.run(task_id="done")
        daemon.run(sim.fail("no"), task_id="broken")
        daemon.request(daemon.submit(sim.shell("make"), task_id="asks", workspace=daemon.home))
        daemon.submit(sim.mark(), sim.hang(), task_id="hangs", profile='o"dd\\')
        daemon.sim.wait("mark")
        daemon.submit(task_id="same-place", workspace=daemon.home)
        daemon.submit(task_id="later", after=["hangs"])
        daemon.submit(task_id="no-room")
        yield daemon


def test_status_shows_workers_requests_and_why_each_task_waits(busy):
    status = busy.call("daemon_status", memory=True)
    assert (status["pid"], status["state"]) == (busy.process.pid, "running")
    counts = {name: count for name, count in status["counts"].items() if count}
    assert counts == {"completed": 1, "failed": 1, "running": 2, "queued": 3}
    assert [(w["task_id"], w["model"]) for w in status["workers"]] == [
        ("asks", "sim/m1"),
        ("hangs", "sim/m1"),
    ]
    assert all(worker["memory_bytes"] > 1 << 20 for worker in status["workers"])
    [request] = status["requests"]
    assert (request["task_id"], request["request_id"]) == ("asks", busy.request("asks"))
    assert {each["task_id"]: each["waiting_on"] for each in status["queue"]} == {
        "same-place": "directory: in use by asks",
        "later": "dependency: hangs has not completed",
        "no-room": "workers: all 2 are busy",
    }
    assert len(busy.call("daemon_status", queue_limit=1)["queue"]) == 1


def pages(daemon, **query):
    found, page = [], {"next_cursor": None}
    while not found or page.get("next_cursor"):
        page = daemon.call("task_list", cursor=page["next_cursor"], **query)
        found.append(" ".join(task["task_id"] for task in page["tasks"]))
    return found


def test_list_filters_and_pages(busy):
    assert pages(busy, limit=3) == ["no-room later same-place", "hangs asks broken", "done"]
    assert pages(busy, limit=2, status="queued") == ["no-room later", "same-place"]
    assert pages(busy, limit=2, status="running") == ["hangs asks"]
    assert pages(busy, status="running", profile="sim") == ["asks"]
    assert pages(busy, status="cancelled") == pages(busy, since="2999-01-01T00:00:00Z") == [""]
    since = busy.status("broken")["created_at"]
    assert pages(busy, since=since, limit=4) == ["no-room later same-place hangs", "asks broken"]
    for bad in {"limit": 0}, {"cursor": "1 OR 1"}, {"status": "done"}, {"since": "yesterday"}:
        assert busy.refusal("task_list", **bad).startswith(f"TASK_INVALID: {next(iter(bad))}")


def test_metrics_parse_and_agree_with_the_state(busy):
    families = list(text_string_to_metric_families(busy.call("metrics")["text"]))
    assert all(family.name.startswith("zsupervisor_") for family in families)
    values = {
        (sample.name.removeprefix("zsupervisor_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    expected = {
        ("tasks", "queued"): 3,
        ("tasks", "failed"): 1,
        ("tasks", "cancelled"): 0,
        ("workers",): 2,
        ("workers_max",): 2,
        ("profile_workers", "sim"): 1,
        ("profile_workers", 'o"dd\\'): 1,
        ("pending_requests",): 1,
        ("paused",): 0,
        ("holds",): 0,
        ("cleanup_unverified",): 0,
        ("storage_failing",): 0,
    }
    assert {key: values[key] for key in expected} == expected
    for name in "queue_head_age_seconds", "workers_memory_bytes", "process_start_time_seconds":
        assert values[name,] > 0


def test_doctor_starts_nothing_and_notices_a_changed_config(busy):
    def checks():
        return {c["name"]: (c["status"], c["summary"]) for c in busy.call("doctor")["checks"]}

    starts, found, config = len(busy.sim.starts), checks(), busy.config.read_text()
    assert found["tasks"] == ("ok", "2 running, 3 queued")
    assert found["config"][0] == found["state"][0] == found["sim.mode"][0] == "ok"
    assert found['o"dd\\.mode'][0] == "warning"
    try:
        busy.config.write_text("keep_days = 9\n" + config)
        assert checks()["config"] == ("warning", f"{busy.config} has changed; `zsupervisor reload`")
        busy.config.write_text("keep_dais = 9\n" + config)
        assert checks()["config"][0] == "error"
    finally:
        busy.config.write_text(config)
    assert len(busy.sim.starts) == starts


def test_the_log_names_tasks_and_not_their_text(busy):
    assert "info    task done attempt 1 completed\n" in busy.log
    assert "warning task broken attempt 1 failed: zcode_nonzero_exit\n" in busy.log
    assert "Do it" not in busy.log
