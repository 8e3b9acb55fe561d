"""A request's size, event and record, and the answers that it takes."""

import hashlib
import json

import msgspec
import pytest
from msgspec import Raw

from zsupervisor.contract import interactions as rules
from zsupervisor.contract.errors import Refusal
from zsupervisor.contract.params import Reply

MIB = 1024 * 1024
CUT = "…[truncated]"


def kept(text):
    return rules.decode_params(rules.select_params(Raw(text)))


def stringify(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def record_of(params):
    return rules.new_record("1:r", "m", kept(json.dumps(params)), "now")


def event_of(**params):
    event = rules.request_event("t", record_of(params), "summary", "/file")
    event.seq = 10**6
    assert len(msgspec.json.encode(event)) <= 64_000
    return json.loads(msgspec.json.encode(event))


def test_size_and_hash_cover_what_json_stringify_writes():
    sent = b'{"input": {"z": "\\u00e9\\/\\u001f", "a": [1e+21, 1e-7, 0.1]}, "turnId": "t"}'
    written = '{"input":{"z":"é/\\u001f","a":[1e+21,1e-7,0.1]}}'.encode()
    record = rules.new_record("1:r", "m", kept(sent), "now")
    assert record.params_bytes == len(written)
    assert record.params_sha256 == hashlib.sha256(written).hexdigest()
    assert rules.fault_in_copy(record, rules.compact(record)) is None


@pytest.mark.parametrize("unit", ["x", "é", "😀", "\x01", "\\u"])
def test_the_limit_is_1_mib_however_the_text_was_escaped(unit):
    count, rest = divmod(MIB - len('{"input":""}'), len(stringify(unit)) - 2)
    largest = unit * count + "x" * rest
    assert record_of({"input": largest, "dropped": "x" * 100}).params_bytes == MIB
    with pytest.raises(rules.Oversized) as raised:
        record_of({"input": largest + "x"})
    assert raised.value.size == MIB + 1


def test_questions_are_lifted_from_the_input_only_if_absent():
    assert record_of({"input": {"questions": [1]}}).params["questions"] == [1]
    assert record_of({"input": {"questions": [1]}, "questions": [2]}).params["questions"] == [2]


def test_a_request_is_shown_whole_while_it_fits():
    room = 64_000 - len(stringify(event_of(input="")))
    assert event_of(input="x" * (room - 10))["details"]["input"] == "x" * (room - 10)
    assert event_of(input="x" * (room + 1))["details"]["preview"] is True


def test_a_preview_says_what_it_left_out():
    params = {"sessionId": "s", "toolCallId": "c", "toolName": "Write", "input": "é" * 40_000}
    details = event_of(**params)["details"]
    assert details == {
        "request_id": "1:r",
        "method": "m",
        "session_id": "s",
        "tool_call_id": "c",
        "preview": True,
        "tool_name": "Write",
        "input_preview": '"' + "é" * 9_992 + CUT,
        "input_bytes": 80_002,
        "full_request": {
            "task_id": "t",
            "request_id": "1:r",
            "file": "/file",
            "bytes": len(stringify(params)),
            "sha256": hashlib.sha256(stringify(params)).hexdigest(),
        },
    }


def preview(**params):
    return event_of(**{"input": "x" * 70_000, **params})["details"]


def test_a_previews_reason_has_1500_bytes():
    assert "reason_preview_truncated" not in preview(reason="é" * 750)
    cut = preview(reason="é" * 750 + "x")
    assert (cut["reason_preview_truncated"], len(cut["reason"].encode())) == (True, 1_500)


@pytest.mark.parametrize("key", ["options", "schema"])
def test_options_and_schema_are_whole_up_to_4000_bytes(key):
    assert preview(**{key: ["x" * 3_996]})[key] == ["x" * 3_996]
    cut = preview(**{key: ["x" * 3_997]})
    assert key not in cut
    assert len(cut[f"{key}_preview"].encode()) == 4_000


def test_questions_are_previewed_unless_the_input_holds_them():
    assert len(preview(questions=["x" * 5_000])["questions_preview"].encode()) == 4_000
    assert "questions_preview" not in preview(input={"questions": ["x" * 70_000]})


@pytest.mark.parametrize("unit", ['"', "\x01"])
@pytest.mark.parametrize("shape", [str, lambda text: [text]])
def test_a_preview_fits_however_badly_its_text_escapes(unit, shape):
    keys = [
        "sessionId",
        "toolCallId",
        "toolName",
        "reason",
        "input",
        "options",
        "schema",
        "questions",
    ]
    assert preview(**dict.fromkeys(keys, shape(unit * 20_000)))["preview"]


def fault(size=100, **changes):
    """Of a copy with these changes; `...` removes a key."""
    record = record_of({"input": "x" * (size - len('{"input":""}'))})
    copy = json.loads(rules.compact(record)) | changes
    text = json.dumps({key: value for key, value in copy.items() if value is not ...}, indent=1)
    return rules.fault_in_copy(record, text.encode())


def test_a_copy_without_size_and_hash_passes_up_to_32000_bytes():
    legacy = {"params_bytes": ..., "params_sha256": ...}
    assert fault(32_001) is fault(32_000, **legacy) is None
    assert fault(32_001, **legacy) == fault(params={}, **legacy) == "interaction_record_mismatch"


@pytest.mark.parametrize(
    "change",
    [
        {"params_bytes": ...},
        {"params_sha256": ...},
        {"params_bytes": 101},
        {"params_bytes": "100"},
        {"params_bytes": None, "params_sha256": None},
        {"params_sha256": "0" * 64},
        {"params": {}, "params_bytes": 2, "params_sha256": hashlib.sha256(b"{}").hexdigest()},
        {"request_id": "1:other"},
        {"method": "other"},
        {"state": "answered"},
    ],
)
def test_partial_mistyped_or_mismatched_metadata_is_a_fault(change):
    assert fault(**change)


def accept(answers):
    params = {"questions": [{"question": name} for name in "abcd"]}
    rules.check_reply("question", params, Reply("t", "1:r", "accept", answers))


LONGEST = {"a": "é" * 4_000, "b": "x" * 4_000, "c": "x" * 3_978}


def test_answers_may_fill_their_limits():
    assert len(stringify(LONGEST)) == 16_000
    accept(LONGEST)


@pytest.mark.parametrize(
    "answers",
    [None, {}, {"a": " "}, {"a": "x" * 4_001}, {"a": "x", "e": "x"}, LONGEST | {"c": "x" * 3_979}],
)
def test_answers_that_break_a_rule_are_refused(answers):
    with pytest.raises(Refusal, match="TASK_INVALID"):
        accept(answers)


@pytest.mark.parametrize(
    ("given", "summary"),
    [
        ({"command": "echo a rm b"}, "Bash: echo a rm b"),
        ({"command": "echo a\nrm b\n"}, r"Bash (2 lines): echo a\nrm b\n"),
        ({"command": r"echo a\nrm b"}, r"Bash: echo a\nrm b"),
        ({"command": "rm b\recho\ta\x1b[2K"}, r"Bash: rm b\recho\ta\x1b[2K"),
        ({"command": "x" * 194}, "Bash: " + "x" * 194),
        ({"command": "x" * 195}, "Bash: " + "x" * 193 + "…"),
        ({"command": "x" * 999 + "\nrm b"}, "Bash (2 lines): " + "x" * 183 + "…"),
        ({"command": "ls" + " " * 30_000 + "; rm b"}, "Bash: ls ; rm b"),
        ({"command": "ls" + " " * 90_000 + "; rm b"}, "Bash: ls …"),
        ({"command": "ls" + " " * 999 + "; rm b"}, "Bash: ls ; rm b"),
        ({"file_path": "/a"}, "Bash: /a"),
        ({"url": "a\nb"}, r'Bash: {"url":"a\nb"}'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_summary_never_passes_one_command_off_as_another(given, summary):
    assert rules.describe("permission", {"toolName": "Bash", "input": given}) == summary


@pytest.mark.parametrize("key", ["input", "options", "schema", "questions"])
def test_what_is_nested_more_than_64_deep_is_previewed(key):
    deepest = json.loads('[{"a":' * 32 + "1" + "}]" * 32)
    assert event_of(**{key: deepest})["details"][key] == deepest
    details = event_of(**{key: [deepest]})["details"]
    assert key not in details
    assert json.loads(details[f"{key}_preview"]) == [deepest]


def test_allowing_needs_an_option_whose_kind_starts_with_allow():
    def allow(*kinds):
        params = {"options": [{"kind": kind} for kind in kinds]}
        rules.check_reply("permission", params, Reply("t", "1:r", "allow"))

    allow("deny", "allow_project")
    with pytest.raises(Refusal, match="TASK_INVALID"):
        allow("deny", "disallow")
