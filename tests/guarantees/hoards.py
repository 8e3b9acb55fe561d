"""Children whose every message is within the limits, and who try to make them add up."""

from tests.guarantees.bad_child import HOLE, encode
from tests.guarantees.scenarios import BROKEN, FILLINGS, MIB, NO_REPORT, UNVERIFIED, scenario

LONGEST, LONG = "x" * 1_999_000 + "😀", "x" * 990_000 + "😀"


@scenario(runtimes=["codex"])
def small_questions_that_grow(child):
    """Each is small on the wire, and large as it is put to the host."""
    child.flood(600, child.question("r#", [{"label": "", "description": ""}] * 2_100))


@scenario(runtimes=["codex"])
def small_commands_that_grow(child):
    extras = {f"{number:x}": 0 for number in range(256, 7_000)}
    asked = child.permission("r#", "ls", additionalPermissions=extras, reason="")
    asked["params"]["reason"] = "x" * (65_520 - len(encode(asked)))
    child.flood(300, asked)


@scenario(runtimes=["codex"])
def waiting_questions_with_long_ids(child):
    child.flood(20, child.question("r#", ids=["x" * 1_000 + "😀"] * 900))


@scenario(runtimes=["codex"])
def waiting_patches_that_are_padded(child):
    for number in range(12):
        patch = child.patch(f"p{number}", "+a")
        patch["params"]["item"]["changes"][0]["padding"] = HOLE
        child.send(patch, FILLINGS["text"], 15 * MIB)
        child.send(child.patch_request(f"r{number}", f"p{number}"))


@scenario(runtimes=["zcode"])
def waiting_requests_with_long_keys(child):
    for number in range(8):
        child.send(child.permission(f"{number}{LONGEST}", "ls", id=f"r{number}"))


@scenario(UNVERIFIED, runtimes=["codex"], starts=False)
def a_thread_whose_fields_are_large(child):
    child.send(child.reply(child.serve_until("thread/start"), cwd=LONGEST, model=LONG))


@scenario(runtimes=["codex"])
def a_command_whose_every_field_is_large(child):
    names = ["itemId", "kind", "cwd", "reason", "environmentId", "threadId"]
    child.send(child.permission("r", LONGEST, **dict.fromkeys(names, LONGEST)))
    child.wait_for_answers(1)


def fill_the_waiting_room(child):
    for number in range(4):
        child.send(child.permission(f"w{number}", LONG))
    for number, size in enumerate([6, 15]):
        padded = child.permission(f"p{number}", "ls", padding=HOLE)
        child.send(padded, FILLINGS["text"], size * MIB)


@scenario(runtimes=["codex"])
def all_that_is_kept_and_then_large_frames(child):
    child.send(child.patch("p", HOLE), FILLINGS["text"], 15 * MIB)
    said = {"type": "agentMessage", "id": LONG, "text": LONGEST}
    child.send(child.event("item/completed", item=said))
    fill_the_waiting_room(child)
    child.send(child.permission("r", LONGEST, reason=LONG))
    child.send(child.event("item/completed", item=said, padding=HOLE), FILLINGS["text"])
    child.send(child.patch("q", HOLE), FILLINGS["wide text"])
    child.send(child.patch_request("s", "q"))


@scenario(NO_REPORT, runtimes=["codex"])
def a_kept_patch_and_then_the_widest_answer(child):
    child.send(child.patch("p", HOLE), FILLINGS["text"], 15 * MIB)
    for message in child.ending("😀" * 2_000_000):
        child.write(encode(message, ensure_ascii=False) + b"\n")


@scenario(BROKEN, runtimes=["zcode"])
def all_that_is_kept_and_then_a_large_ending(child):
    child.send(child.event("session.updated", taskId="a", status="running", taskKind="agent"))
    child.send(*child.ending(""))
    turn = "x" * 1_000 + "😀#"
    usage = {"x" * 16_000 + "😀#": 0}
    child.flood(990, child.started(turn), *child.ending("", turn, usage=usage))
    child.flood(2_000, child.event("session.updated", taskId=turn, status="done", taskKind="agent"))
    child.send(child.started("long"))
    child.send(*child.ending(LONGEST, "long"))
    child.send(child.started("u"))
    fill_the_waiting_room(child)
    fields = dict.fromkeys(["inputId", "resultType", "response"], LONGEST)
    child.send(child.event("turn.completed", "u", padding=HOLE, **fields), FILLINGS["text"])
