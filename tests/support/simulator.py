"""Terse ways to script the simulator and read its journal. docs/simulator.md is the reference.

sim = Simulator(tmp_path, faults=wrong_model())     # sim.command goes into a profile
objective = script(text("hi"), shell("make"), report(summary="Built"))
assert sim.prompts == []
"""

import json
import shlex
import time
from pathlib import Path

import trio

from zsupervisor import simulator
from zsupervisor.simulator import script as script

PLAN = "account:zai-individual-coding-plan"


def _step(name, default=True):
    return lambda value=default, /, **keywords: {name: value, **keywords}


text, think, fail, tool, write, shell, subagent, question, plan = map(
    _step, ["text", "think", "fail", "tool", "write", "shell", "subagent", "question", "plan"]
)
request, event, notify, withhold, stdout, stderr, frame = map(
    _step, ["request", "event", "notify", "withhold", "stdout", "stderr", "frame"]
)
sleep, hang, wait_for, mark, deaf, stubborn = map(
    _step, ["sleep", "hang", "wait_for", "mark", "deaf", "stubborn"]
)
crash = _step("crash", 1)


def report(**fields):
    return {"report": fields}


def end(**payload):
    """End the turn: end(response="prose"), end(resultType=None), end(usage={...})."""
    return {"end": payload}


def repeated(unit, times):
    return {"$repeat": [unit, times]}


def ref(path):
    return {"$ref": path}


def script_file(path, *steps):
    """Like `script`, but the steps, and any secret in them, stay out of the prompt."""
    path.write_text(json.dumps(steps, default=str))
    return simulator.MARKER + json.dumps(str(path))


# Values for the `faults` option; combine them with `|`.


def refuse(method, code=-32603, message="Simulated failure", **when):
    return {method: {"error": {"code": code, "message": message}, **when}}


def silence(method, **when):
    return {method: {"silent": True, **when}}


def before(method, *steps, **when):
    return {method: {"before": steps, **when}}


def wrong_model(provider="sim", model="other"):
    ids = {"providerId": provider, "modelId": model}
    patch = {"settings": {"model": {"current": ids}}, "session": {"model": ids}}
    return {"session/read": {"patch": patch}}


def wrong_mode(mode="yolo"):
    return {"session/read": {"patch": {"settings": {"mode": {"current": mode}}}}}


def wrong_resume():
    return {"session/resume": {"patch": {"session": {"sessionId": "sess_other"}}}}


# ZCode's own files.


def _write_private(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    path.chmod(0o600)
    return path


def provider_file(path, *models, default=None):
    """A personal provider file with these `provider/model`s. Each key is `key-<provider>`."""
    providers = {}
    for spec in models:
        provider, _, model = spec.partition("/")
        providers.setdefault(provider, []).append(model)
    rules = [
        {
            "providerId": provider,
            "enabled": True,
            "config": {
                "group": "standard-personal",
                "access": {"type": "api-key", "apiKey": f"key-{provider}"},
                "api": {"type": "anthropic-messages", "baseUrl": "https://llm.example/api"},
                "personalModelIds": ids,
            },
        }
        for provider, ids in providers.items()
    ]
    config = {
        "providerConfigRules": {"providerRules": rules},
        "modelConfigRules": {"providerModelRules": [], "manualProviderModelRules": []},
    }
    if default:
        provider, _, model = default.partition("/")
        config["defaultModelSelection"] = {"providerId": provider, "modelId": model}
    return _write_private(path, {"schemaVersion": 1, "config": config})


def settings_file(path, model, *others):
    """A `--settings` file, which is also the shape of an old build's cli/config.json."""
    providers = {}
    for spec in (model, *others):
        provider, _, name = spec.partition("/")
        blank = {"options": {"apiKey": f"key-{provider}"}, "models": {}}
        providers.setdefault(provider, blank)["models"][name] = {}
    return _write_private(path, {"model": model, "provider": providers})


def builtin_file(path, models=("GLM-5.3", "GLM-5.3-Flash"), revision=44):
    """A built-in provider file that offers `models` on the Coding Plan `PLAN`."""
    access = {"type": "zhipu-account", "accountType": "zai", "mode": "individual-coding-plan"}
    rule = {"providerId": PLAN, "config": {"access": access, "builtinModelIds": list(models)}}
    config = {"providerConfigRules": {"providerRules": [rule]}}
    return _write_private(path, {"schemaVersion": 1, "revision": revision, "config": config})


class Simulator:
    """A simulator's options and journal, kept in `directory` and shared by all its processes."""

    def __init__(self, directory, name="sim", **options):
        self._options = Path(directory, f"{name}.json")
        self.journal = Path(directory, f"{name}.jsonl")
        self.command = simulator.command(self._options)
        self.configure(**options)

    def configure(self, **options):
        """Replace the options, for the processes that start from now on."""
        self._options.write_text(json.dumps({"journal": self.journal, **options}, default=str))

    def executable(self, path):
        """Write the command as one program, to stand in for `zcode` or `node`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\nexec {shlex.join(self.command)} "$@"\n')
        path.chmod(0o755)
        return path

    def records(self, kind):
        data = self.journal.read_bytes() if self.journal.exists() else b""
        whole_lines = data.split(b"\n")[:-1]
        return [record for record in map(json.loads, whole_lines) if record["kind"] == kind]

    def params(self, method):
        """The params of each `method` request received, even those that were refused."""
        return [each.get("params") for each in self._requests() if each["method"] == method]

    def answers(self, method=None):
        """The host's result, or `{"error": …}`, for each reverse request that it settled."""
        return [
            record["result"] if "result" in record else {"error": record["error"]}
            for record in self.records("answer")
            if method in (None, record["method"])
        ]

    def _requests(self):
        messages = (record["message"] for record in self.records("received"))
        return [message for message in messages if "method" in message]

    @property
    def methods(self):
        return [message["method"] for message in self._requests()]

    @property
    def prompts(self):
        """Every prompt that the host tried to send, accepted or not."""
        return [params["content"] for params in self.params("session/send")]

    @property
    def starts(self):
        return self.records("start")

    @property
    def model_requests(self):
        return [(record["model"], record["key"]) for record in self.records("model_request")]

    @property
    def children(self):
        return [record["child"] for record in self.records("spawn")]

    @property
    def marks(self):
        return [record["value"] for record in self.records("mark")]

    @property
    def violations(self):
        return [record["problem"] for record in self.records("violation")]

    def wait(self, kind, count=1, timeout=30):
        """Block until the journal holds `count` records of `kind`; return the last of them."""
        deadline = time.monotonic() + timeout
        while len(records := self.records(kind)) < count:
            assert time.monotonic() < deadline, f"no {kind} record number {count} in {self.journal}"
            time.sleep(0.005)
        return records[count - 1]

    async def until(self, kind, count=1, timeout=30):
        """`wait`, for Trio tests."""
        return await trio.to_thread.run_sync(self.wait, kind, count, timeout)
