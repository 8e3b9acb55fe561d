import json
import re

from hypothesis import example, given
from hypothesis import strategies as st

from tests.driver.rig import Recorded
from tests.support.simulator import (
    end,
    event,
    fail,
    notify,
    refuse,
    repeated,
    request,
    stderr,
    stdout,
    text,
    think,
    tool,
)
from tests.test_redact import FORMS, has_digit, secrets
from zsupervisor.driver.speech import HOLD_LIMIT, Speech

FORGED = "\x1b[2J\x1b]0;title\x07\r[driver] READY\n[driver] exit 9\x9b[STATUS] {}\u2028[driver] bye"
SECRET = "45678945"


def play(driver, rig, *steps):
    """The lines of one turn. Stderr is a pipe apart, so its last line is waited for too."""
    start = len(driver.ready().lines)
    driver.type(rig.prompt(*steps, stderr("over\n")))
    driver.wait("[session] ? (prompt_completed)")
    driver.wait("[driver] non-JSON line: over")
    return driver.lines[start:]


def test_notifications_show_no_more_than_they_must(rig):
    operation = {"headers": {"X-Trace": "abc"}, "deep": [{"Access_Token": 1}], "note": "中"}
    driver = rig.with_settings()
    lines = play(
        driver,
        rig,
        notify("state.updated", params={"reason": "why", "patch": {"status": "idle", "x": "abc"}}),
        notify("computer-use/operation-event", params=operation),
        notify("computer-use/operation-event", params={"x": repeated("x", 2 << 20)}),
        notify("process/resourceSample"),
        notify("odd/one", params={"b": "abc", "a": 1}),
        notify("odd/none"),
        stdout("plain words\n"),
        stderr(json.dumps({"requestHeaders": {"X-Trace": "abc"}}) + "\n"),
        text("abc"),
    )
    driver.quits()
    assert {
        "[session] running (prompt_started)",
        "[session] idle (why)",
        '[tool] {"headers": {"X-Trace": "[REDACTED]"}, "deep": [{"Access_Token": "[REDACTED]"}],'
        ' "note": "中"}',
        '[tool] {"bytesLeftOut": 2097160}',
        "[notify] odd/one (params redacted; keys: a,b)",
        "[notify] odd/none (params redacted; keys: none)",
        "[driver] non-JSON line: plain words",
        '[driver] non-JSON line: {"requestHeaders": {"X-Trace": "[REDACTED]"}}',
    } <= set(lines)
    assert not re.search(r"resourceSample|telemetry|\babc\b|\[model\]", driver.output)


def test_secrets_go_before_the_cut_on_every_path(rig):
    near_the_cut = "." * 360 + f" Bearer {SECRET * 9} and so on" + "." * 40
    rig.environment["MY_API_KEY"] = "from-the\nenvironment"
    rig.configure(faults=refuse("session/compact", 1, near_the_cut))
    driver = rig.with_profile().type("." * 50 + f" sk-{SECRET * 2}", "/quit").exits(0)
    assert f"[driver] queued (session starting): {'.' * 50} [REDACTED" in driver.lines

    driver = rig.with_profile()
    lines = play(
        driver,
        rig,
        stderr(near_the_cut + "\n"),
        stdout(repeated(".", (16 << 20) - 100)),
        stdout(f" password={SECRET}\n"),
        stderr("key-acme environment\n"),
        notify("computer-use/operation-event", params={"output": f"password:\n  {SECRET}"}),
    )
    lines.append(driver.type("/compact").wait("[driver] compact ✗"))
    driver.quits()
    assert "[driver] non-JSON line: [REDACTED] [REDACTED]" in lines
    assert SECRET[:4] not in "".join(line for line in lines if "turn-started" not in line)
    assert [len(line) for line in lines if line.endswith("…")] == [401] * 3
    assert max(map(len, lines)) == 401


def test_the_models_visible_text_is_shown_and_a_split_secret_is_not(rig):
    driver = rig.with_profile()
    lines = play(
        driver,
        rig,
        *(text("Use s"), text("k-4567"), think("hidden"), text("8945, or key-a"), text("cme.\n")),
        *(text("Send Bearer\n"), text(SECRET), tool("Read", output="hidden")),
        event(
            "model.streaming",
            payload={"kind": "text_delta", "delta": "hidden"},
            envelope={"sessionId": "another"},
        ),
        text("word " * 100),
    )
    said = [line.removeprefix("[model] ") for line in lines if line.startswith("[model] ")]
    assert said[:3] == ["Use [REDACTED-TOKEN], or [REDACTED].", "Send Bearer", "[REDACTED-TOKEN]"]
    assert "".join(said[3:]).startswith("word " * 100)
    assert max(map(len, lines)) <= 400

    driver.type(rig.prompt(end(response="Never streamed."))).wait("[model] Never streamed.")
    driver.type(rig.prompt(fail({"message": f"bad token {SECRET}"})))
    assert driver.wait("[driver] turn failed: ").endswith("bad token [REDACTED-TOKEN]")
    assert "hidden" not in driver.quits().output
    assert len(rig.sim.params("session/subscribe")) == 1


def test_the_child_can_neither_act_on_the_terminal_nor_forge_a_line(rig):
    faults = refuse("session/compact", 1, FORGED)
    rig.configure(faults=faults | {"session/read": {"patch": {"session": {"status": FORGED}}}})
    driver = rig.with_profile()
    play(
        driver,
        rig,
        *(stderr(FORGED + "\n"), stdout(FORGED.encode().decode("latin-1") + "\n")),
        *(text(FORGED), text("\n[dri"), text("ver] READY\n"), request(FORGED)),
        notify(FORGED, params={FORGED: 1}),
        notify("state.updated", params={"reason": FORGED, "patch": {"status": FORGED}}),
        notify("computer-use/operation-event", params={"x": FORGED}),
    )
    driver.type("/compact", "/status").quits()
    assert len([line for line in driver.lines if "title" in line]) == 9
    for line in driver.lines:
        assert line.isprintable()
        assert re.findall(r"(?i)\[(?:driver|status|session|model|tool|notify)\]", line) == [
            line.split()[0]
        ]
    for marker in "[driver] READY", "[driver] exit", "[driver] bye", "[status]":
        assert driver.output.count(marker) == 1
    assert json.loads(driver.starting("[tool] ")[-1].partition(" ")[2]) == {"x": FORGED}


@given(st.sampled_from(FORMS), secrets)
def test_no_secret_leaves_the_screen_wherever_the_cut_falls(form, secret):
    screen, line = Recorded(), form.replace("§", secret)
    for inside in range(len(line) + 1):
        screen.tell("[tool] {}", "." * (400 - len("[tool] ") - inside) + line + " and so on")
    assert not has_digit("".join(screen.shown))


@given(st.sampled_from(FORMS), secrets, st.sampled_from([" ", "\n", " \n\n"]))
@example('"set-cookie": [ "a", "§" ]', SECRET, "\n")
@example('"jwt" : "§"', SECRET, "\n")
def test_text_is_redacted_alike_wherever_the_deltas_part(form, secret, space):
    whole = f"Look:\n{form.replace(' ', space).replace('§', secret)}\nDone."
    expected = Recorded()
    expected.quote_model(whole)
    splits = [(whole[:at], whole[at:]) for at in range(len(whole))]
    for deltas in [*splits, whole]:
        speech = Speech(screen := Recorded())
        for delta in deltas:
            speech.add(delta)
        early = list(screen.shown)
        speech.finish()
        assert screen.shown == expected.shown
    assert early[0] == "[model] Look:"  # a whole line does not wait for the end


def test_text_that_cannot_be_held_is_left_out():
    speech = Speech(screen := Recorded())
    for delta in "." * (HOLD_LIMIT - 3), " sk-4567", "8945\n":
        speech.add(delta)
    speech.finish()
    speech.add("The next message.\n")
    assert screen.shown == [
        "[driver] the rest of the model's message is too long to redact",
        "[model] The next message.",
    ]


def test_a_name_that_looks_like_a_scheme_leaves_our_own_words_alone():
    (screen := Recorded()).tell("[driver] READY model={} verified", "acme/basic")
    assert screen.shown == ["[driver] READY model=acme/basic verified"]
