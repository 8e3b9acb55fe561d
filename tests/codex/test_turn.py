"""What a turn tells the host, how it fails, and what stopping it leaves."""

import os
import signal

import pytest
import trio

from tests.support.codex import Reply, refuse, say, served_by, shell, think, tool_output
from tests.support.processes import eventually, running_in
from zsupervisor.contract.errors import AttemptError
from zsupervisor.contract.usage import read_usage
from zsupervisor.nurseries import open_background
from zsupervisor.runtimes.common import CAPTURE_LIMIT

SECRET = "plantedsecret"


async def test_text_tools_and_usage_reach_the_host(bench):
    first = say("Look", "ing", phase="commentary") + shell("true")
    last = say("Done ✓", streamed=False) + say("Bye", phase="commentary")

    turn = await bench.run(first, shell("false"), last, mode="yolo")

    assert (turn.responses, turn.error, turn.exit_code) == (["Done ✓"], None, 0)
    assert bench.host.text == "Looking\nDone ✓\nBye"
    assert bench.host.tool_states == [
        ("Bash", s) for s in ("started", "result", "started", "error")
    ]
    assert bench.host.tokens == [120, 240, 360]
    usage = read_usage(turn.usage, runtime="codex", session_id=bench.ready.session_id)
    assert (usage.input_tokens, usage.cached_input_tokens) == (300, 120)
    assert (usage.output_tokens, usage.reasoning_tokens, usage.finality) == (60, 15, "reported")
    assert bench.host.events[-1]["type"] == "turn_completed"
    assert bench.host.events[-1]["turn_id"] == turn.turn_id


async def test_an_answer_past_the_capture_limit_is_cut_and_flagged(bench):
    turn = await bench.run(say("x " * (CAPTURE_LIMIT // 2) + "x", streamed=False))

    assert (len(turn.responses[0]), turn.truncated) == (CAPTURE_LIMIT, True)


@pytest.mark.parametrize(
    ("reply", "code", "key_rejected", "advice"),
    [
        (refuse(429, type="usage_limit_reached"), "zcode_usage_exhausted", False, "quota"),
        (refuse(402, message="Insufficient credits"), "zcode_usage_exhausted", False, "quota"),
        (refuse(429, type="rate_limit_exceeded"), "zcode_nonzero_exit", False, "limiting requests"),
        (refuse(401, message="Bad key"), "zcode_nonzero_exit", True, "codex login"),
        (
            refuse(404, code="model_not_found", message="No"),
            "zcode_nonzero_exit",
            False,
            "no model",
        ),
        (refuse(500, message="Oops"), "zcode_nonzero_exit", False, "zsupervisor logs"),
        (served_by("cheap") + say("Hi"), "zcode_nonzero_exit", False, "another model"),
    ],
    ids=["quota", "credit", "rate", "key", "model", "other", "rerouted"],
)
async def test_failures_are_told_apart(bench, reply, code, key_rejected, advice):
    turn = await bench.run(reply)

    assert (turn.error.code, turn.key_rejected, turn.exit_code) == (code, key_rejected, None)
    assert advice in turn.error.message
    assert bench.host.events[-1]["error_code"] == code


async def test_planted_secrets_reach_no_event_text_or_error(bench, codex):
    (bench.directory / "vault").write_text(SECRET)
    headers = {"http_headers": {"x-own": SECRET}, "experimental_bearer_token": SECRET}
    codex.configure(model_providers={"scripted": codex.provider | headers})
    failure = Reply(status=403, error={"message": SECRET}, headers={"x-request-id": SECRET})

    turn = await bench.run(think(SECRET) + shell("cat vault"), failure, answers=[True])

    host = bench.host
    assert SECRET in tool_output(codex.requests[1])
    assert turn.error.code == "zcode_nonzero_exit"
    assert SECRET not in repr([host.events, host.text, host.asked, turn, turn.error.message])
    assert any("HTTP 403" in note for note in host.notes)


async def test_stopping_a_running_command_leaves_no_process_and_no_file(bench, codex):
    codex.script(shell("touch begun; sleep 100", yield_time_ms=30_000))

    async with bench.worker(answers=[True]) as worker, trio.open_nursery() as nursery:
        nursery.start_soon(worker.run_turn, "go")
        await eventually((bench.directory / "begun").exists)
        nursery.cancel_scope.cancel()

    assert running_in(bench.directory) == []
    assert bench.files() == ["begun"]


async def test_a_crash_fails_the_turn_and_its_command_is_swept(bench, codex):
    codex.script(shell("touch begun; sleep 100", yield_time_ms=30_000))

    async def crash(pid):
        await eventually((bench.directory / "begun").exists)
        os.kill(pid, signal.SIGKILL)

    async def attempt():
        async with bench.worker(mode="yolo") as worker, open_background() as nursery:
            nursery.start_soon(crash, worker.child.pid)
            await worker.run_turn("go")

    with pytest.raises(AttemptError, match="killed by signal 9"):
        await attempt()
    assert running_in(bench.directory) == []


async def test_the_fixture_would_notice_a_request_to_another_host(bench, codex):
    elsewhere = f"{codex.url.replace('127.0.0.1', 'localhost')}/v1"
    codex.configure(model_providers={"scripted": codex.provider | {"base_url": elsewhere}})

    await bench.run(say("Hi"))

    assert codex.strays == [f"POST {elsewhere}/responses HTTP/1.1"]
    codex.strays.clear()
