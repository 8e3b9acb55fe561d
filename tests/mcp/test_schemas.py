"""What the tools list, and which arguments they take."""

import json

import pytest
from jsonschema import Draft202012Validator

LISTS = "requirements allowed_paths forbidden_paths acceptance_criteria test_commands"

# Each tool's required and optional arguments. The last word of most is our addition to
# codex-zcode-bridge's interface; nothing that it takes may go, or become required.
ARGUMENTS = {
    "zcode_task": (
        f"task_id workspace objective {LISTS}",
        "context model worktree_path timeout_ms profile after",
    ),
    "zcode_status": ("task_id", ""),
    "zcode_feedback": ("task_id", ""),
    "zcode_result": ("task_id", ""),
    "zcode_continue": ("task_id feedback", "additional_requirements operation_id"),
    "zcode_cancel": ("task_id", ""),
    "zcode_events": ("task_id", "after_seq limit wait_ms view max_bytes"),
    "zcode_interaction_reply": ("task_id request_id decision", "answers reason"),
    "zcode_doctor": ("", ""),
    "zcode_model_catalog": ("workspace", "profile"),
    "zcode_default_model": ("", "profile"),
    "zcode_clear_default_model": ("", "profile"),
    "zcode_set_default_model": ("provider_id model_id", "reasoning_level profile"),
    "zcode_wait": ("task_ids", "until wait_ms"),
    "zcode_list": ("", "status since limit cursor"),
}

# Well formed, and refused by the daemon or harmless, so that no task ever starts.
BASE = {
    "zcode_task": {"task_id": "x", "workspace": "/no/such/place", "objective": "x"}
    | {name: [] for name in LISTS.split()},
    "zcode_events": {"task_id": "absent"},
    "zcode_continue": {"task_id": "absent", "feedback": "x"},
    "zcode_interaction_reply": {"task_id": "absent", "request_id": "1:x", "decision": "deny"},
    "zcode_wait": {"task_ids": ["absent"]},
    "zcode_list": {},
}


def test_the_tools_and_their_arguments(host):
    listed = {}
    for name, tool in host.tools.items():
        schema = tool["inputSchema"]
        required = set(schema["required"])
        listed[name] = [required, schema["properties"].keys() - required]
    assert listed == {
        name: [set(words.split()) for words in groups] for name, groups in ARGUMENTS.items()
    }


def test_schemas_are_valid_flat_and_free_of_python(host):
    for tool in host.tools.values():
        for schema in (tool["inputSchema"], tool["outputSchema"]):
            Draft202012Validator.check_schema(schema)
            assert schema["type"] == "object"
            assert not any(mark in json.dumps(schema) for mark in ("$ref", "$defs", "\\Z", '"x-'))
        assert all("type" in field for field in tool["inputSchema"]["properties"].values())
        assert "null" not in json.dumps(tool["inputSchema"])
        assert not Draft202012Validator(tool["outputSchema"]).is_valid({})


def test_only_tools_that_change_nothing_are_marked_read_only(host):
    changing = {
        name for name, tool in host.tools.items() if not tool["annotations"]["readOnlyHint"]
    }
    verbs = "task continue cancel interaction_reply set_default_model clear_default_model"
    assert changing == {f"zcode_{verb}" for verb in verbs.split()}
    assert not host.tools["zcode_continue"]["annotations"]["idempotentHint"]


def test_the_guidance_is_short_enough_that_hosts_do_not_cut_it(host, tuned_host):
    assert "spare" in tuned_host.welcome["instructions"]
    texts = [host.welcome["instructions"], *(tool["description"] for tool in host.tools.values())]
    assert all(100 < len(text.encode()) < 2_000 for text in texts)


@pytest.mark.parametrize("tool", ARGUMENTS)
def test_an_unknown_key_is_named(host, tool):
    assert "'colour'" in host.violation(tool, **BASE.get(tool, {}), colour="red")


@pytest.mark.parametrize("key", ARGUMENTS["zcode_task"][0].split())
def test_a_missing_key_is_named(host, key):
    rest = {name: value for name, value in BASE["zcode_task"].items() if name != key}
    assert f"missing key `{key}`" in host.violation("zcode_task", **rest)


LIMITS = [
    ("zcode_task", "task_id", ["a", "A" * 64, "0_-"], ["", "A" * 65, "-a", "a/b", "é", 7]),
    ("zcode_task", "objective", ["."], ["", " \n"]),
    (
        "zcode_task",
        "timeout_ms",
        [60_000, 14_400_000, 6e4],
        [59_999, 14_400_001, "60000", 60_000.5],
    ),
    ("zcode_task", "requirements", [[""]], ["x", [1], None]),
    (
        "zcode_task",
        "model",
        [{"provider_id": "a", "model_id": "b", "reasoning_level": "c"}],
        ["a/b", {"provider_id": "a"}, {"provider_id": "a", "model_id": "b", "mode": "yolo"}],
    ),
    ("zcode_continue", "feedback", ["."], [" "]),
    ("zcode_continue", "operation_id", ["x", "x" * 128], ["", "x" * 129]),
    ("zcode_events", "after_seq", [0, 2**53 - 1], [-1, 2**53, 1e300]),
    ("zcode_events", "limit", [1, 200, 200.0], [0, 201, 201.0, True]),
    ("zcode_events", "wait_ms", [0, 25_000], [-1, 25_001]),
    ("zcode_events", "view", ["raw", "summary"], ["full"]),
    ("zcode_events", "max_bytes", [1_024, 33_554_432], [1_023, 33_554_433]),
    ("zcode_interaction_reply", "request_id", ["x", "x" * 512], ["", "x" * 513]),
    ("zcode_interaction_reply", "decision", ["allow", "deny", "accept", "decline"], ["yes"]),
    ("zcode_interaction_reply", "reason", ["", "好" * 2_000], ["x" * 2_001]),
    ("zcode_interaction_reply", "answers", [{"q": "a"}], [{"q": 1}, ["a"]]),
    ("zcode_wait", "task_ids", [["a"], ["a"] * 1_000], [[], ["a"] * 1_001, "a"]),
    ("zcode_list", "limit", [1, 1_000], [0, 1_001]),
]


@pytest.mark.parametrize(
    ("tool", "key", "inside", "outside"), LIMITS, ids=[f"{row[0]}.{row[1]}" for row in LIMITS]
)
def test_limits_on_both_sides(host, tool, key, inside, outside):
    for value in inside:
        arguments = BASE[tool] | {key: value}
        Draft202012Validator(host.tools[tool]["inputSchema"]).validate(arguments)
        _, text, answer_of_the_daemon = host.raw(tool, **arguments)
        assert answer_of_the_daemon, text
    for value in outside:
        assert key in host.violation(tool, **BASE[tool] | {key: value})


def test_a_task_id_may_not_end_in_a_newline(host):
    _, text, _ = host.raw("zcode_status", task_id="a\n")
    assert text.startswith("Input validation error")


def test_the_bridges_scan_cursor_is_accepted(host):
    refusal = host.refusal("zcode_events", task_id="absent", scan_cursor="anything")
    assert refusal.startswith("TASK_NOT_FOUND")


def test_an_unknown_tool_is_a_protocol_error(host):
    for name in ("daemon_pause", "zcode_progress_probe"):
        assert host.receive(host.begin(name))["error"]["code"] == -32602
