import io
import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from tests.support import simulator as sim
from tests.support.simulator import script
from zsupervisor.cli.board import render_board
from zsupervisor.cli.progress import Commentary
from zsupervisor.cli.screen import Screen, cells, fold
from zsupervisor.contract.feedback_text import render_full
from zsupervisor.contract.times import now

HOSTILE = "\x1b]0;title\x07\x1b[2J[bold]\u202e"
SPELT_OUT = r"\x1b]0;title\x07\x1b[2J[bold]\u202e"
PLAIN = {"NO_COLOR": "1"}


def shown(terminal):
    terminal.finish()
    return terminal.text


def test_an_agents_text_is_never_an_escape(zs):
    steps = script(
        sim.text(HOSTILE),
        sim.stderr(HOSTILE + "\n"),
        sim.write("page.txt", content=HOSTILE + "\r\n", ask=False),
        sim.shell(f"echo '{HOSTILE}'"),
        sim.report(summary=HOSTILE, issues=[HOSTILE]),
    )
    run = zs.terminal("run", "--id", "hostile", steps, env=PLAIN)
    run.expect("[y/n]")
    screens = [shown(zs.terminal("status", env=PLAIN))]
    top = zs.terminal("top")
    top.expect("[bold]")
    top.type("q")
    assert top.finish() == 0
    assert "\x07" not in top.text
    run.type("n\n")
    screens.append(shown(run))
    for name in ("result", "diff", "events", "logs", "feedback"):
        screens.append(shown(zs.terminal(name, "hostile", env=PLAIN)))
    for screen in screens:
        assert not {"\x1b", "\x07", "\u202e"} & set(screen)
        assert r"\x1b[2J[bold]" in screen
    assert "\x1b[32m+" + SPELT_OUT in shown(zs.terminal("diff", "hostile"))


def test_a_piped_diff_is_exact(zs):
    steps = script(sim.shell(r"printf 'caf\351\r\n\033[0m' > odd.txt"))
    zs("run", "--id", "bytes", "--mode", "yolo", steps)
    patch = zs("diff", "bytes").stdout
    (zs.project / "odd.txt").unlink()
    subprocess.run(["git", "apply"], input=patch, cwd=zs.project, capture_output=True, check=True)
    assert (zs.project / "odd.txt").read_bytes() == b"caf\xe9\r\n\x1b[0m"


def test_fifty_chinese_tasks_fit_one_screen(newcomer):
    zs = newcomer
    zs.configure(only={})
    request = zs.asking("first", "修复登录页面。" * 20 + script(sim.shell("make 测试")))
    tasks = [{"task_id": f"t{n}", "objective": "整理文档，" * 30} for n in range(49)]
    zs("submit", "-f", "-", input=json.dumps(tasks).encode())

    board = shown(zs.terminal("status", env=PLAIN))
    assert len(board.splitlines()) <= 22
    assert f"zsupervisor approve first {request}" in board
    queued = re.findall(r"^t\d+ .* directory", board, re.MULTILINE)
    assert f"and {49 - len(queued)} more" in board
    listed = shown(zs.terminal("list", env=PLAIN))
    assert max(map(cell_len, (board + listed).splitlines())) <= 80
    assert "t48 " in zs("status", "--all").out
    assert re.search(r"first .* asking .* \d+M +sim/m1", zs("top").out)

    [cursor] = re.findall(r"--cursor (\d+)", listed)
    page = zs.json("list", "--cursor", cursor, "--limit", 2, "--since", "1h")
    assert [task["task_id"] for task in page["tasks"]] == ["t28", "t27"]
    assert [task["task_id"] for task in zs.json("list", "--status", "running")["tasks"]] == [
        "first"
    ]
    assert zs("list", "--since", "2999-01-01").out == "No tasks.\n"


def test_top_gives_its_room_to_the_workers():
    at = "2030-01-01T00:00:00.000Z"
    tasks = [{"task_id": f"w{n}", "started_at": at, "activity": "executing"} for n in range(8)]
    unknown = dict.fromkeys(["tool", "tokens", "memory_bytes", "model", "storage_error"])
    daemon = {
        **unknown,
        "state": "running",
        "pid": 1,
        "started_at": at,
        "version": "1",
        "max_workers": 8,
        "default_profile": "p",
        "counts": {"queued": 40},
        "workers": [t | unknown for t in tasks],
        "holds": [],
        "stuck": [],
        "requests": [],
        "queue": [{"task_id": "q", "queued_at": at, "waiting_on": "workers"}] * 20,
    }
    lines = render_board(None, Screen(), daemon, height=17, costs=True)
    assert [line.split()[0] for line in lines[4:12]] == [task["task_id"] for task in tasks]
    assert len(lines) == 17
    assert "38 more" in lines[-1]


def test_feedback(zs):
    tests = [{"command": f"t{n}", "status": "passed"} for n in range(4)]
    zs("run", "--id", "told", script(sim.report(summary="s" * 221, tests=tests, issues=["a", "b"])))
    assert zs("feedback", "told").out.splitlines()[:-1] == [
        "▣ ZCode · told · COMPLETED",
        "The run has ended with a report, which is not yet reviewed.",
        "Agent's summary: " + "s" * 219 + "…",
        "Files reported changed: 0",
        *(f"Test reported passed: t{n}" for n in range(3)),
        "More tests reported: 1",
        "Issues: 2; the first: a",
    ]
    full = zs("feedback", "told", "--full").out
    for line in ("Cleanup: verified", "Tests: not checked", "  - reported passed: t3"):
        assert line in full.splitlines()


def test_one_shot_commands_import_nothing_heavy(zs):
    zs("run", "--id", "light", "x")
    for words in (
        *(["status"], ["list"], ["metrics"], ["models"], ["doctor"], ["run", "--id", "light", "x"]),
        *(["status", "light"], ["result", "light"]),
    ):
        imports = zs(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).err
        loaded = set(re.findall(r"\| +([\w.]+)$", imports, re.MULTILINE))
        assert "argparse" in loaded
        assert not loaded & {"trio", "msgspec", "rich", "typing", "subprocess", "dataclasses"}


@given(st.text("ab 中e\u0301"), st.integers(2, 12))
def test_folding_loses_nothing_and_fits(line, width):
    rows = fold(line, width)
    assert "".join(rows) == line
    assert max(map(cells, rows)) <= width


@pytest.mark.parametrize("cleanup", ["verified", "unverified"])
def test_the_template_keeps_a_failed_cleanup_and_its_mending_apart(cleanup):
    status = {
        "task_id": "t",
        "attempt": 2,
        "status": "failed",
        "error_code": "cleanup_failed",
        "started_at": None,
        "finished_at": None,
        "observation": {"cleanup": cleanup},
    }
    text = render_full(status, {"attempt": 1, "status": "completed", "summary": "Stale"})
    assert f"Cleanup: the attempt ended with cleanup_failed; now cleanup={cleanup}\n" in text
    assert "Stale" not in text


@given(st.integers(1, 30))
def test_the_report_is_left_out_however_it_arrives(size):
    said = 'I set {"a": 1}.\nDone.\n```json\n{\n  "summary": "secret", "issues": []\n}\n```'
    stream = io.StringIO()
    commentary = Commentary(Screen(stream))
    for start in range(0, len(said), size):
        event = {"type": "model_output", "at": now(), "summary": said[start : start + size]}
        commentary.tell(event)
    commentary.flush()
    assert re.findall(r"│ (.*)", stream.getvalue()) == ['I set {"a": 1}.', "Done."]
