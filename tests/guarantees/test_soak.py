"""However many tasks have passed through it, the daemon uses what it used at first."""

import os
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.guarantees import gauges
from tests.guarantees.gauges import MIB, SOAK
from tests.support.daemon import Daemon
from tests.support.processes import children_of, running_in, wait_until
from tests.support.simulator import crash, fail, hang, report, shell, stubborn, text, write

pytestmark = gauges.UNHURRIED

ROUNDS, TASKS = (10, 500) if SOAK else (3, 25)
WARM_UP = 2  # rounds, in which SQLite's caches fill
CLIENTS = 8
MINIMAL_CHILD = Path(__file__).parents[1] / "bench/child.sh"


class Reading(NamedTuple):
    memory: int
    descriptors: int
    threads: int
    written: int


def plain(daemon, **fields):
    return daemon.run(profile="minimal", **fields)


def cancelled(daemon, **fields):
    task_id = daemon.begin(profile="minimal", objective="HANG", **fields)
    daemon.cancel(task_id)
    return daemon.finish(task_id)


def continued(daemon, **fields):
    task_id = plain(daemon, **fields)["task_id"]
    daemon.proceed(task_id)
    return daemon.finish(task_id)


def approved(daemon, **fields):
    task_id = daemon.submit(text("word ", count=200), write("a"), shell("true"), **fields)
    daemon.reply(task_id, "allow")
    daemon.reply(task_id, "deny")
    return daemon.finish(task_id)


def cancelled_at_a_request(daemon, **fields):
    task_id = daemon.submit(stubborn(), shell("true"), hang(), **fields)
    daemon.request(task_id)
    daemon.cancel(task_id)
    return daemon.finish(task_id)


def failed(daemon, **fields):
    return daemon.run(fail({"message": "Too many requests"}), **fields)


def crashed(daemon, **fields):
    return daemon.run(text("so far"), crash(), **fields)


def undecided(daemon, **fields):
    return daemon.run(report(needs_master_decision=True, issues=["Which?"]), **fields)


MIX = [
    (approved, "completed"),
    (cancelled_at_a_request, "cancelled"),
    (failed, "failed"),
    (crashed, "failed"),
    (undecided, "waiting_for_master"),
    (continued, "completed"),
    *[(cancelled, "cancelled")] * 2,
    *[(plain, "completed")] * 17,
]


@pytest.fixture
def daemon():
    # Not under /tmp, which is often in memory, where writes are not counted.
    with tempfile.TemporaryDirectory(prefix="zs-", dir="/var/tmp") as root:
        daemon = Daemon(root, sim={"journal": None, "store": False})
        minimal = daemon.sim_profile(command=["sh", str(MINIMAL_CHILD), os.devnull])
        daemon.configure(
            profiles={"sim": daemon.sim_profile(), "minimal": minimal},
            default_profile="sim",
            max_workers=CLIENTS // 2,  # so that there is always a queue
        )
        try:
            yield daemon.start()
        finally:
            code = daemon.stop()
        assert code == 0
        assert "Traceback" not in daemon.log


def test_use_stays_flat_and_writes_grow_linearly(daemon):
    def play(number):
        story, status = MIX[number % len(MIX)]
        result = story(daemon, task_id=f"task{number}", workspace=daemon.workspace(str(number)))
        assert result["status"] == status, result
        return status

    endings, readings = Counter(), []
    with daemon.connect() as connection:
        connection.call("clear_default_model")  # SQLite opens its last file for the first write
        at_start = gauges.descriptors(daemon) - 1
    with ThreadPoolExecutor(CLIENTS) as clients:
        for first in range(0, ROUNDS * TASKS, TASKS):
            endings.update(clients.map(play, range(first, first + TASKS)))
            wait_until(lambda: not children_of(daemon.process.pid))
            assert running_in(daemon.root) == []
            wait_until(lambda: gauges.descriptors(daemon) <= at_start)
            readings.append(now := Reading(*(getattr(gauges, n)(daemon) for n in Reading._fields)))
            print(
                f"{endings.total():>5} tasks: {now.memory / MIB:.1f} MiB, {now.descriptors}"
                f" descriptors, {now.threads} threads, {now.written / MIB:.0f} MiB written"
            )
    print(dict(endings), f"{daemon.state.joinpath('state.sqlite').stat().st_size / MIB:.1f} MiB")
    assert +Counter(daemon.call("daemon_status")["counts"]) == endings

    warm, last = readings[WARM_UP - 1], readings[-1]
    assert last.memory - warm.memory < 3 * MIB
    assert max(each.threads for each in readings) <= 4 * CLIENTS
    per_round = (last.written - readings[-2].written, warm.written - readings[WARM_UP - 2].written)
    assert 0 < per_round[0] < 1.5 * per_round[1]
