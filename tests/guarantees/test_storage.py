"""A full disk, a damaged database, a bad write, and the state that an older version left."""

import json
import random
import signal
import sqlite3
import tarfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
import trio

from tests.guarantees import gauges
from tests.guarantees.disk import open_cramped_daemon
from tests.guarantees.gauges import SOAK
from tests.guarantees.states.make import configure
from tests.support.daemon import TERMINAL
from tests.support.processes import is_alive, running_in, wait_until
from tests.support.simulator import hang, mark, report, shell, stubborn, text, wait_for, write
from zsupervisor.contract.errors import Refusal
from zsupervisor.contract.events import new_event
from zsupervisor.paths import SetupError
from zsupervisor.store.schema import MIGRATIONS
from zsupervisor.store.store import StorageError, open_store
from zsupervisor.store.writes import Statement, add_event, save_setting

pytestmark = gauges.UNHURRIED

PAGE = 4096
STATES = Path(__file__).with_name("states")


@pytest.fixture
def cramped():
    with open_cramped_daemon() as daemon:
        yield daemon


def test_a_full_disk_refuses_changes_ends_workers_and_is_recovered_from(cramped, tmp_path):
    daemon, gate = cramped, tmp_path / "gate"
    done = daemon.run()["task_id"]
    workspace = daemon.workspace("shared")
    finishing = daemon.begin(
        stubborn(), wait_for(gate), report(summary="Kept"), workspace=workspace
    )
    queued = daemon.submit(workspace=workspace)
    doomed = daemon.begin(stubborn(), hang())
    asking = daemon.submit(shell("touch granted"))
    reply = {"task_id": asking, "request_id": daemon.request(asking), "decision": "allow"}
    daemon.sim.wait("spawn", 2)
    workers = [daemon.status(each)["worker_pid"] for each in (finishing, doomed)]
    daemon.fill()

    package = daemon.task()
    assert daemon.refusal("task_submit", **package) == (
        "STORAGE_FAILED: nothing was stored (database or disk is full);"
        " check the free space and permissions of the state directory, then retry"
    )
    assert daemon.code("task_status", task_id=package["task_id"]) == "TASK_NOT_FOUND"
    assert daemon.code("task_continue", task_id=done, feedback="More") == "STORAGE_FAILED"
    assert daemon.code("task_cancel", task_id=queued) == "STORAGE_FAILED"
    assert daemon.code("interaction_reply", **reply) == "STORAGE_FAILED"
    assert daemon.code("daemon_pause") == "STORAGE_FAILED"
    assert daemon.call("daemon_status")["storage_error"] == "database or disk is full"
    assert daemon.finish(done)["status"] == "completed"

    gate.touch()
    with daemon.connect() as canceller:
        canceller.send("task_cancel", {"task_id": doomed})
        wait_until(lambda: not any(map(is_alive, [*workers, *daemon.sim.children])))
        wait_until(lambda: f"task {doomed} attempt 1 cancelled" in daemon.log)
        wait_until(lambda: f"task {finishing} attempt 1 completed" in daemon.log)
        daemon.jump(30)
        with pytest.raises(Refusal, match=r"CANCEL_FAILED.*disk is full"):
            canceller.receive()
    assert daemon.sim.answers("interaction/requestPermission") == []
    assert daemon.status(queued)["status"] == "queued"

    daemon.make_room()
    daemon.call("task_submit", **package)
    daemon.call("interaction_reply", **reply)
    assert daemon.finish(finishing)["summary"] == "Kept"
    assert daemon.finish(doomed)["status"] == "cancelled"
    for task_id in finishing, queued, asking, package["task_id"]:
        assert daemon.finish(task_id)["status"] == "completed"
    assert daemon.status(doomed)["observation"]["cleanup"] == "verified"
    assert daemon.call("daemon_status")["storage_error"] is None
    assert len(daemon.sim.prompts) == 6


def test_a_record_that_changed_while_the_disk_was_full_catches_up(cramped):
    cramped.reconfigure(profile={"approval_timeout": 10})
    task_id = cramped.submit(shell("true"), mark("denied"), hang(), timeout_ms=14_400_000)
    cramped.request(task_id)
    cramped.fill()
    wait_until(lambda: cramped.jump(2) or cramped.sim.marks)
    assert cramped.code("daemon_pause") == "STORAGE_FAILED"
    cramped.make_room()
    wait_until(lambda: cramped.status(task_id)["pending_requests"] == [])


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
def test_a_daemon_that_ends_on_a_full_disk_leaves_no_process_and_loses_no_task(cramped, how):
    workspace = cramped.workspace("shared")
    running = cramped.begin(stubborn(), hang(), workspace=workspace)
    queued = cramped.submit(workspace=workspace)
    cramped.sim.wait("spawn")
    cramped.fill()
    cramped.process.send_signal(how)
    wait_until(lambda: not running_in(workspace))
    if how == signal.SIGTERM:
        wait_until(lambda: "failed: worker_lost" in cramped.log)
        cramped.jump(30)
    assert cramped.process.wait(30) == (0 if how == signal.SIGTERM else -how)
    cramped.stop()
    if how == signal.SIGKILL:  # a stop may have freed the room that SQLite's log took
        refused = cramped.cli("serve")
        assert refused.returncode == 64
        assert "state.sqlite: database or disk is full. " in refused.stderr
    cramped.make_room()
    cramped.restart()
    assert cramped.finish(running)["error_code"] == "worker_lost"
    assert cramped.status(running)["observation"]["cleanup"] == "verified"
    assert cramped.finish(queued)["status"] == "completed"


def test_a_worker_whose_proof_has_no_room_is_not_started(cramped):
    # Once SQLite's log has been this long, it is reused, and the database needs no more room.
    cramped.call("set_default_model", provider_id="sim", model_id="m" * 1_100 * PAGE)
    cramped.call("clear_default_model")
    cramped.fill()
    result = cramped.run()
    assert result["error_code"] == "spawn_failed"
    assert "No space left on device" in result["summary"]
    assert cramped.sim.starts == []
    cramped.make_room()
    cramped.proceed(result["task_id"])
    assert cramped.finish(result["task_id"])["status"] == "completed"


def test_wherever_the_disk_runs_out_the_task_ends_in_a_true_state(cramped):
    """Each task has a little more room than the last, so it is cut off at a later step."""
    daemon, endings = cramped, Counter()
    for leave in range(0, 100 * PAGE, PAGE if SOAK else 37 * PAGE):
        if endings.total() % 8 == 7:
            daemon.restart()  # before SQLite's log is long enough to be reused
        package = daemon.task(text("Working"), write("made", ask=False))
        task_id, workspace = package["task_id"], Path(package["workspace"])
        prompts = len(daemon.sim.prompts)
        daemon.fill(leave)
        code = daemon.code("task_submit", **package)

        def has_ended_or_is_cut_off(task_id=task_id, workspace=workspace):
            is_cut_off = daemon.call("daemon_status")["storage_error"] and not running_in(workspace)
            return is_cut_off or daemon.status(task_id)["status"] in TERMINAL

        wait_until(has_ended_or_is_cut_off)
        daemon.make_room()
        if code:
            assert (code, daemon.code("task_status", task_id=task_id)) == (
                "STORAGE_FAILED",
                "TASK_NOT_FOUND",
            )
        else:
            result = daemon.finish(task_id)
            code = result.get("error_code") or result["status"]
            assert code in ("completed", "spawn_failed"), result
            assert daemon.status(task_id)["observation"]["cleanup"] == "verified"
        ran = code == "completed"
        assert (len(daemon.sim.prompts) - prompts, (workspace / "made").exists()) == (ran, ran)
        assert running_in(workspace) == []
        endings[code] += 1
    assert endings.keys() >= {"STORAGE_FAILED", "completed"}
    print(f"{endings.total()} sizes of free space: {dict(endings)}")


BAD_WRITES = {
    "a broken constraint": Statement("INSERT INTO settings VALUES ('bad', NULL)", ()),
    "a huge number": Statement("INSERT INTO settings VALUES ('bad', ?)", (2**64,)),
    "half an emoji": Statement("INSERT INTO settings VALUES ('bad', ?)", ("\ud83d",)),
}


@pytest.mark.parametrize("kind", BAD_WRITES)
async def test_a_bad_write_fails_alone_and_whole(tmp_path, kind):
    async with open_store(tmp_path / "state.sqlite") as store:

        async def fail():
            with pytest.raises(StorageError):
                await store.commit(save_setting("half", 1), BAD_WRITES[kind])

        async with trio.open_nursery() as batch:
            store.post(add_event("t", new_event("queued", "Before")))
            store.post(BAD_WRITES[kind])
            store.post(add_event("t", new_event("queued", "After")))
            batch.start_soon(store.commit, save_setting("one", 1))
            batch.start_soon(fail)
            batch.start_soon(store.commit, save_setting("other", 1))
        assert [store.read.setting(key, int) for key in ("one", "half", "other")] == [1, None, 1]
        events = store.read.events("t", 0, 9)
        assert [(event.seq, event.summary) for event in events] == [(1, "Before"), (2, "After")]


def unpack(version, directory):
    with tarfile.open(STATES / f"v{version}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return Path(directory, "state/state.sqlite")


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def truncate(path, size):
    path.write_bytes(path.read_bytes()[:size])


def replace_by_another_programs(path):
    path.unlink()
    run_sql(path, "CREATE TABLE notes (text); PRAGMA user_version = 1")


def contents(path):
    """Of the database and its log. SQLite's `-shm` file holds no data."""
    files = (path, path.with_name(f"{path.name}-wal"))
    return [file.read_bytes() if file.exists() else b"" for file in files]


DAMAGE = {
    "header": (lambda path: overwrite(path, 0, b"?" * 100), "file is not a database"),
    "emptied": (lambda path: truncate(path, 0), "cut short"),
    "one byte left": (lambda path: truncate(path, 1), "cut short"),
    "pages missing": (lambda path: truncate(path, 5 * PAGE), "malformed"),
    "last bytes missing": (lambda path: truncate(path, -10), "cut short"),
    "a page of history": (lambda path: overwrite(path, 11 * PAGE, bytes(PAGE)), "damaged"),
    "a table gone": (lambda path: run_sql(path, "DROP TABLE events"), "not zsupervisor's"),
    "another program's": (replace_by_another_programs, "not zsupervisor's"),
    "newer": (lambda path: run_sql(path, "PRAGMA user_version = 99"), "format version 99"),
}


@pytest.fixture
async def database(tmp_path):
    """One with a history, as a daemon leaves it when it stops."""
    path = unpack(len(MIGRATIONS), tmp_path)
    async with open_store(path):
        pass
    clock = tmp_path / "clock"  # file times move only with the kernel's tick
    wait_until(lambda: clock.touch() or clock.stat().st_ctime_ns > path.stat().st_ctime_ns)
    return path


async def refusal(path):
    """Why it cannot be opened, having checked that the attempt changed nothing."""
    before = contents(path)
    with pytest.raises(SetupError) as refused:
        async with open_store(path):
            pass
    assert contents(path) == before
    assert str(path) in str(refused.value)
    return str(refused.value)


@pytest.mark.parametrize("kind", DAMAGE)
async def test_an_unfit_database_is_refused_untouched(database, kind):
    damage, words = DAMAGE[kind]
    damage(database)
    assert words in await refusal(database)


@pytest.mark.parametrize("kind", ["emptied", "one byte left", "gone"])
async def test_a_log_without_its_database_is_not_thrown_away(tmp_path, kind):
    path = unpack(len(MIGRATIONS), tmp_path)
    path.unlink() if kind == "gone" else DAMAGE[kind][0](path)
    assert contents(path)[1]
    await refusal(path)


async def test_damage_to_any_page_of_a_table_or_index_is_found_at_the_start(database):
    whole, chance, damaged = database.read_bytes(), random.Random(1), 0
    for offset in range(0, len(whole), PAGE):
        if offset == 0 or whole[offset] in (2, 5, 10, 13):  # the kinds of b-tree page
            for rubbish in bytes(PAGE), *(chance.randbytes(PAGE) for _ in range(20 * SOAK)):
                database.write_bytes(whole)
                overwrite(database, offset, rubbish)
                await refusal(database)
                damaged += 1
    assert damaged > 30
    print(f"{damaged} damaged pages were refused")


@pytest.fixture
def heir(start_daemon):
    """A daemon, not yet started, with the profiles that the stored states name."""
    daemon = start_daemon(start=False)
    configure(daemon)
    return daemon


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("PRAGMA user_version = 99", "upgrade zsupervisor"),
        ("UPDATE tasks SET record = '{' WHERE task_id = 'running'", "a stored Task is damaged"),
    ],
    ids=["newer", "record"],
)
def test_serve_says_in_one_line_why_it_cannot_use_the_database(heir, script, words):
    path = unpack(len(MIGRATIONS), heir.root)
    run_sql(path, script)
    before = contents(path)
    ran = heir.cli("serve")
    assert (ran.returncode, len(ran.stderr.splitlines())) == (64, 1)
    assert words in ran.stderr
    assert contents(path) == before


def test_damage_that_is_met_later_fails_the_call_and_then_the_next_start(heir):
    path = unpack(len(MIGRATIONS), heir.root)
    run_sql(path, "PRAGMA wal_checkpoint")
    heir.start()
    page = path.read_bytes().index(b'{"task_id":"approved","status":"completed"') // PAGE
    overwrite(path, page * PAGE, bytes(PAGE))
    heir.call("clear_default_model")  # a commit makes the reader look at the file again
    assert heir.code("task_result", task_id="approved") == "STORAGE_FAILED"
    assert heir.status("approved")["status"] == "completed"
    assert heir.stop() == 0
    assert "it is damaged" in heir.cli("serve").stderr


def holds_all_of(new, old):
    """A later version may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_the_state_of_every_format_opens_whole_and_its_queue_runs(heir, version):
    unpack(version, heir.root)
    heir.start()
    for method, params, answer in json.loads((heir.root / "answers.json").read_text()):
        assert holds_all_of(now := heir.call(method, **params), answer), (method, now, answer)
    assert "+one" in heir.call("task_diff", task_id="approved")["patch"]
    assert heir.details("approved", "interaction_reply_submitted")["decision"] == "allow"
    assert heir.finish("running")["error_code"] == "worker_lost"
    status = heir.call("daemon_status")
    assert {task["task_id"]: task["waiting_on"].split(":")[0] for task in status["queue"]} == {
        "dependent": "dependency",
        "held": "hold",
        "queued": "paused",
    }
    assert +Counter(status["counts"]) == Counter(
        queued=3, completed=2, failed=2, cancelled=1, waiting_for_master=1
    )

    heir.call("daemon_resume")
    result = heir.finish("queued")
    assert (result["summary"], result["model"]["model_id"]) == ("Ran at last", "m2")
    assert heir.finish("held")["status"] == "completed"
    assert len(heir.sim.prompts) == 2
