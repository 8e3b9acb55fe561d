"""Where an attempt's permissions, questions and plans wait for someone to decide."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import trio

from ..config import Profile
from ..contract import interactions as rules
from ..contract.errors import Refusal
from ..contract.events import Event, new_event
from ..contract.interactions import Record, RequestKind
from ..contract.params import Reply
from ..contract.task import Mode
from ..contract.times import now
from ..runtimes.seam import Answer, Request
from ..store.records import Task
from ..store.store import StorageError
from ..store.writes import Write, save_interaction, save_task
from ..wire.pace import give_way
from .allowance import Allowance, TooIntricate, affordable_params
from .core import Core
from .folders import write_private
from .journal import Journal, LogFull
from .standing import matching_rule

_KEY_LIMIT = 480
_BYTES_LIMIT = f"{rules.PARAMS_BYTES:,} bytes"
_FILE_LIMIT = 8 * rules.PARAMS_BYTES

_UNDELIVERABLE = "interaction_request_undeliverable"
_NOT_WAITING = "that request is no longer waiting for an answer"
_ENDED = Answer(False, "The attempt has ended.")


@dataclass
class Case:
    """One request, however often it is announced."""

    kind: RequestKind
    summary: str
    record: Record  # without its params, which can take thirty times their size
    text: bytes  # the whole record, until it is stored
    offers_allow: bool
    file: Path
    answer: Answer | None = None
    settled: trio.Event = field(default_factory=trio.Event)
    deciding: trio.Lock = field(default_factory=trio.Lock)
    waiting: trio.CancelScope = field(default_factory=trio.CancelScope)

    @property
    def names(self) -> dict[str, str]:
        return {"request_id": self.record.request_id, "method": self.record.method}


class _Verdict(msgspec.Struct, gc=False):
    content: object
    answer: Answer


class _Undeliverable(Exception):
    """Its argument is the error code."""


class Desk:
    """Nothing is granted here but by a stored reply or a standing approval."""

    def __init__(
        self, core: Core, task: Task, profile: Profile, mode: Mode, journal: Journal
    ) -> None:
        self.pending: dict[str, Case] = {}
        self.went_unanswered = False  # since the last reply
        self._core = core
        self._task = task
        self._profile = profile
        self._journal = journal
        self._planning = mode == "plan"
        self._cases: dict[str, Case] = {}
        self._verdicts: dict[str, _Verdict] = {}  # all that is kept of a case once it is over
        self._open = True
        self._allowance = Allowance()
        # One at a time, so that a flood takes no thread from other tasks.
        self._thread = trio.CapacityLimiter(1)

    async def ask(self, request: Request) -> Answer:
        fits = len(rules.compact(request.key)) <= _KEY_LIMIT
        key = request.key if fits else rules.sha256(request.key.encode())
        request_id = f"{self._task.attempt.number}:{key}"
        names = {"request_id": request_id, "method": request.method}
        try:
            case = await self._new_case(request_id, request)
        except rules.Oversized as oversized:
            limit = TooIntricate.LIMIT if isinstance(oversized, TooIntricate) else _BYTES_LIMIT
            advice = f"The request is over {limit}; split the input."
            self._journal.emit(
                "interaction_request_oversized",
                advice,
                error_code="interaction_params_over_limit",
                actual_bytes=oversized.size,
                limit_bytes=rules.PARAMS_BYTES,
                **names,
            )
            return Answer(False, advice)

        first = self._cases.get(request_id, case)
        verdict = self._verdicts.get(_short_name(request_id))
        if request.foreign or _content(case) != (verdict.content if verdict else _content(first)):
            problem = "The request names another session, or reuses an id with other content."
            self._journal.emit("interaction_request_conflict", problem, **names)
            return Answer(False, problem)
        if not self._open:
            return _ENDED
        if verdict:
            return verdict.answer
        if first is not case:
            del case  # a repeat may wait for hours, and its params can be large
            return await self._share(first)
        if excess := self._allowance.exceeded_by(len(case.text)):
            code = "interaction_limit_reached"
            self._journal.emit(_UNDELIVERABLE, excess, error_code=code, **names)
            return Answer(False, excess)

        self._cases[request_id] = case
        try:
            with self._allowance.waiting(len(case.text)), case.waiting:
                await self._decide(case, request)
        finally:
            self._settle(case, Answer(False, "The request was withdrawn."))
            del self._cases[request_id]
            self._verdicts[_short_name(request_id)] = _Verdict(
                _content(case), case.answer or _ENDED
            )
        return await self._share(case)

    async def reply(self, reply: Reply) -> None:
        """Returns once the answer is stored. Raises `Refusal`."""
        if (case := self._cases.get(reply.request_id)) is None:
            if _short_name(reply.request_id) in self._verdicts:
                raise Refusal("TASK_STATE", _NOT_WAITING)
            raise Refusal("TASK_NOT_FOUND", "this attempt has no such request; see its status")
        async with case.deciding:
            self._require_pending(case)
            record = self._stored(case)
            rules.check_reply(case.kind, record.params, reply)
            answer = Answer(reply.decision in ("allow", "accept"), reply.reason, reply.answers)
            if answer.granted and (fault := await self._check_file(case)):
                self._give_up(case, fault)
                raise Refusal("TASK_STATE", f"nothing was granted: {fault}")
            self._require_pending(case)
            await self._store_answer(case, record, reply)
            if case.answer:
                problem = "The answer came too late to be delivered"
                self._journal.emit("interaction_reply_failed", problem, **case.names)
                raise Refusal("TASK_STATE", "the request was withdrawn before it got this answer")
            if answer.granted and case.kind == "plan":
                self._planning = False
            self.went_unanswered = False
            self._journal.emit("interaction_replied", "The agent has its answer", **case.names)
            self._settle(case, answer)

    def close(self) -> None:
        """Declines what still waits, and whatever is asked from now on."""
        self._open = False
        for case in self._cases.values():
            self._settle(case, _ENDED)

    async def _new_case(self, request_id: str, request: Request) -> Case:
        params = await affordable_params(request.params)
        record = rules.new_record(request_id, request.method, params, now())
        file = self._core.folders_of(self._task).requests / f"{_short_name(request_id)}.json"
        text, record.params = rules.compact(record), None
        summary = rules.describe(request.kind, params)
        return Case(request.kind, summary, record, text, rules.offers_allow(params), file)

    async def _share(self, case: Case) -> Answer:
        if case.answer is None:
            await case.settled.wait()
        return case.answer or _ENDED

    async def _decide(self, case: Case, request: Request) -> None:
        if case.kind == "permission" and self._planning:
            self._journal.emit("plan_mode_denied", case.summary, **case.names)
            return self._settle(
                case, Answer(False, "Nothing may be done before a plan is approved.")
            )
        if await self._is_approved(case, request):
            return self._settle(case, Answer(True))
        try:
            await self._publish(case)
            with trio.move_on_after(self._profile.approval_timeout or math.inf):
                await self._guard_file(case)
        except _Undeliverable as fault:
            return self._give_up(case, str(fault))
        async with case.deciding:  # a reply that is being stored wins
            if case.answer is None:
                self._journal.emit("approval_timed_out", case.summary, **case.names)
                self._settle(case, Answer(False, "Nobody answered in time."))
        return None

    async def _is_approved(self, case: Case, request: Request) -> bool:
        standing = self._profile.approve
        if not (standing and request.action and case.offers_allow):
            return False
        places = self._core.locations
        protected = [*map(Path, (places.config, places.state, *self._profile.files))]
        about = request.action, Path(self._task.directory), protected
        rule = await trio.to_thread.run_sync(matching_rule, standing, *about, limiter=self._thread)
        if rule is None:
            return False
        used = new_event(
            "standing_approval_used", case.summary, **case.names, rule=msgspec.to_builtins(rule)
        )
        try:
            await self._core.store.commit(self._journal.row(used))
        except (LogFull, StorageError):  # no use goes unrecorded
            return False
        return True

    async def _publish(self, case: Case) -> None:
        task_id, request_id = self._task.task_id, case.record.request_id
        self._allowance.store(len(case.text))
        try:
            await self._export(case, case.text)
            async with case.deciding:
                await give_way(len(case.text))
                row = self._journal.row(self._request_event(case))
                self.pending[request_id] = case
                stored, case.text = save_interaction(task_id, request_id, case.text), b""
                await self._core.store.commit(stored, self._pending_list(), row)
        except (OSError, StorageError):
            raise _Undeliverable("interaction_persist_failed") from None
        except LogFull:
            raise _Undeliverable("interaction_publish_failed") from None

    def _request_event(self, case: Case) -> Event:
        record = rules.decode_record(case.text)
        return rules.request_event(self._task.task_id, record, case.summary, str(case.file))

    async def _export(self, case: Case, text: bytes) -> None:
        await trio.to_thread.run_sync(write_private, case.file, text, limiter=self._thread)

    async def _guard_file(self, case: Case) -> None:
        """Never returns. Raises `_Undeliverable` once the exported file is damaged."""
        while True:
            with self._core.files.watching(case.file) as changed:
                async with case.deciding:
                    if fault := await self._check_file(case):
                        raise _Undeliverable(fault)
                await changed.wait()

    async def _check_file(self, case: Case) -> str | None:
        def check() -> str | None:
            try:
                with case.file.open("rb") as file:
                    return rules.fault_in_copy(case.record, file.read(_FILE_LIMIT))
            except FileNotFoundError:
                return "interaction_record_missing"
            except OSError:
                return "interaction_record_unreadable"

        return await trio.to_thread.run_sync(check, limiter=self._thread)

    async def _store_answer(self, case: Case, record: Record, reply: Reply) -> None:
        given = {"decision": reply.decision, "answers": reply.answers, "reason": reply.reason}
        record.answer = {key: value for key, value in given.items() if value is not None}
        record.state, record.answered_at = "answered", now()
        text = rules.compact(record)
        writes: list[Write] = [save_interaction(reply.task_id, reply.request_id, text)]
        summary = f"{reply.decision}: {case.summary}"
        event = new_event(
            "interaction_reply_submitted", summary, **case.names, decision=reply.decision
        )
        with suppress(LogFull):
            writes.append(self._journal.row(event))
        del self.pending[reply.request_id]
        try:
            await self._core.store.commit(*writes, self._pending_list())
        except StorageError:
            if case.answer is None:
                self.pending[reply.request_id] = case
                self._core.store.post(self._pending_list())
            raise
        with suppress(OSError):  # only a copy: the store has the answer
            await self._export(case, text)

    def _stored(self, case: Case) -> Record:
        read = self._core.store.read
        return rules.decode_record(read.interaction(self._task.task_id, case.record.request_id))

    def _require_pending(self, case: Case) -> None:
        if case.record.request_id not in self.pending:
            raise Refusal("TASK_STATE", _NOT_WAITING)

    def _give_up(self, case: Case, code: str) -> None:
        problem = f"The request could not be put to anyone ({code})."
        self._journal.emit(_UNDELIVERABLE, problem, error_code=code, **case.names)
        self._settle(case, Answer(False, problem))

    def _settle(self, case: Case, answer: Answer) -> None:
        """The first answer stands."""
        if case.answer is None:
            case.answer = answer
            case.settled.set()
            case.waiting.cancel()
        if self.pending.pop(case.record.request_id, None):
            self.went_unanswered = True
            self._core.store.post(self._pending_list())

    def _pending_list(self) -> Write:
        self._task.attempt.pending_requests = tuple(self.pending)
        return save_task(self._task)


def _short_name(request_id: str) -> str:
    """The id itself is the child's text."""
    return rules.sha256(request_id.encode())[:24]


def _content(case: Case) -> object:
    return case.record.method, case.record.params_sha256
