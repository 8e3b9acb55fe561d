"""The real `codex exec` as the host, steered by a scripted model."""

import json
import subprocess
from pathlib import Path

from tests.support import simulator
from tests.support.codex import call, say, tool_output
from tests.support.codex import codex as codex


def test_codex_submits_approves_reads_and_continues(site, codex, tmp_path):
    task = site.task(simulator.write("a.txt", content="hi"), simulator.report(summary="First"))
    this = {"task_id": task["task_id"]}
    feedback = simulator.script(simulator.report(summary="Second"))

    def use(tool, **arguments):
        return call(f"zcode_{tool}", arguments, namespace="mcp__zsupervisor")

    def approve(request):
        output = tool_output(request)
        [request_id] = json.loads(output[output.index("{") :])["tasks"][0]["pending_requests"]
        return use("interaction_reply", **this, request_id=request_id, decision="allow")

    def wait():
        return use("wait", task_ids=[task["task_id"]], wait_ms=50_000)

    codex.script(
        *(use("task", **task), wait(), approve, wait(), use("result", **this)),
        *(use("continue", **this, feedback=feedback), wait(), use("result", **this)),
        say("Done"),
    )
    server = {
        "command": site.command[0],
        "args": site.command[1:],
        "env": site.environment,
        "required": True,
        "startup_timeout_sec": 60,
        "default_tools_approval_mode": "approve",
    }
    codex.configure(mcp_servers={"zsupervisor": server})
    done = subprocess.run(
        [*codex.command, "exec", "--json", "--skip-git-repo-check", "go"],
        env=codex.environment,
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    events = [json.loads(line) for line in done.stdout.splitlines()]
    items = [event["item"] for event in events if event["type"] == "item.completed"]
    calls = [item for item in items if item["type"] == "mcp_tool_call"]
    assert [item["status"] for item in calls] == ["completed"] * 8, calls
    results = [i["result"]["structured_content"] for i in calls if i["tool"] == "zcode_result"]
    assert [(each["attempt"], each["summary"]) for each in results] == [(1, "First"), (2, "Second")]
    assert Path(task["workspace"], "a.txt").read_text() == "hi"
    [offered] = (t for t in codex.requests[0]["tools"] if t.get("name") == "mcp__zsupervisor")
    assert len(offered["tools"]) == 15
    assert site.daemon_pid()  # Codex has ended its MCP server, but not the daemon
