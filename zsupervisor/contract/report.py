"""Finding the AgentReport in a model's final answer. Nothing is ever made up."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from .errors import AttemptError
from .result import AgentReport
from .text import without_escaped_quotes

SCAN_LIMIT = 400_000
REPORT_BYTES = 2_000_000
LISTED_LIMIT = 100_000  # strings in its lists: a tiny one takes twenty times its size
_Fields = msgspec.defstruct(
    "_Fields", [(name, msgspec.Raw, msgspec.Raw()) for name in AgentReport.__struct_fields__]
)
_STRUCTURE = re.compile(r'\\[\\"]|[{}"]')  # only these two escapes could hide a string's end


class InvalidReport(AttemptError):
    def __init__(self, problem: str, candidate: dict[str, Any] | None) -> None:
        super().__init__("invalid_agent_report", f"The final answer is no valid report: {problem}")
        self.candidate = candidate


def extract_report(response: str) -> AgentReport:
    """The first valid object, wherever prose or fences put it. Raises `InvalidReport`."""
    problem, last = "it holds no JSON object", None
    for text in chain([response], _top_level_objects(response[:SCAN_LIMIT])):
        try:
            parsed = msgspec.json.decode(text, type=_Fields)
        except (msgspec.DecodeError, RecursionError):
            continue
        if excess := _excess(parsed):
            problem, last = excess, None
            continue
        try:
            return msgspec.json.decode(text, type=AgentReport)
        except msgspec.ValidationError as error:
            problem, last = str(error), parsed
    raise InvalidReport(problem, None if last is None else _well_typed_fields(last))


def _top_level_objects(text: str) -> Iterator[str]:
    depth = start = 0
    in_string = False
    for match in _STRUCTURE.finditer(text):
        token = match[0]
        if token == '"' and depth:
            in_string = not in_string
        elif token == "{" and not in_string:
            start = start if depth else match.start()
            depth += 1
        elif token == "}" and depth and not in_string:
            depth -= 1
            if not depth:
                yield text[start : match.end()]


def _excess(parsed: msgspec.Struct) -> str | None:
    fields = msgspec.structs.asdict(parsed)
    if sum(map(len, fields.values())) > REPORT_BYTES:
        return f"it takes over {REPORT_BYTES:,} bytes"
    lists = b"".join(raw for name, raw in fields.items() if name != "summary")
    if without_escaped_quotes(lists).count(b'"') > 2 * LISTED_LIMIT:
        return f"its lists hold over {LISTED_LIMIT:,} strings, counting keys"
    return None


def _well_typed_fields(parsed: msgspec.Struct) -> dict[str, Any]:
    fields = {}
    for field in msgspec.structs.fields(AgentReport):
        with suppress(msgspec.DecodeError):
            value = msgspec.json.decode(getattr(parsed, field.name), type=field.type)
            fields[field.name] = msgspec.to_builtins(value)
    return fields
