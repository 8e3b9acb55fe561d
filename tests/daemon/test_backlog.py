"""The backlog picks what a full search would, with work that grows only as the queue does."""

import random
from unittest.mock import Mock

from zsupervisor.daemon import runqueue
from zsupervisor.daemon.backlog import Backlog
from zsupervisor.store.records import Entry


def entry(number, directory="/a", profile="p", after=()):
    return Entry(number, f"t{number}", profile, directory, number, tuple(after))


def test_it_takes_what_a_search_of_the_whole_queue_would():
    dice = random.Random(0)
    directories = ["/a", "/a/x", "/a/x/y", "/a/z", "/ab", "/b", "/b/x"]
    statuses = dict.fromkeys("klm", "queued")
    backlog, queued = Backlog(Mock(status=statuses.get), (), Mock()), []
    for number in dice.sample(range(1_000), 1_000):
        after = dice.sample("klm", dice.randrange(4))
        queued.append(entry(number, dice.choice(directories), dice.choice("pq"), after))
        backlog.add(queued[-1])
        if len(queued) > 30:
            backlog.remove(queued.pop(dice.randrange(30)).task_id)
        statuses[changed := dice.choice("klm")] = dice.choice(["queued", "completed"])
        backlog.reconsider_dependents(changed)

        profiles, busy = dice.sample("pq", dice.randrange(3)), dice.sample(directories, 3)
        startable = [
            each
            for each in queued
            if each.profile in profiles
            and all(statuses[dependency] == "completed" for dependency in each.after)
            and not any(runqueue.overlap(each.directory, other) for other in busy)
        ]
        taken = backlog.take(profiles, busy)
        assert taken == min(startable, default=None)
        if taken:
            queued.remove(taken)


def test_a_task_below_a_busy_directory_is_looked_at_once(monkeypatch):
    monkeypatch.setattr(runqueue, "overlap", overlap := Mock(wraps=runqueue.overlap))
    backlog = Backlog(Mock(), (), Mock())
    for number in range(100):
        backlog.add(entry(number, f"/a/{number}"))
        assert backlog.take(["p"], ["/a"]) is None
    assert overlap.call_count == 100
    assert backlog.take(["p"], []).number == 0


def test_a_completed_dependency_makes_nobody_read_the_others_again():
    statuses = {f"first{number}": "queued" for number in range(30)}
    status = Mock(wraps=statuses.get)
    backlog = Backlog(Mock(status=status), (), Mock())
    for number in range(30):
        backlog.add(entry(number, after=statuses))
    for task_id in statuses:
        assert backlog.take(["p"], []) is None
        statuses[task_id] = "completed"
        backlog.reconsider_dependents(task_id)
    assert backlog.take(["p"], []).number == 0
    assert status.call_count < 3 * 30 * 30
