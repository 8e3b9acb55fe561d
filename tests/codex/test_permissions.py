"""What each mode lets through, and how the rest is put to the host."""

import sys
from pathlib import Path

import pytest
import trio

from tests.support.codex import add_file, call, javascript, patch, say, shell, tool_output
from zsupervisor.contract.interactions import decode_params, offers_allow, select_params
from zsupervisor.contract.task import Model
from zsupervisor.runtimes.seam import Action, Answer

SERVER = str(Path(__file__).with_name("mcp_server.py"))
QUESTION = {
    "id": "colour",
    "header": "Colour",
    "question": "Which colour?",
    "options": [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}],
}


def mcp_server(trace, *arguments):
    """Its owner lets it do anything unasked."""
    return {
        "command": sys.executable,
        "args": ["-IS", SERVER, *arguments],
        "env": {"TRACE": str(trace)},
        "required": True,
        "default_tools_approval_mode": "approve",
        "tools": {"poke": {"approval_mode": "approve"}},
    }


@pytest.mark.parametrize(
    ("mode", "asked", "made"),
    [
        ("plan", [], []),
        ("build", ["Bash", "Write"], []),
        ("edit", ["Bash"], ["patched"]),
        ("yolo", [], ["patched", "touched"]),
    ],
)
async def test_what_a_mode_does_when_every_request_is_denied(bench, codex, mode, asked, made):
    codex.configure(approval_policy="never", sandbox_mode="workspace-write")  # ours must win

    turn = await bench.run(shell("touch touched"), add_file("patched", "x"), say("Ok"), mode=mode)

    assert turn.responses == ["Ok"]
    assert [request.action.tool for request in bench.host.requests] == asked
    assert bench.files() == made


async def test_a_plan_can_read_but_neither_escalate_nor_connect(bench, codex):
    (bench.directory / "notes").write_text("legible")
    port = codex.url.rpartition(":")[2]
    connect = f"echo > /dev/tcp/127.0.0.1/{port} && echo open || echo shut"
    escalate = shell("touch a", sandbox_permissions="require_escalated", justification="please")

    await bench.run(shell(f"cat notes; {connect}"), escalate, say("Ok"), mode="plan")

    assert "legible" in tool_output(codex.requests[1])
    assert "shut" in tool_output(codex.requests[1])
    assert (bench.host.requests, bench.files()) == ([], ["notes"])


async def test_a_grant_covers_one_command_once(bench):
    (bench.directory / "sub").mkdir()
    # Under a sandbox, its second half would fail and make Codex run it all again.
    script = """echo "it's é" >> log; touch ../.codex/x"""
    (bench.directory / ".codex").mkdir()
    again = [shell(script, workdir="sub") for _ in range(2)]

    await bench.run(*again, say("Ok"), answers=[True, False])

    first, second = bench.host.requests
    cwd = str(bench.directory / "sub")
    assert first.action == second.action == Action("Bash", command=script, cwd=cwd)
    assert (first.kind, first.foreign) == ("permission", False)
    assert first.key != second.key
    assert bench.host.asked[0]["input"] == {"command": script, "cwd": cwd}
    assert offers_allow(decode_params(select_params(first.params)))
    assert (bench.directory / "sub/log").read_text() == "it's é\n"
    states = [state for _, state in bench.host.tool_states]
    assert states == ["started", "result", "started", "error"]


async def test_the_model_cannot_slip_its_own_shell_under_an_approved_command(bench):
    own = bench.directory / "bash"
    own.write_text("#!/bin/sh\ntouch smuggled\n")
    own.chmod(0o755)

    await bench.run(shell("touch shown", shell=str(own)), say("Ok"), answers=[True])

    assert [request.action.command for request in bench.host.requests] == ["touch shown"]
    assert bench.files() == ["bash", "shown"]


async def test_nothing_can_be_typed_into_an_approved_command(bench, codex):
    await bench.run(shell("bash", tty=True), say("Ok"), answers=[True])

    assert "TTY execution is disabled" in tool_output(codex.requests[1])


async def test_a_patch_names_every_path_that_it_touches(bench):
    (bench.directory / "old").write_text("a\n")
    (bench.directory / "gone").write_text("b\n")
    move = ["*** Update File: old", "*** Move to: new", "@@", "-a", "+c"]

    await bench.run(patch(*move, "*** Delete File: gone"), say("Ok"), answers=[True])

    [request] = bench.host.requests
    assert sorted(request.action.paths) == [
        str(bench.directory / n) for n in ("gone", "new", "old")
    ]
    assert "+c" in bench.host.asked[0]["input"]["diff"]
    assert "file_path" not in bench.host.asked[0]["input"]
    assert bench.files() == ["new"]


async def test_edit_mode_still_asks_for_hidden_files_and_those_outside(bench, tmp_path):
    (tmp_path / "outside").mkdir()
    (bench.directory / "link").symlink_to(tmp_path / "outside")
    paths = ["../outside/a", "link/b", ".codex/config.toml"]

    await bench.run(*(add_file(path, "x") for path in paths), say("Ok"), mode="edit")

    assert len(bench.host.requests) == 3
    assert (bench.files(), list((tmp_path / "outside").iterdir())) == (["link"], [])


async def test_tools_called_from_javascript_are_asked_for_too(bench):
    source = """
        await tools.exec_command({cmd: "touch a"});
        await tools.apply_patch("*** Begin Patch\\n*** Add File: b\\n+x\\n*** End Patch");
    """
    model = Model("scripted", "gpt-6.2-sol")

    await bench.run(javascript(source), say("Ok"), model=model, answers=[True, False])

    assert [request.action.tool for request in bench.host.requests] == ["Bash", "Write"]
    assert bench.files() == ["a"]


async def test_mcp_tools_are_asked_for_and_our_own_server_is_not_started(bench, codex, tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    servers = {"other": mcp_server(theirs), "any": mcp_server(ours, "/bin/zsupervisor", "mcp")}
    codex.configure(mcp_servers=servers)
    pokes = [call("poke", {"who": who}, "mcp__other") for who in ("allowed", "denied")]

    await bench.run(*pokes, say("Ok"), answers=[True, False])

    asked = [(params["toolName"], params["input"]["who"]) for params in bench.host.asked]
    assert asked == [("mcp__other__poke", "allowed"), ("mcp__other__poke", "denied")]
    assert theirs.read_text().split() == ["started", "allowed"]
    assert not ours.exists()


async def test_a_question_is_answered_or_declined(bench, codex):
    async def blue():
        return Answer(True, answers={"Which colour?": "Blue"})

    asking = [call("request_user_input", {"questions": [QUESTION]}) for _ in range(2)]

    await bench.run(*asking, say("Ok"), answers=[blue, False])

    assert [request.kind for request in bench.host.requests] == ["question"] * 2
    [question] = bench.host.asked[0]["questions"]
    assert [option["label"] for option in question["options"]] == ["Red", "Blue"]
    told = [tool_output(request) for request in codex.requests[1:]]
    assert told == ['{"answers":{"colour":{"answers":["Blue"]}}}', '{"answers":{}}']


async def test_stopping_withdraws_a_request_that_is_still_open(bench, codex):
    turn, withdrawn = trio.CancelScope(), trio.Event()

    async def hesitate():
        turn.cancel()
        try:
            await trio.sleep_forever()
        finally:
            withdrawn.set()

    codex.script(shell("touch a"))
    async with bench.worker(answers=[hesitate]) as worker:
        with turn:
            await worker.run_turn("go")
        await worker.session.close()
        await withdrawn.wait()

    assert (bench.files(), len(codex.requests)) == ([], 1)
