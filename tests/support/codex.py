"""The real Codex, talking to a scripted model on loopback.

    def test_it(codex):  # after `from tests.support.codex import codex`
        codex.script(shell("make test"), report("Done"))

Each argument of `script` answers one request to the model, in order. `codex.profile()` is a
`Profile`, `codex.profile_table()` the same as config data, and `codex.command` with
`codex.environment` runs any other subcommand, such as `codex exec`.

The endpoint is also Codex's proxy for every other host. It forwards nothing, and a request to it
in that role fails the test.
"""

import json
import os
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import codex_cli_bin
import msgspec
import pytest
import tomli_w

from zsupervisor.config import Profile

MODEL = "scripted/scripted-1"
USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 40},
    "output_tokens": 20,
    "output_tokens_details": {"reasoning_tokens": 5},
    "total_tokens": 120,
}

# Everything that would make Codex reach for another host.
_FEATURES_OFF = (
    "plugins remote_plugin apps api_key_model_discovery daemon_auto_start daemon_updates"
    " unbounded_connection_retries shell_snapshot"
)
_ids = count(1)


@dataclass
class Reply:
    """One answer of the model. `a + b` is both in one answer. Each costs `USAGE`."""

    events: list = field(default_factory=list)
    status: int = 200
    error: dict | None = None
    headers: dict = field(default_factory=dict)

    def __add__(self, other):
        return Reply(self.events + other.events, headers=self.headers | other.headers)


def _item(**item):
    return Reply([{"type": "response.output_item.done", "item": item}])


def say(*pieces, streamed=True, **fields):
    """Visible text. On its own, it ends the turn."""
    message = {"type": "message", "role": "assistant", "id": f"m{next(_ids)}", **fields}
    added = {"type": "response.output_item.added", "item": {**message, "content": []}}
    deltas = [{"type": "response.output_text.delta", "delta": piece} for piece in pieces]
    done = _item(**message, content=[{"type": "output_text", "text": "".join(pieces)}])
    return Reply([added, *deltas]) + done if streamed else done


def report(summary="Done", **fields):
    """A valid AgentReport as the final answer."""
    blank = {"files_changed": [], "tests": [], "issues": [], "needs_master_decision": False}
    return say(json.dumps({"summary": summary, **blank, **fields}))


def think(text):
    """Hidden reasoning; add it to something else."""
    item = {"type": "reasoning", "id": f"r{next(_ids)}"}
    added = {"type": "response.output_item.added", "item": {**item, "summary": []}}
    delta = {"type": "response.reasoning_summary_text.delta", "delta": text, "summary_index": 0}
    return Reply([added, delta]) + _item(**item, summary=[{"type": "summary_text", "text": text}])


def call(name, arguments, namespace=None):
    """A tool call. For a tool of the MCP server `x`, `namespace` is `mcp__x`."""
    return _item(
        type="function_call",
        call_id=f"c{next(_ids)}",
        name=name,
        arguments=json.dumps(arguments),
        **({"namespace": namespace} if namespace else {}),
    )


def javascript(source):
    """How Codex's own models call tools: `await tools.exec_command({cmd: "ls"})`."""
    return _item(type="custom_tool_call", call_id=f"c{next(_ids)}", name="exec", input=source)


def shell(command, **arguments):
    return call("exec_command", {"cmd": command, **arguments})


def patch(*lines):
    """An edit in Codex's patch format, without the first and last line."""
    body = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
    return shell(f"apply_patch <<'EOF'\n{body}\nEOF")


def add_file(path, text):
    return patch(f"*** Add File: {path}", *(f"+{line}" for line in text.splitlines()))


def served_by(model):
    """The provider admits to using another model; add something to it."""
    response = {"id": "r", "headers": {"openai-model": model}}
    return Reply([{"type": "response.created", "response": response}])


def refuse(status, **error):
    """An HTTP error, such as `refuse(429, type="usage_limit_reached")`."""
    return Reply(status=status, error=error)


class ScriptedCodex:
    """A scratch CODEX_HOME whose only provider is an endpoint in this process."""

    def __init__(self, home):
        self.home = home
        self.command = [str(codex_cli_bin.bundled_codex_path())]
        self.requests = []  # the JSON body of each request to the model
        self._replies = deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Endpoint)
        self.strays = self._server.strays = []  # the request lines that were meant for others
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._server.answer = self._answer
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        self.provider = {
            "name": "scripted",
            "base_url": f"{self.url}/v1",
            "wire_api": "responses",
            "request_max_retries": 0,
            "stream_max_retries": 0,
        }
        self._config = {
            "model": "scripted-1",
            "model_provider": "scripted",
            "model_providers": {"scripted": self.provider},
            "check_for_update_on_startup": False,
            "web_search": "disabled",
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "otel": {"exporter": "none", "metrics_exporter": "none", "trace_exporter": "none"},
            "features": dict.fromkeys(_FEATURES_OFF.split(), False),
        }
        home.mkdir(parents=True, exist_ok=True)
        self.configure()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        assert not self.strays, "Codex reached for another host"

    def script(self, *replies):
        """Each is a `Reply`, or a function from the request's body to one."""
        self._replies.extend(replies)

    def configure(self, **settings):
        """Changes config.toml. A table is merged into the one that is there; None removes a key."""
        for key, value in settings.items():
            old = self._config.pop(key, None)
            if value is not None:
                self._config[key] = old | value if isinstance(old, dict) else value
        (self.home / "config.toml").write_text(tomli_w.dumps(self._config))

    @property
    def environment(self):
        return {"HOME": os.environ["HOME"], "PATH": os.environ["PATH"], **self._variables}

    @property
    def _variables(self):
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], self.url)
        proxies["no_proxy"] = "127.0.0.1"
        return {"CODEX_HOME": str(self.home), **proxies, **{k.upper(): proxies[k] for k in proxies}}

    def profile_table(self, **keys):
        env = self._variables | keys.pop("env", {})
        return {"runtime": "codex", "command": self.command, "env": env, **keys}

    def profile(self, **keys):
        return msgspec.convert(self.profile_table(**keys), Profile)

    def _answer(self, body):
        self.requests.append(body)
        if not self._replies:
            return refuse(400, message="the script has run out")
        reply = self._replies.popleft()
        return reply(body) if callable(reply) else reply


def tool_output(request):
    """What the model was told about its latest tool call."""
    outputs = [item for item in request["input"] if item.get("type") == "function_call_output"]
    return outputs[-1]["output"]


class _Endpoint(BaseHTTPRequestHandler):
    def parse_request(self):
        parsed = super().parse_request()
        if parsed and not self.path.startswith("/"):
            self.server.strays.append(self.requestline)
            self.send_error(403)
            return False
        return parsed

    def do_POST(self):
        reply = self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if reply.error is None:
            end = {"type": "response.completed", "response": {"id": "r", "usage": USAGE}}
            kind = "text/event-stream"
            body = "".join(f"data: {json.dumps(event)}\n\n" for event in [*reply.events, end])
        else:
            kind, body = "application/json", json.dumps({"error": reply.error})
        self.send_response(reply.status)
        for name, value in {"Content-Type": kind, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def codex(tmp_path_factory):
    with ScriptedCodex(tmp_path_factory.mktemp("codex")) as scripted:
        yield scripted
