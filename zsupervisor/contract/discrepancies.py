"""Where a result's `verification` contradicts the agent. Takes plain JSON, so it loads fast."""

from __future__ import annotations

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from typing import Any

_ABOUT_FILES = {
    "path_violations": "Changed, though the task's paths do not allow it",
    "unreported_files": "Changed, but not in the agent's report",
    "unchanged_claims": "Reported as changed, but not changed",
}


def discrepancies(result: dict[str, Any]) -> dict[str, list[str]]:
    """The paths or commands concerned, under a heading for each kind that occurred."""
    seen = result["verification"]
    found = {heading: seen[key] for key, heading in _ABOUT_FILES.items() if seen[key]}
    claims = {test["command"].strip(): test["status"] for test in result["tests"]}
    for test in seen["tests"] or ():
        claim = claims.get(test["command"].strip())
        if test["exit_code"] != 0 and claim != "failed":
            heading = "Reported as passed, but" if claim == "passed" else "No failure reported, but"
            found.setdefault(f"{heading} did not pass when the daemon ran it", []).append(
                f"{test['command']} ({describe_exit(test['exit_code'])})"
            )
    return found


def describe_exit(code: int | None) -> str:
    return "did not finish" if code is None else f"exit {code}"
