import json
from contextlib import asynccontextmanager

import pytest

from tests.support.codex import codex as codex
from zsupervisor.process.containment import open_containment
from zsupervisor.runtimes.environment import worker_environment
from zsupervisor.runtimes.seam import Answer, Host, Plan
from zsupervisor.runtimes.worker import Worker


class Recorder(Host):
    """Keeps all that it is told, and gives its `answers` in order; after those it denies."""

    def __init__(self):
        self.events, self.notes, self.requests, self.answers, self.tokens = [], [], [], [], []
        self.text = ""

    def emit(self, type, summary, /, **details):
        self.events.append({"type": type, "summary": summary, **details})

    def say(self, text):
        self.text += text

    def spent(self, tokens):
        self.tokens.append(tokens)

    def note(self, line):
        self.notes.append(line)

    async def ask(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if self.answers else False
        return await answer() if callable(answer) else Answer(answer)

    @property
    def asked(self):
        return [json.loads(bytes(request.params)) for request in self.requests]

    @property
    def tool_states(self):
        return [(e["tool_name"], e["state"]) for e in self.events if e["type"] == "tool_status"]


class Bench:
    """Runs workers on the scripted Codex in `directory`. `host` and `ready` are the latest's."""

    def __init__(self, codex, root):
        self.codex = codex
        self.directory = root / "project"
        self.directory.mkdir()
        self._data_dir = root / "data"

    def plan(self, mode="build", profile=None, **fields):
        profile = self.codex.profile(**profile or {})
        return Plan(
            profile=profile,
            environment=worker_environment(profile),
            project=str(self.directory),
            directory=str(self.directory),
            data_dir=self._data_dir,
            mode=mode,
            **fields,
        )

    @asynccontextmanager
    async def worker(self, answers=(), **plan):
        self.host = Recorder()
        self.host.answers += answers
        async with open_containment() as containment:
            worker = Worker(containment, self.plan(**plan), self.host)
            async with worker.running():
                self.ready = await worker.bootstrap()
                yield worker
        assert worker.closed_cleanly, self.host.notes
        assert worker.cleanup.verified

    async def run(self, *replies, prompt="go", **options):
        self.codex.script(*replies)
        async with self.worker(**options) as worker:
            return await worker.run_turn(prompt)

    def files(self):
        return sorted(path.name for path in self.directory.iterdir())


@pytest.fixture
def bench(codex, tmp_path):
    return Bench(codex, tmp_path)
