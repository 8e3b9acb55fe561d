"""Children that never stop, each for long enough to show if the daemon keeps what they send."""

from functools import partial

from tests.guarantees.bad_child import HOLE, encode
from tests.guarantees.scenarios import BROKEN, FILLINGS, MIB, scenario

WIDE = "x" * 190 + "😀#"


@scenario()
def a_flood_of_text(child):
    child.flood(300_000, child.delta("x"), child.delta(""))


@scenario()
def a_flood_of_wide_text(child):
    child.flood(6_000, child.delta("x" * 1_999 + "😀"))


@scenario()
def a_flood_of_tools(child):
    child.flood(150_000, child.tool(WIDE, WIDE))


@scenario()
def a_flood_of_turn_starts(child):
    child.flood(100_000, child.started(), child.started("t#"))


@scenario()
def a_flood_of_withdrawals(child):
    child.flood(40_000, child.withdrawal("x" * 1_000 + "😀#"))


@scenario(BROKEN, runtimes=["zcode"])
def a_flood_of_subagents(child):
    job = {"taskId": "x" * 1_000 + "😀#", "status": "done", "taskKind": "agent"}
    child.flood(40_000, child.event("session.updated", **job))
    child.send(child.failure("enough"))


@scenario(BROKEN, runtimes=["zcode"])
def a_flood_of_turns(child):
    child.send(child.event("session.updated", taskId="a", status="running", taskKind="agent"))
    child.send(*child.ending(""))
    usage = {f"{name}#": 0 for name in range(100)}
    child.flood(30_000, child.started(WIDE), *child.ending("", WIDE, usage=usage))
    child.send(child.started("last"))
    child.send(child.event("turn.failed", "last"))


@scenario(runtimes=["codex"])
def a_flood_of_patches(child):
    child.flood(60, child.patch("p#", "x" * 900_000 + "😀"))
    child.flood(300, child.patch_request("r#", "p#"), child.patch_request("s#", "p59"))


@scenario(runtimes=["codex"])
def a_flood_of_retries(child):
    error = {"message": "jwt:[]" * 100_000 + "😀"}
    child.flood(200, child.event("error", error=error, willRetry=True))


@scenario()
def a_flood_of_unknown_requests(child):
    child.flood(20_000, {"id": "r#", "method": "unknown"})
    child.wait_for_answers(20_000)


@scenario()
def a_flood_of_large_unknown_requests(child):
    for number in range(12):
        child.send({"id": number, "method": "unknown", "params": HOLE}, FILLINGS["text"])
        child.wait_for_answers(number + 1)


@scenario("cancelled")
def a_flood_of_distinct_requests(child):
    child.flood(2_000, child.permission("r#", "ls"))
    child.wait_for_answers(2_000 - 64)
    child.hang()


@scenario()
def a_flood_of_one_request(child):
    child.flood(100, child.permission("r", "x" * 1_000_000 + "😀", id="i#"))


@scenario()
def a_flood_of_large_requests(child):
    child.flood(100, child.permission("r#", "sh -c " + "x" * 1_000_000 + "😀"))


@scenario()
def a_flood_of_padded_requests(child):
    for number in range(12):
        child.send(child.permission(f"r{number}", "ls") | {"padding": HOLE}, FILLINGS["text"])


@scenario(runtimes=["zcode"])
def a_flood_of_intricate_requests(child):
    for number in range(40):
        size = 1_000_000 if number % 4 else 29_000
        child.send(child.permission(f"r{number}", HOLE), FILLINGS["tiny items"], size)


@scenario()
def a_flood_of_approved_requests(child):
    for number in range(10_100):
        child.send(child.permission(f"r{number}{'x' * 400}😀", child.APPROVED))
        child.wait_for_answers(number - 30)
    child.wait_for_answers(10_100)


@scenario()
def a_flood_of_withdrawn_requests(child):
    for number in range(150):
        child.send(child.permission(f"r{number}", "x" * 1_000_000))
        child.send(child.withdrawal(f"r{number - 2}"))


@scenario("cancelled")
def large_requests_withdrawn_at_once(child):
    for number in range(20):
        asked = child.permission(f"r{number}", "x" * 100_000)
        child.write(b"%b\n%b\n" % (encode(asked), encode(child.withdrawal(f"r{number}"))))
    child.send(child.permission("last", "x" * 100_000))
    child.hang()


def as_waiting_requests(filling, size, child):
    for number in range(6):
        child.send(child.permission(f"r{number}", HOLE), filling, size)


for what, filling in FILLINGS.items():
    for size in 1, 6:  # the most that is kept, and that is weighed
        misdeed = partial(as_waiting_requests, filling, size * MIB - 1_000)
        scenario(name=f"requests of {size} MiB of {what}")(misdeed)


@scenario(runtimes=["zcode"])
def a_flood_of_failures_of_another_turn(child):
    text = "\ufdfa" * 2_048  # normalised, each is 18 characters
    error = dict.fromkeys(["type", "code", "message"], text)
    failure = child.event("turn.failed", inputId="other", error=error)
    child.write((encode(failure, ensure_ascii=False) + b"\n") * 300)
    child.flood(10_000, child.event("turn.failed", inputId="other", error={}))


@scenario(runtimes=["codex"])
def a_flood_of_commands_that_are_slow_to_split(child):
    child.flood(100, child.permission("r#", "😀" + "x" * 16_000))


@scenario(runtimes=["zcode"])
def a_flood_of_requests_with_junk_options(child):
    asked = child.permission("r#", "ls")
    asked["params"]["options"] = [0] * 19_900
    child.flood(300, asked)
