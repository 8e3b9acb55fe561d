import pytest
from msgspec.structs import replace

from zsupervisor.contract.errors import Refusal
from zsupervisor.contract.prompt import continuation_prompt, task_prompt
from zsupervisor.contract.report import extract_report
from zsupervisor.contract.result import TaskResult, Verification
from zsupervisor.contract.task import Continuation, Model, TaskPackage

LISTS = ["requirements", "allowed_paths", "forbidden_paths", "acceptance_criteria", "test_commands"]
TASK = TaskPackage(
    task_id="the-id",
    workspace="/the/project",
    worktree_path="/the/tree",
    objective="the objective",
    context="the context",
    model=Model("acme", "m1"),
    **{name: [f"the {name}"] for name in LISTS},
)
PREVIOUS = TaskResult(
    task_id="the-id",
    status="completed",
    attempt=1,
    summary="the summary",
    files_changed=[],
    tests=[],
    issues=["the issue"],
    needs_master_decision=False,
    zcode_output="the raw answer",
    exit_code=0,
    session_id=None,
    started_at=None,
    finished_at=None,
    verification=Verification(None, None, None, None, None),
)
INVALID = replace(PREVIOUS, error_code="invalid_agent_report", report_candidate={"issues": ["hm"]})
REQUEST = Continuation("the-id", "the feedback", ("the extra",))
CUT = "…[truncated]"


def continued(previous=PREVIOUS, request=REQUEST):
    return continuation_prompt(TASK, 90_000, previous, request)


@pytest.mark.parametrize("prompt", [task_prompt(TASK, 90_000), continued()], ids=["first", "later"])
def test_a_prompt_carries_the_whole_task_its_rules_and_a_valid_example(prompt):
    facts = ["the-id", "/the/project", "/the/tree", "acme/m1", "90000", "the objective"]
    rules = ["Stay inside", "Run the tests", "own work accepted", "OPEN DECISIONS", "bare JSON"]
    for words in *facts, "the context", *(f"the {name}" for name in LISTS), *rules:
        assert words in prompt
    assert extract_report(prompt[prompt.index("FINAL ANSWER") :]).tests


def test_a_continuation_adds_the_previous_result_and_the_feedback():
    for words in "the summary", "the issue", "the feedback", "the extra":
        assert words in continued()


def test_a_repair_asks_for_the_report_alone():
    prompt = continued(INVALID)
    given = ["the summary", '"hm"', "unverified", "the raw answer", "the feedback"]
    for words in *given, "no tools", "invent no facts", "unsure", "FINAL ANSWER":
        assert words in prompt
    for words in "the objective", "the test_commands", "Run the tests":
        assert words not in prompt


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda text: task_prompt(replace(TASK, context=text), 1), 2_000),
        (lambda text: continued(replace(INVALID, zcode_output=text)), 4_000),
    ],
)
def test_background_is_cut_with_a_mark(build, limit):
    assert "ж" * limit in build("ж" * limit)
    assert "ж" * (limit - len(CUT)) + CUT in build("ж" * (limit + 1))


@pytest.mark.parametrize(
    "previous",
    [
        replace(PREVIOUS, summary="ж" * 100_000),
        replace(INVALID, report_candidate={"summary": "ж" * 100_000}),
    ],
    ids=["result", "candidate"],
)
def test_the_previous_result_is_cut_too(previous):
    prompt = continued(previous)
    assert 3_900 < prompt.count("ж") < 4_000
    assert f"ж{CUT}" in prompt


@pytest.mark.parametrize(
    "build",
    [
        lambda text: task_prompt(replace(TASK, objective=text), 1),
        *(lambda text, n=name: task_prompt(replace(TASK, **{n: [text]}), 1) for name in LISTS),
        lambda text: continued(request=replace(REQUEST, feedback=text)),
        lambda text: continued(request=replace(REQUEST, additional_requirements=(text,))),
        lambda text: continued(INVALID, replace(REQUEST, feedback=text)),
    ],
)
def test_an_instruction_is_sent_whole_or_refused(build):
    longest = "ж" * (60_001 - len(build("ж")))
    assert longest in build(longest)
    with pytest.raises(Refusal, match="TASK_INVALID"):
        build(longest + "ж")
