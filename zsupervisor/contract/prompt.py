"""The prompts. Only background is ever cut: an instruction is sent whole or refused."""

from collections.abc import Sequence

import msgspec

from .errors import Refusal
from .result import AgentReport, TaskResult
from .task import Continuation, TaskPackage
from .text import clip

PROMPT_LIMIT = 60_000
CONTEXT_LIMIT = 2_000
PREVIOUS_LIMIT = 4_000
_CUT = "…[truncated]"

_RULES = """\
HOW TO WORK
- Stay inside the execution directory, and keep to the allowed and forbidden paths.
- Run the tests that apply, and report truthfully what you ran and what happened.
- Do not declare your own work accepted. Whoever sent this task decides that.
- Do not settle these yourself: anything listed under OPEN DECISIONS, requirements that conflict,
  and a missing decision that would change visible behaviour. Put the question in "issues", set
  "needs_master_decision" to true, and finish all the work that does not depend on the answer."""

_REPAIR_RULES = """\
REPORT REPAIR ONLY
Your last answer could not be read as a report. Send the report again, and do nothing else.
Use no tools, edit no files, run no commands or tests again, and invent no facts.
If you are unsure whether a decision is needed, set "needs_master_decision" to true."""

_UNSENT = "This came earlier and never reached you. It applies too, unless the above overrules it."

_REPORT_FORMAT = """\
FINAL ANSWER
Your final answer must be one bare JSON object, with no prose or code fence, in this form:
{"summary": "What was done", "files_changed": ["src/example.py"], \
"tests": [{"command": "make check", "status": "passed", "details": "12 passed"}], \
"issues": [], "needs_master_decision": false}
All five keys are required. A test's "status" is "passed", "failed" or "not_run".
"needs_master_decision" is a JSON boolean, never a string."""


def task_prompt(task: TaskPackage, timeout_ms: int) -> str:
    """Raises `Refusal` if the prompt would be too long, as do the others."""
    return _assemble(_task(task, timeout_ms), _RULES)


def continuation_prompt(
    task: TaskPackage,
    timeout_ms: int,
    previous: TaskResult,
    request: Continuation,
    unsent: Sequence[Continuation] = (),
) -> str:
    """`unsent` is the feedback of earlier attempts that failed before their prompt went out."""
    if previous.error_code == "invalid_agent_report":
        return _assemble(
            _REPAIR_RULES,
            _section("ERROR", previous.summary),
            _section("CANDIDATE REPORT (unverified claims)", _excerpt(previous.report_candidate)),
            _feedback(request),
            _section("YOUR LAST ANSWER", clip(previous.zcode_output, PREVIOUS_LIMIT, _CUT)),
        )
    shown = ("status", *AgentReport.__struct_fields__)
    return _assemble(
        f"CONTINUATION (attempt {previous.attempt + 1})\n"
        "Carry on with the task below from the directory's present state.",
        _feedback(request),
        *(f"{_UNSENT}\n{_feedback(earlier)}" for earlier in reversed(unsent)),
        _section("PREVIOUS RESULT", _excerpt({name: getattr(previous, name) for name in shown})),
        _task(task, timeout_ms),
        _RULES,
    )


def _task(task: TaskPackage, timeout_ms: int) -> str:
    facts = (
        f"Workspace: {task.workspace}\n"
        f"Execution directory: {task.worktree_path or task.workspace}\n"
        f"Requested model: {task.model or 'the configured default'}\n"
        f"Time limit: {timeout_ms} ms"
    )
    return "\n\n".join(
        [
            _section(f"TASK {task.task_id}", facts),
            _section("OBJECTIVE", task.objective),
            _bullets("REQUIREMENTS", task.requirements),
            _bullets("ALLOWED PATHS", task.allowed_paths, "(any in the execution directory)"),
            _bullets("FORBIDDEN PATHS", task.forbidden_paths),
            _bullets("ACCEPTANCE CRITERIA", task.acceptance_criteria),
            _bullets("TEST COMMANDS", task.test_commands),
            _section("CONTEXT", clip(task.context or "(none)", CONTEXT_LIMIT, _CUT)),
        ]
    )


def _feedback(request: Continuation) -> str:
    extra = _bullets("ADDITIONAL REQUIREMENTS", request.additional_requirements)
    return f"{_section('FEEDBACK', request.feedback)}\n\n{extra}"


def _excerpt(value: object) -> str:
    return clip(msgspec.json.encode(value).decode(), PREVIOUS_LIMIT, _CUT)


def _bullets(title: str, items: Sequence[str], empty: str = "(none)") -> str:
    return _section(title, "\n".join(f"- {item}" for item in items) or empty)


def _section(title: str, body: str) -> str:
    return f"{title}\n{body}"


def _assemble(*sections: str) -> str:
    prompt = "\n\n".join([*sections, _REPORT_FORMAT])
    if len(prompt) > PROMPT_LIMIT:
        raise Refusal(
            "TASK_INVALID",
            f"the prompt would be {len(prompt):,} characters, over the limit of {PROMPT_LIMIT:,};"
            " split the task, or put long material in a file and name that",
        )
    return prompt
