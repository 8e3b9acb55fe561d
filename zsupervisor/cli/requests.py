"""What a task is asking for: finding it, showing all of it, and replying."""

from __future__ import annotations

import json

from ..contract.errors import Refusal
from .screen import count

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..control.connection import Json
    from .command import Command
    from .screen import Screen

_PAGE = 200
_GUTTER = "  │ "


class Request:
    """A permission, a plan or questions, with nothing cut from it."""

    def __init__(self, command: Command, task_id: str, details: Json) -> None:
        self._command = command
        self.task_id = task_id
        self.id: str = details["request_id"]
        self._params = _whole_params(details)
        schema = self._params.get("schema")
        if details["method"].endswith("requestPermission"):
            self.kind = "permission"
        elif isinstance(schema, dict) and schema.get("interaction") == "plan_approval":
            self.kind = "plan"
        else:
            self.kind = "question"

    @property
    def questions(self) -> dict[str, dict[str, str]]:
        """Each question's text, with the description of each choice under its label."""
        return {
            question["question"]: {
                choice["label"]: str(choice.get("description") or "")
                for choice in _having(question.get("options"), "label")
            }
            for question in _having(self._params.get("questions"), "question")
        }

    @property
    def grant_hint(self) -> str:
        """The command that says yes, or answers."""
        if self.kind != "question":
            return self._command.hint("approve", self.task_id, self.id)
        answers = ["-a", "TEXT"] * len(self.questions)
        return self._command.hint("answer", self.task_id, self.id, *answers)

    def render(self, screen: Screen) -> list[str]:
        asks = {
            "permission": f"asks to use {self._params.get('toolName', 'a tool')}",
            "plan": "asks you to approve its plan",
            "question": "has a question",
        }
        lines = [*screen.wrap(f"{self.task_id} {asks[self.kind]}", "yellow"), *self._body(screen)]
        if len(lines) >= screen.height:
            note = f"The request is {count(len(lines), 'line')} long: scroll up to see its start."
            lines += screen.wrap(note, "yellow")
        return lines

    def advice(self, screen: Screen) -> list[str]:
        """The commands that reply."""
        denial = self._command.hint("deny", self.task_id, self.id)
        return [screen.paint(f"  {hint}") for hint in (self.grant_hint, denial)]

    def grant(self, answers: dict[str, str] | None = None) -> Json:
        return self._reply("allow" if self.kind == "permission" else "accept", answers=answers)

    def refuse(self, reason: str | None = None) -> Json:
        return self._reply("deny" if self.kind == "permission" else "decline", reason=reason)

    def _reply(self, decision: str, **more: object) -> Json:
        return self._command.call(
            "interaction_reply", task_id=self.task_id, request_id=self.id, decision=decision, **more
        )

    def _body(self, screen: Screen) -> Iterator[str]:
        if self.kind == "question":
            for question, choices in self.questions.items():
                yield from screen.wrap(question, "bold", first=_GUTTER, rest=_GUTTER)
                for number, (label, meaning) in enumerate(choices.items(), 1):
                    text = f"{label}: {meaning}" if meaning else label
                    yield from screen.wrap(text, first=f"{_GUTTER}  {number}) ", rest=_GUTTER)
            return
        given = self._params.get("input")
        parts = list(given.items()) if isinstance(given, dict) else [("input", given)]
        if reason := self._params.get("reason"):
            parts.insert(0, ("reason", reason))
        for name, value in parts:
            yield screen.paint(f"  {name}", "dim")
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            # A line of its own gets a bar, and one that was only wrapped gets a dotted one.
            for line in text.removesuffix("\n").split("\n"):
                tone = "bold" if name in ("command", "file_path") else None
                yield from screen.wrap(line, tone, first=_GUTTER, rest="  ┊ ")


def pending_requests(command: Command, task_id: str) -> list[Request]:
    """Oldest first. Their events are looked for from the end of the log, where they mostly are."""
    status = command.call("task_status", task_id=task_id)
    found: dict[str, Json | None] = dict.fromkeys(status["pending_requests"])
    end = status["observation"]["evidence"]["last_event_seq"] or 0
    while end and None in found.values():
        end = max(0, end - _PAGE)
        page = command.call("task_events", task_id=task_id, after_seq=end, limit=_PAGE)
        for event in page["events"]:
            if event["type"] == "interaction_requested" and event["details"]["request_id"] in found:
                found[event["details"]["request_id"]] = event["details"]
    return [Request(command, task_id, details) for details in found.values() if details]


def _whole_params(details: Json) -> Json:
    if not details.get("preview"):
        return details
    path = details["full_request"]["file"]
    try:
        with open(path, "rb") as file:
            return dict(json.load(file)["params"])
    except (OSError, ValueError, LookupError, TypeError):
        raise Refusal("TASK_STATE", f"the request cannot be read in full from {path}") from None


def _having(items: object, key: str) -> list[Json]:
    """The objects in a list that have text under `key`: a runtime may send anything."""
    listed = items if isinstance(items, list) else []
    return [item for item in listed if isinstance(item, dict) and isinstance(item.get(key), str)]
