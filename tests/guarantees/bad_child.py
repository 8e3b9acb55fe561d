"""The least that passes for ZCode or Codex, with every frame in a scenario's hands.

A frame is built with `HOLE` where some value goes, and `send` puts any bytes there.
"""

import json
import queue
import sys
import threading
from collections import Counter
from pathlib import Path

HOLE = "<hole>"
LIMIT = 16 << 20
REPORT = {"files_changed": [], "tests": [], "issues": [], "needs_master_decision": False}


def encode(message, ensure_ascii=True):
    return json.dumps(message, separators=(",", ":"), ensure_ascii=ensure_ascii).encode()


class Child:
    def __init__(self):
        self.answers = Counter()  # to its requests: granted, denied or refused
        self.deaf = False  # set it before `start` to stop reading once the prompt is in
        self._answered = threading.Condition()
        self._calls = queue.SimpleQueue()
        self._out = sys.stdout.buffer
        threading.Thread(target=self._listen, daemon=True).start()

    def write(self, data):
        self._out.write(data)
        self._out.flush()

    def send(self, message, value=b"null", size=None):
        """`value` is JSON, or (start, unit, end) to be stretched until the frame has `size`."""
        before, hole, after = encode(message).partition(encode(HOLE))
        if isinstance(value, tuple):
            start, unit, end = value
            count, rest = divmod((size or LIMIT) - len(before + start + end + after), len(unit))
            value = b"".join([start, unit * count, end, b" " * rest])
        self.write(b"".join([before, value if hole else b"", after, b"\n"]))

    def flood(self, count, *messages):
        """Sends the messages `count` times, with a number of its own for each "#" in them."""
        lines = b"".join(encode(message) + b"\n" for message in messages)
        for number in range(count):
            self._out.write(lines.replace(b"#", b"%d" % number))
        self._out.flush()

    def serve_until(self, method):
        """Answers as it should, and returns the first such call unanswered."""
        while (call := self._calls.get()) and call["method"] != method:
            self.send(self.reply(call))
        return call or sys.exit()

    def reply(self, call, **extra):
        return {"id": call["id"], "result": self.results.get(call["method"], {}) | extra}

    def start(self):
        self.send(self.reply(self.serve_until(self.PROMPT)))
        self.send(self.started())

    def finish(self):
        """Its summary tells how its requests were answered."""
        for message in self.ending(json.dumps({"summary": json.dumps(self.answers), **REPORT})):
            self.send(message)

    def hang(self):
        """Tells the test that the task is ready to be cancelled."""
        Path("hanging").touch()
        threading.Event().wait()

    def wait_for_answers(self, count):
        with self._answered:
            self._answered.wait_for(lambda: self.answers.total() >= count)

    def _listen(self):
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if "method" not in message:
                decision = message.get("result", {}).get("decision")
                kind = {"allow": "granted", "accept": "granted", None: "refused"}
                with self._answered:
                    self.answers[kind.get(decision, "denied")] += 1
                    self._answered.notify()
            elif "id" in message:
                self._calls.put(message)
                if self.deaf and message["method"] == self.PROMPT:
                    return
        self._calls.put(None)


class ZCode(Child):
    OPEN, PROMPT, APPROVED = "session/create", "session/send", "true"
    _model = {"providerId": "p", "modelId": "m", "options": {}}
    _settings = {
        "mode": {"current": "build"},
        "model": {"current": _model, "available": [{"ref": _model}]},
    }
    _snapshot = {"session": {"sessionId": "s"}, "settings": _settings}
    results = {OPEN: _snapshot, "session/read": _snapshot, "session/events": {"events": []}}

    def event(self, type, turn="t", **payload):
        params = {"type": type, "sessionId": "s", "turnId": turn, "payload": payload}
        return {"method": "session/event", "params": params}

    def started(self, turn="t"):
        return self.event("turn.started", turn, backgroundSource="subagent")

    def delta(self, text):
        return self.event("model.streaming", kind="text_delta", delta=text)

    def tool(self, id, name="Bash"):
        return self.event("tool.updated", kind="started", toolCallId=id, toolName=name)

    def tool_output(self, output):
        return self.event("tool.updated", kind="result", toolCallId="c", result=output)

    def usage(self, count):
        return self.event("session.updated", usage={"totalTokens": count})

    def ending(self, text, turn="t", **extra):
        return [self.event("turn.completed", turn, resultType="success", response=text, **extra)]

    def failure(self, cause):
        return self.event("turn.failed", error={"message": cause})

    def permission(self, key, command, id=None, **extra):
        params = {"requestId": key, "sessionId": "s", "toolName": "Bash", **extra}
        params |= {"input": {"command": command}, "options": [{"kind": "allow_once"}]}
        return {"id": id or key, "method": "interaction/requestPermission", "params": params}

    def withdrawal(self, key):
        return self.event("permission.resolved", requestId=key)

    def catalog(self, call, models):
        return self.reply(call, settings={"model": {"available": models}})


class Codex(Child):
    OPEN, PROMPT, APPROVED = "model/list", "turn/start", "/bin/sh -c true"
    _features = "multi_agent multi_agent_v2 goals apps plugins unified_exec_tty"
    _config = {"agents": {"enabled": False}, "features": dict.fromkeys(_features.split(), False)}
    results = {
        "config/read": {"config": _config, "layers": []},
        "model/list": {"data": []},
        "hooks/list": {"data": []},
        "thread/start": {
            "thread": {"id": "s"},
            "cwd": str(Path.cwd()),
            "model": "m",
            "modelProvider": "p",
            "approvalPolicy": "untrusted",
            "approvalsReviewer": "user",
            "sandbox": {"type": "dangerFullAccess"},
        },
        "turn/start": {"turn": {"id": "t", "status": "inProgress"}},
    }

    def event(self, method, **params):
        return {"method": method, "params": {"threadId": "s", **params}}

    def started(self, turn="t"):
        return self.event("turn/started", turn={"id": turn, "status": "inProgress"})

    def delta(self, text):
        return self.event("item/agentMessage/delta", itemId="i", delta=text)

    def tool(self, id, name="Bash"):
        item = {"type": "mcpToolCall", "id": id, "server": "x", "tool": name}
        return self.event("item/started", item=item)

    def tool_output(self, output):
        item = {"type": "commandExecution", "id": "c", "aggregatedOutput": output}
        return self.event("item/completed", item=item)

    def usage(self, count):
        kinds = "input", "cachedInput", "output", "reasoningOutput", "total"
        tokens = {f"{kind}Tokens": count for kind in kinds}
        usage = {"total": tokens, "last": tokens}
        return self.event("thread/tokenUsage/updated", turnId="t", tokenUsage=usage)

    def ending(self, text):
        return [
            self.event("item/completed", item={"type": "agentMessage", "id": "a", "text": text}),
            self.event("turn/completed", turn={"id": "t", "status": "completed"}),
        ]

    def failure(self, cause):
        turn = {"id": "t", "status": "failed", "error": {"message": cause}}
        return self.event("turn/completed", turn=turn)

    def permission(self, key, command, id=None, **extra):
        params = {"threadId": "s", "itemId": "c", "command": command, "cwd": ".", **extra}
        return {"id": key, "method": "item/commandExecution/requestApproval", "params": params}

    def withdrawal(self, key):
        return self.event("serverRequest/resolved", requestId=key)

    def catalog(self, call, models):
        return self.reply(call, data=models)

    def patch(self, id, diff, path="a"):
        change = {"path": str(Path(path).absolute()), "kind": {"type": "add"}, "diff": diff}
        return self.event(
            "item/started", item={"type": "fileChange", "id": id, "changes": [change]}
        )

    def question(self, key, options=(), ids=("q",)):
        questions = [{"id": id, "header": "", "question": "", "options": options} for id in ids]
        params = {"threadId": "s", "itemId": "c", "questions": questions}
        return {"id": key, "method": "item/tool/requestUserInput", "params": params}

    def patch_request(self, key, id):
        params = {"threadId": "s", "itemId": id}
        return {"id": key, "method": "item/fileChange/requestApproval", "params": params}
