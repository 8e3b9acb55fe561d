"""A client that writes down all it is told, and then holds the daemon to it.

The other witness is the simulator's journal, which says what really reached the agents.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.daemon import TERMINAL
from tests.support.processes import children_of, running_in, wait_until
from tests.support.simulator import fail, hang, mark, report, script
from zsupervisor.contract.errors import Refusal
from zsupervisor.control.connection import Unreachable

# The last step of a script, by the outcome that it leads to.
LAST_STEPS = {
    "completed": report(),
    "waiting_for_master": report(needs_master_decision=True),
    "zcode_nonzero_exit": fail("No"),
    "cancelled": hang(),
}


@dataclass
class Account:
    """What one task's client meant, and what it was told."""

    after: list
    meant: list = field(default_factory=list)  # the outcome of each attempt, if left alone
    receipts: list = field(default_factory=list)  # (method, params, receipt)
    decisions: dict = field(default_factory=dict)  # by request id, even if never acknowledged
    acknowledged: set = field(default_factory=set)
    cancelled: set = field(default_factory=set)  # the attempts that it asked to stop
    statuses: dict = field(default_factory=dict)  # the terminal status seen of each attempt
    events: list = field(default_factory=list)


def outcome(result):
    return result.get("error_code", result["status"])


def attempt_of(prompt):
    continued = re.search(r"CONTINUATION \(attempt (\d+)\)", prompt)
    return re.search(r"^TASK (\S+)", prompt, re.M)[1], int(continued[1]) if continued else 1


class Ledger:
    """Each call is repeated with the same ids until a daemon answers, as the contract advises.

    `on_lost` is called whenever none does. One thread at a time may work on each task.
    """

    def __init__(self, daemon, on_lost):
        self.daemon = daemon
        self.accounts = {}
        self.calls = 0
        self._on_lost = on_lost

    def submit(self, *steps, meant="completed", after=(), **fields):
        package = self.daemon.task(*steps, mark("end"), LAST_STEPS[meant], after=after, **fields)
        self.accounts[package["task_id"]] = Account(after)
        return self._queue("task_submit", package, meant)

    def proceed(self, task_id, *steps, meant="completed"):
        feedback = script(*steps, mark("end"), LAST_STEPS[meant])
        operation_id = f"after-{len(self.accounts[task_id].meant)}"
        params = {"task_id": task_id, "feedback": feedback, "operation_id": operation_id}
        self._queue("task_continue", params, meant)

    def wait(self, task_id):
        """Its status, once it has ended or asks for something."""
        waited = self._call("task_wait", task_ids=[task_id], wait_ms=100_000)
        assert not waited["timed_out"], waited
        return self._note(waited["tasks"][0])

    def reply(self, task_id, request_id, decision):
        account = self.accounts[task_id]
        account.decisions[request_id] = decision
        ids = {"task_id": task_id, "request_id": request_id}
        if self._call_unless_late("interaction_reply", **ids, decision=decision):
            account.acknowledged.add(request_id)

    def cancel(self, task_id):
        account = self.accounts[task_id]
        account.cancelled.add(len(account.meant))
        if status := self._call_unless_late("task_cancel", task_id=task_id):
            assert status["status"] in TERMINAL
            self._note(status)

    def follow(self, task_id, decide=lambda: "allow"):
        """Answers every request, and returns the status once the task has ended."""
        while requests := (status := self.wait(task_id))["pending_requests"]:
            self.reply(task_id, requests[0], decide())
        return status

    def read_events(self, task_id, until):
        """Reads on until the latest attempt has an event of this type, or has ended."""
        account = self.accounts[task_id]
        while True:
            types = [event["type"] for event in account.events]
            begun = types.count("queued") == len(account.meant)
            if begun and {until, "task_finished"} & set(types[-types[::-1].index("queued") - 1 :]):
                return
            page = self._call("task_events", task_id=task_id, after_seq=len(types), wait_ms=25_000)
            account.events += page["events"]

    def _queue(self, method, params, meant):
        account = self.accounts[params["task_id"]]
        account.meant.append(meant)
        account.receipts.append((method, params, self._call(method, **params)))
        return params["task_id"]

    def _note(self, status):
        if status["status"] in TERMINAL:
            statuses = self.accounts[status["task_id"]].statuses
            assert statuses.setdefault(status["attempt"], status["status"]) == status["status"]
        return status

    def _call(self, method, **params):
        while True:
            with suppress(Unreachable):
                answer = self.daemon.call(method, **params)
                self.calls += 1
                return answer
            self._on_lost()

    def _call_unless_late(self, method, **params):
        try:
            return self._call(method, **params)
        except Refusal as refusal:
            if refusal.code != "TASK_STATE":
                raise
            return None

    def audit(self):
        """Checks every guarantee, once all tasks have ended. Returns what it counted."""
        daemon, agents = self.daemon, Agents(self.daemon.sim)
        assert not running_in(daemon.root / "work"), "a worker's process is left"
        assert not children_of(daemon.pid), "a keeper is left"
        wait_until(lambda: not daemon.strays())
        assert not daemon.sim.violations
        assert "Traceback" not in daemon.log, daemon.log
        assert sum(daemon.call("daemon_status")["counts"].values()) == len(self.accounts)
        assert set(agents.prompts.values()) <= {1}, "a prompt was sent twice"

        counts = Counter(tasks=len(self.accounts), prompts=len(agents.prompts))
        for task_id, account in self.accounts.items():
            status = daemon.status(task_id)
            assert status["attempt"] == len(account.meant), "an attempt was lost or doubled"
            assert (status["worker_pid"], status["pending_requests"]) == (None, [])
            assert status["observation"]["cleanup"] == "verified"
            for method, params, receipt in account.receipts:
                assert daemon.call(method, **params) == receipt, "a receipt was forgotten"
            events = daemon.events(task_id)
            endings = _audit_events(account, events)
            assert endings[-1] == status["status"]
            for number, ending in enumerate(endings, 1):
                result = daemon.call("task_result", task_id=task_id, attempt=number)
                assert result["status"] == ending == account.statuses.get(number, ending)
                self._audit_outcome(account, result, agents)
                counts.update(["attempts", outcome(result)])
            _audit_answers(account, events, agents.grants.get(task_id, set()))
            counts["answers"] += len(account.acknowledged)
            counts["grants"] += len(agents.grants.get(task_id, ()))
            counts["recovered"] += sum(event["type"] == "outcome_recovered" for event in events)
        return counts

    def _audit_outcome(self, account, result, agents):
        """Is it true?"""
        attempt = result["task_id"], result["attempt"]
        assert result["started_at"] or attempt not in agents.prompts
        match outcome(result):
            case "worker_lost":
                began, ended = result["started_at"], result["finished_at"]
                assert any(began <= death <= ended for death in self.daemon.deaths), result
                assert attempt not in agents.closed, "teardown began before the outcome was saved"
            case "cancelled":
                assert result["attempt"] in account.cancelled
            case "dependency_failed":
                seen = {each for id in account.after for each in self._statuses(id)}
                assert seen & {"failed", "cancelled"}
                assert result["started_at"] is None
            case other:
                assert other == account.meant[result["attempt"] - 1], result
                assert attempt in agents.finished, "the agent never got that far"

    def _statuses(self, task_id):
        return [each["details"]["status"] for each in self.daemon.events(task_id, "task_finished")]


def _audit_events(account, events):
    """Returns the status with which each attempt ended."""
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[: len(account.events)] == account.events, "an event that was read has changed"
    bounds = [event for event in events if event["type"] in ("queued", "task_finished")]
    assert [event["type"] for event in bounds] == ["queued", "task_finished"] * len(account.meant)
    assert events[-1] is bounds[-1]
    return [event["details"]["status"] for event in bounds[1::2]]


def _audit_answers(account, events, grants):
    def of_type(type):
        return [event["details"] for event in events if event["type"] == type]

    replies = of_type("interaction_reply_submitted")
    stored = {each["request_id"]: each["decision"] for each in replies}
    assert len(stored) == len(replies), "a request was answered twice"
    assert stored.items() <= account.decisions.items(), "an answer was made up"
    assert account.acknowledged <= stored.keys(), "an acknowledged answer was lost"
    allowed = {request_id for request_id, decision in stored.items() if decision == "allow"}
    allowed |= {each["request_id"] for each in of_type("standing_approval_used")}
    assert grants <= allowed, "a grant has no stored answer"


class Agents:
    """The simulator's journal, by (task id, attempt)."""

    def __init__(self, sim):
        self.prompts = Counter()
        self.closed, self.finished, self.grants = set(), set(), {}
        attempts = {}  # by pid; the latest, should one be used again
        sim.journal.touch()
        for record in map(json.loads, sim.journal.read_bytes().splitlines()):
            attempt = attempts.get(record["pid"])
            match record:
                case {"kind": "start"}:
                    attempts.pop(record["pid"], None)
                case {"message": {"method": "session/send", "params": {"content": prompt}}}:
                    attempts[record["pid"]] = attempt_of(prompt)
                    self.prompts[attempt_of(prompt)] += 1
                case {"message": {"method": "session/close"}}:
                    self.closed.add(attempt)
                case {"kind": "mark", "value": "end"}:
                    self.finished.add(attempt)
                case {"kind": "answer", "result": {"decision": "allow"}, "request_id": key}:
                    self.grants.setdefault(attempt[0], set()).add(f"{attempt[1]}:{key}")
