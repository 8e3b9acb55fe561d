"""What the daemon sees for itself of an attempt's work: the files it changed, and its tests."""

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

import trio

from ..config import Profile
from ..contract.result import CheckedTest, TaskResult
from ..contract.task import TaskPackage
from ..evidence import Baseline, EvidenceError, Neighbour, judge, take_baseline
from ..nurseries import open_background
from ..process.contained import SpawnError
from ..store.records import Task
from ..wire.lines import Tail, drain_lines
from .core import Core
from .endings import NEVER_STARTED
from .journal import Journal

_CLAIMS, _CLAIM_CHARS = 2_000, 200_000  # checking more would hold up the loop
_TAIL_LINES = 30
_LAST_OUTPUT_S = 1
_ARRIVALS_TOPIC = "/arrivals"


class Witness:
    """Fills in a result's `verification`. What it cannot check stays null, with an event."""

    def __init__(self, core: Core, task: Task, profile: Profile, journal: Journal) -> None:
        self.has_looked = trio.Event()
        self.cleanup = NEVER_STARTED  # of the test commands
        self._containment = core.containment
        self._store = core.store
        self._state = Path(core.locations.state)
        self._package: TaskPackage = core.store.read.package(task.task_id)
        self._folders = core.folders_of(task)
        self._directory = Path(task.directory)
        self._test_seconds = task.timeout_ms / 1000
        self._profile = profile
        self._journal = journal
        self._baseline: Baseline | None = None
        self._others_since: dict[str, str] = {}  # by the id of each task that has run meanwhile

    async def look_before(self) -> None:
        """Sets `has_looked`. In a subfolder, it then notes who else runs until it is cancelled."""
        self._store.tell([_ARRIVALS_TOPIC])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._note_others)
            scratch, forbidden = self._folders.scratch, self._package.forbidden_paths
            try:
                self._baseline = await take_baseline(
                    self._directory, scratch, forbidden, self._state
                )
            except EvidenceError as error:
                self._report_failure(error)
            self.has_looked.set()
            if not (self._baseline and self._baseline.reaches_outside):
                nursery.cancel_scope.cancel()

    async def look_after(self, result: TaskResult) -> None:
        if self._baseline is None:
            return
        claimed = None
        claims = result.files_changed
        if len(claims) > _CLAIMS or sum(map(len, claims)) > _CLAIM_CHARS:
            excess = f"it names over {_CLAIMS:,} files or {_CLAIM_CHARS:,} characters of paths"
            self._journal.emit("evidence_unavailable", f"The report was not checked: {excess}")
        elif result.has_report:
            claimed = await trio.to_thread.run_sync(_located, claims, self._directory)
        neighbours = [*self._neighbours()] if self._baseline.reaches_outside else []
        try:
            changed = await self._baseline.compare(self._folders.patch, claimed or (), neighbours)
        except EvidenceError as error:
            self._report_failure(error)
            return
        allowed, forbidden = self._package.allowed_paths, self._package.forbidden_paths
        found = await trio.to_thread.run_sync(
            judge, changed, claimed, allowed, forbidden, self._directory
        )
        seen = result.verification
        seen.changed_files, seen.unreported_files = found.changed_files, found.unreported_files
        seen.unchanged_claims, seen.path_violations = found.unchanged_claims, found.path_violations

    async def run_tests(
        self, result: TaskResult, environment: Mapping[str, str], secrets: Sequence[str]
    ) -> None:
        """Together they get as long as the attempt had. One that did not end has no exit code."""
        tests = [CheckedTest(each, None, "[not run]") for each in self._package.test_commands]
        result.verification.tests = tests
        with trio.move_on_after(self._test_seconds):
            for number, test in enumerate(tests, 1):
                if self.cleanup.verified:
                    self._journal.emit("test_started", test.command)
                    await self._run(test, environment, secrets, f"test-{number}")
                    self._journal.emit("test_finished", test.command, exit_code=test.exit_code)

    async def _run(
        self, test: CheckedTest, environment: Mapping[str, str], secrets: Sequence[str], name: str
    ) -> None:
        try:
            child = await self._containment.spawn(
                ["/bin/sh", "-c", test.command],
                cwd=str(self._directory),
                env=environment,
                proof=self._folders.proofs / name,
                kill_timeout=self._profile.kill_timeout,
                memory_max=self._profile.memory_bytes,
                merge_stderr=True,
            )
        except SpawnError as error:
            test.output_tail = f"[{error}]"
            return
        tail, drained = Tail(_TAIL_LINES), trio.Event()

        async def drain() -> None:
            await drain_lines(child.stdout, tail.add)
            drained.set()

        try:
            async with open_background() as nursery:
                nursery.start_soon(drain)
                await child.stdin.aclose()
                test.exit_code = await child.wait()
                with trio.move_on_after(_LAST_OUTPUT_S):
                    await drained.wait()
        finally:
            with trio.CancelScope(shield=True):
                await child.aclose()
                self.cleanup = await child.terminate()
                if test.exit_code is None:
                    tail.add("[stopped before it ended]")
                test.output_tail = "\n".join(await tail.read(secrets))

    async def _note_others(self) -> None:
        with self._store.watch(_ARRIVALS_TOPIC) as arrivals:
            while True:
                for task in self._store.read.oldest_tasks("running"):
                    if task.attempt.started_at and Path(task.directory) != self._directory:
                        self._others_since.setdefault(task.task_id, task.attempt.started_at)
                await arrivals.changes()

    def _neighbours(self) -> Iterator[Neighbour]:
        for task_id, since in self._others_since.items():
            if task := self._store.read.find_task(task_id):
                times = filter(None, (since, task.attempt.finished_at))
                span = (datetime.fromisoformat(each).timestamp() for each in times)
                yield Neighbour(Path(task.directory), *span)

    def _report_failure(self, error: EvidenceError) -> None:
        self._journal.emit("evidence_unavailable", f"Changed files were not checked: {error}")


def _located(claims: Sequence[str], directory: Path) -> list[str]:
    """Blocking. A file may be claimed through a link to its folder."""

    def locate(claim: str) -> str:
        folder, name = os.path.split(directory / claim)
        return os.path.join(os.path.realpath(folder), name)

    return [locate(claim) if claim.strip() and claim.isprintable() else claim for claim in claims]
