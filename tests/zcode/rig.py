"""A worker on the simulator, with a host that remembers everything."""

import json
import os
from contextlib import asynccontextmanager

import pytest
import trio

from tests.support.simulator import Simulator, script_file
from zsupervisor.config import Profile
from zsupervisor.contract.errors import AttemptError
from zsupervisor.contract.task import Model
from zsupervisor.process.containment import open_containment
from zsupervisor.runtimes.seam import Answer, Host, Plan
from zsupervisor.runtimes.worker import Worker, fetch_catalog

both_generations = pytest.mark.parametrize("generation", ["new", "old"])


class Recorder(Host):
    def __init__(self):
        self.events, self.said, self.notes, self.tokens, self.requests = [], [], [], [], []
        self.answer = Answer(granted=True)  # None: never decide
        self.withdrawn = []

    def emit(self, type, summary, /, **details):
        self.events.append((type, summary, {k: v for k, v in details.items() if v is not None}))

    def say(self, text):
        self.said.append(text)

    def spent(self, tokens):
        self.tokens.append(tokens)

    def note(self, line):
        self.notes.append(line)

    async def ask(self, request):
        self.requests.append(request)
        if self.answer is None:
            try:
                await trio.sleep_forever()
            finally:
                self.withdrawn.append(request.key)
        return self.answer

    @property
    def types(self):
        return [type for type, _, _ in self.events]

    @property
    def public(self):
        return json.dumps([self.events, "".join(self.said)], ensure_ascii=False)

    def details(self, wanted):
        return [details for type, _, details in self.events if type == wanted]


class Rig:
    def __init__(self, folder, home):
        self.folder, self.home = folder, home
        self.work = folder / "work"
        self.work.mkdir()
        self.sim = Simulator(folder)
        self.host = Recorder()
        self.profile = {"command": tuple(self.sim.command)}
        self.environment = {"HOME": str(home), "PATH": os.environ["PATH"]}

    def plan(self, model="sim/m1", level=None, mode="build", **fields):
        chosen = model and Model(*model.split("/"), level)
        fields = {"project": str(self.work), "data_dir": self.folder / "data", **fields}
        return Plan(
            profile=Profile(**self.profile),
            environment=self.environment,
            directory=str(self.work),
            mode=mode,
            model=chosen,
            model_source="task" if chosen else "zcode_default",
            **fields,
        )

    @asynccontextmanager
    async def running(self, **plan):
        async with open_containment() as containment:
            self.worker = Worker(containment, self.plan(**plan), self.host)
            try:
                async with self.worker.running():
                    yield self.worker
            finally:
                assert self.worker.cleanup.verified

    def prompt(self, *steps):
        return script_file(self.folder / "steps.json", *steps)

    async def run(self, *steps, **plan):
        async with self.running(**plan) as worker:
            self.ready = await worker.bootstrap()
            turn = await worker.run_turn(self.prompt(*steps))
        assert self.sim.violations == []
        return turn

    async def refused(self, code="startup_not_verified", **plan):
        """The message of an attempt that must fail before its prompt."""
        before = len(self.sim.prompts)
        with pytest.raises(AttemptError) as caught:
            await self.run(**plan)
        assert caught.value.code == code, caught.value
        assert len(self.sim.prompts) == before
        return caught.value.message

    async def catalog(self):
        async with open_containment() as containment:
            return await fetch_catalog(containment, self.plan(model=None))


def summaries(turn):
    return [json.loads(response)["summary"] for response in turn.responses]
