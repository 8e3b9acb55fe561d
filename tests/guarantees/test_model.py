"""A model of the task rules, written from the contract, and a real daemon that must agree."""

import signal
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePath

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.guarantees.gauges import SOAK
from tests.guarantees.ledger import attempt_of
from tests.guarantees.mortal import open_launcher, open_mortal
from tests.support.processes import running_in, wait_until
from tests.support.simulator import fail, mark, report, script, tool, wait_for

WORKERS = 2
QUOTA = "zcode_usage_exhausted"
ENDINGS = {
    "completed": report(),
    "waiting_for_master": report(needs_master_decision=True),
    "zcode_nonzero_exit": fail("No"),
    QUOTA: fail("Insufficient quota"),
}
STATUSES = ("queued", "running", "completed", "waiting_for_master", "cancelled")

places = st.sampled_from(["a", "a/in", "b", "c"])
picks = st.integers(0, 7)
plans = st.tuples(st.booleans(), st.sampled_from([QUOTA, "completed", *ENDINGS]))


@dataclass
class Task:
    id: str
    directory: PurePath
    after: list
    attempt: int = 0
    state: str = "new"  # its status or, once failed, its error code
    asks: bool = False  # its agent wants a permission, or will
    ending: str = ""

    @property
    def status(self):
        return self.state if self.state in STATUSES else "failed"


class Model:
    def __init__(self):
        self.tasks = {}  # oldest first
        self.paused = False
        self.holds = {}  # for each task that ran out of quota, the attempts queued behind it
        self.prompted = []

    def having(self, *statuses):
        return [task for task in self.tasks.values() if task.status in statuses]

    def queue(self, task, plan):
        self.tasks[task.id] = task
        task.attempt, task.state, (task.asks, task.ending) = task.attempt + 1, "queued", plan
        if self.holds.pop(task.id, None) is not None:
            self.holds = {id: set() for id in self.holds}

    def finish(self, task):
        task.state = task.ending
        if task.ending == QUOTA:
            self.holds[task.id] = {(each.id, each.attempt) for each in self.having("queued")}

    def settle(self):
        for task in self.having("queued"):
            lost = [each for each in task.after if each.status in ("failed", "cancelled")]
            if any(each.id not in self.holds for each in lost):
                task.state = "dependency_failed"
            elif self.waiting_on(task) is None:
                task.state, task.after = "running", []
                self.prompted.append((task.id, task.attempt))

    def waiting_on(self, task):
        if task.status != "queued":
            return None
        running, mine = [each.directory for each in self.having("running")], task.directory
        reasons = {
            "hold": any((task.id, task.attempt) in held for held in self.holds.values())
            or any(each.id in self.holds or self.waiting_on(each) == "hold" for each in task.after),
            "dependency": any(each.status != "completed" for each in task.after),
            "paused": self.paused,
            "directory": any(mine.is_relative_to(d) or d.is_relative_to(mine) for d in running),
            "workers": len(running) >= WORKERS,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def view(self):
        return {
            id: (t.state, t.attempt, self.waiting_on(t), t.state == "running" and t.asks)
            for id, t in self.tasks.items()
        }


class Lockstep(RuleBasedStateMachine):
    """An agent waits at its request, if it has one, and then at a gate that `finish` opens."""

    def __init__(self, launcher, counts):
        super().__init__()
        self.resources = ExitStack()
        self.daemon = self.resources.enter_context(open_mortal(launcher, max_workers=WORKERS))
        self.daemon.start()
        self.model = Model()
        self.counts = counts
        self.receipts = []
        self.request_ids = {}  # the last one seen of each task
        self.decisions = []
        counts["runs"] += 1

    def teardown(self):
        self.resources.close()

    def pick(self, index, *preferred):
        """Counts from the newest, with tasks in a preferred status first."""
        tasks = [*self.model.tasks.values(), *self.model.having(*preferred)]
        return tasks[-1 - index % len(tasks)]

    def gate(self, task_id, attempt):
        return self.daemon.root / f"gate-{task_id}-{attempt}"

    def steps(self, task_id, attempt, plan):
        asks, ending = plan
        request = [tool("Fetch", ask=True)] if asks else []
        return mark("begun"), *request, wait_for(self.gate(task_id, attempt)), ENDINGS[ending]

    def accept(self, method, params):
        self.receipts.append((method, params, self.daemon.call(method, **params)))

    def at_gates(self):
        return [task for task in self.model.having("running") if not task.asks]

    @initialize(first=st.tuples(*[plans] * 5))
    def begin(self, first):
        """With a queue, as short runs seldom build one."""
        for place, plan in zip(["a", "a/in", "b", "c", "a"], first, strict=True):
            self.submit(place, [], plan)
            self.model.settle()

    @rule(place=places, after=st.lists(picks, max_size=2), plan=plans)
    def submit(self, place, after, plan):
        needed = [self.pick(index, "queued", "running") for index in after]
        task = Task(f"task{len(self.model.tasks)}", self.daemon.workspace(place), needed)
        fields = {"task_id": task.id, "workspace": task.directory, "after": [t.id for t in needed]}
        self.accept("task_submit", self.daemon.task(*self.steps(task.id, 1, plan), **fields))
        self.model.queue(task, plan)

    @rule(index=picks, plan=plans)
    def proceed(self, index, plan):
        task = self.pick(index, "completed", "failed", "waiting_for_master")
        feedback = script(*self.steps(task.id, task.attempt + 1, plan))
        params = {"task_id": task.id, "feedback": feedback, "operation_id": f"op{task.attempt}"}
        if task.status in ("queued", "running", "cancelled"):
            assert self.daemon.code("task_continue", **params) == "TASK_STATE"
        else:
            self.accept("task_continue", params)
            self.model.queue(task, plan)

    @rule(index=st.integers(0, 30))
    def repeat(self, index):
        method, params, receipt = self.receipts[index % len(self.receipts)]
        assert self.daemon.call(method, **params) == receipt
        field, conflict = {
            "task_submit": ("objective", "TASK_ID_CONFLICT"),
            "task_continue": ("feedback", "CONTINUE_OPERATION_CONFLICT"),
        }[method]
        assert self.daemon.code(method, **{**params, field: "Something else"}) == conflict

    @rule(index=picks)
    def cancel(self, index):
        task = self.pick(index, "queued", "running")
        if task.status in ("queued", "running"):
            assert self.daemon.cancel(task.id)["status"] == "cancelled"
            task.state = "cancelled"
        else:
            assert self.daemon.code("task_cancel", task_id=task.id) == "TASK_STATE"

    @precondition(lambda self: self.request_ids)
    @rule(index=picks, decision=st.sampled_from(["allow", "deny"]))
    def reply(self, index, decision):
        task = self.pick(index, "running")
        request_id = self.request_ids.get(task.id, "0:none")
        ids = {"task_id": task.id, "request_id": request_id}
        code = self.daemon.code("interaction_reply", **ids, decision=decision, reason="Ours")
        if task.status != "running":
            assert code == "TASK_STATE"
        elif task.asks:
            assert code is None
            task.asks = False
            self.decisions.append(decision)
        else:
            answered = request_id.startswith(f"{task.attempt}:")
            assert code == ("TASK_STATE" if answered else "TASK_NOT_FOUND")

    @precondition(at_gates)
    @rule(index=picks)
    def finish(self, index):
        task = (ready := self.at_gates())[index % len(ready)]
        self.gate(task.id, task.attempt).touch()
        self.model.finish(task)

    @precondition(at_gates)
    @rule()
    def finish_the_oldest(self):
        """A second rule, as little else is of interest until tasks end."""
        self.finish(0)

    @rule(how=st.sampled_from([signal.SIGKILL, signal.SIGTERM]))
    def restart(self, how):
        self.daemon.restart(how)
        for task in self.model.having("running"):
            task.state = "worker_lost"

    @rule(pause=st.booleans())
    def pause_or_resume(self, pause):
        self.model.paused = pause and not self.model.paused
        self.daemon.call("daemon_pause" if self.model.paused else "daemon_resume")
        if not self.model.paused:
            self.model.holds = {}

    def observe(self):
        view = {}
        for task in self.daemon.call("task_list", limit=200)["tasks"]:
            reason = task.get("waiting_on", "").partition(":")[0] or None
            state, requests = task.get("error_code", task["status"]), task["pending_requests"]
            view[task["task_id"]] = state, task["attempt"], reason, bool(requests)
            if requests:
                (self.request_ids[task["task_id"]],) = requests
        return view

    @invariant()
    def the_daemon_agrees(self):
        model, sim = self.model, self.daemon.sim
        model.settle()

        def answers():
            """Without the denials with which an ending attempt clears its desk."""
            given = sim.answers("interaction/requestPermission")
            return [each["decision"] for each in given if each.get("reason", "Ours") == "Ours"]

        expected = model.view(), len(model.prompted), self.decisions
        try:
            wait_until(lambda: (self.observe(), len(sim.marks), answers()) == expected)
        finally:  # says what differs
            assert (self.observe(), len(sim.marks), answers()) == expected
        assert sorted(map(attempt_of, sim.prompts)) == sorted(model.prompted)
        assert len(running_in(self.daemon.root / "work")) == len(model.having("running"))
        assert "Traceback" not in self.daemon.log
        self.counts.update({"steps", *(v[2] or v[0] for v in expected[0].values())})


@pytest.mark.timeout(0 if SOAK else 120)
def test_the_daemon_agrees_with_a_model_of_the_rules():
    counts = Counter()
    limits = settings(
        max_examples=150 if SOAK else 6,
        stateful_step_count=50 if SOAK else 20,
        phases=[Phase.generate],  # to shrink, each try would have to wait out a disagreement
        suppress_health_check=list(HealthCheck),
    )
    with open_launcher() as launcher:
        run_state_machine_as_test(lambda: Lockstep(launcher, counts), settings=limits)
    runs, steps = counts.pop("runs"), counts.pop("steps")
    print(f"\n{runs} runs, {steps} steps; steps with a task in each state: {dict(counts)}")
