"""A task's result for a person: the agent's claims, what the daemon saw, and what to do next."""

from __future__ import annotations

import sys

from ..contract.discrepancies import describe_exit, discrepancies
from ..contract.feedback_text import name_model
from .command import Exit
from .screen import TONES, Screen, age

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from ..control.connection import Json
    from .command import Command

EXITS = {
    "completed": Exit.OK,
    "failed": Exit.FAILED,
    "waiting_for_master": Exit.WAITING_FOR_MASTER,
    "cancelled": Exit.CANCELLED,
}
_ITEMS_SHOWN = 20
_TAIL_LINES = 8


def show_result(command: Command, result: Json) -> None:
    command.show(result, lambda _: _render(command, Screen(), result))
    if command.options.json:
        sys.stdout.flush()
        screen = Screen(sys.stderr)
        screen.say(*render_alarm(screen, result))


def _render(command: Command, screen: Screen, result: Json) -> Iterator[str]:
    task_id, status = result["task_id"], result["status"]
    contradicted = render_alarm(screen, result)
    title = f"{task_id}: {status}" + (", but CONTRADICTED (see below)" if contradicted else "")
    yield from screen.wrap(title, "alarm" if contradicted else TONES[status])
    yield from screen.wrap(", ".join(_facts(result)), "dim")
    yield ""
    yield from screen.wrap(result["summary"])
    if status in ("completed", "waiting_for_master"):
        claimed = [f"{test['status']}: {test['command']}" for test in result["tests"]]
        yield from _section(screen, "Issues", result["issues"], limit=None)
        yield from _section(screen, "Tests, as the agent reports them", claimed)
    yield from _observed(screen, result)
    if hints := _next_steps(command, result):
        yield ""
        yield from (
            screen.paint(f"{label + ':':<10}{hint}", "dim") for label, hint in hints.items()
        )
    yield from contradicted  # last, where the eye comes to rest


def _facts(result: Json) -> Iterator[str]:
    yield f"attempt {result['attempt']}"
    if result["started_at"]:
        yield age(result["started_at"], result["finished_at"])
    if model := result.get("model"):
        yield name_model(model, model["effective_reasoning_level"])
    if tokens := (result.get("usage") or {}).get("total_tokens"):
        yield f"{tokens:,} tokens"


def _observed(screen: Screen, result: Json) -> Iterator[str]:
    seen = result["verification"]
    if seen["changed_files"] is None:
        title = "Files changed, as the agent reports them (not checked)"
        yield from _section(screen, title, result["files_changed"])
    else:
        yield from _section(screen, "Files changed (checked)", seen["changed_files"] or ["none"])
    if seen["tests"]:
        yield from ("", screen.paint("Tests, as the daemon ran them", "bold"))
    for test in seen["tests"] or ():
        passed = test["exit_code"] == 0
        verdict = "passed" if passed else f"failed ({describe_exit(test['exit_code'])})"
        yield from screen.wrap(
            f"{verdict}: {test['command']}", None if passed else "red", first="  "
        )
        for line in () if passed else test["output_tail"].splitlines()[-_TAIL_LINES:]:
            yield screen.line(f"    │ {line.expandtabs(4)}", "dim")


def _next_steps(command: Command, result: Json) -> dict[str, str]:
    task_id, attempt = result["task_id"], ("--attempt", str(result["attempt"]))
    which = attempt if vars(command.options).get("attempt") else ()
    steps = {}
    if result["verification"]["changed_files"]:
        steps["Review"] = command.hint("diff", task_id, *which)
    if result["status"] == "failed" and result["started_at"]:
        steps["Diagnose"] = command.hint("logs", task_id, *which)
    if result.get("error_code") == "cleanup_failed":
        steps["Clean up"] = command.hint("cancel", task_id)
    elif result["status"] == "failed":
        steps["Retry"] = command.hint("continue", task_id, "Try again")
    elif result["status"] == "waiting_for_master":
        steps["Decide"] = command.hint("continue", task_id, "YOUR DECISION")
    return steps


def render_alarm(screen: Screen, result: Json) -> list[str]:
    if not (found := discrepancies(result)):
        return []
    lines = screen.wrap("CONTRADICTED by what the daemon saw", "alarm", first="!! ", rest="!! ")
    for heading, items in found.items():
        lines += screen.wrap(f"{heading}:", "red", first="!! ", rest="!! ")
        for item in _first(items, _ITEMS_SHOWN):
            lines += screen.wrap(item, "red", first="!!   ", rest="!!   ")
    return ["", *lines]


def _section(
    screen: Screen, title: str, items: Sequence[str], limit: int | None = _ITEMS_SHOWN
) -> Iterator[str]:
    if items:
        yield from ("", screen.paint(title, "bold"))
    for item in _first(items, limit or len(items)):
        yield from screen.wrap(item, first="  ", rest="    ")


def _first(items: Sequence[str], limit: int) -> Sequence[str]:
    more = len(items) - limit
    return [*items[:limit], f"… and {more:,} more (--json lists all)"] if more > 0 else items
