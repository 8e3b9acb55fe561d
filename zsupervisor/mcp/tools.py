"""One operation as a tool: its listing, its arguments and its results."""

from typing import Any, Generic

import msgspec
from mcp import types
from msgspec.structs import replace

from ..contract.feedback import Snapshot
from ..contract.feedback_text import render_snapshot
from ..contract.operations import EVENTS, Operation, P, R
from ..contract.params import WaitQuery
from ..contract.task import HostOptions, Output
from ..contract.validation import explain
from .guide import ENTRIES, WAIT_CAP_MS
from .schemas import Failure, Problem, input_schema, output_schema


class InvalidArguments(Exception):
    """The arguments break the tool's input schema."""


class Tool(Generic[P, R]):
    def __init__(self, name: str, operation: Operation[P, R]) -> None:
        entry = ENTRIES[operation]
        self.operation = operation
        self.listing = types.Tool(
            name=name,
            title=entry.title,
            description=entry.description,
            input_schema=input_schema(operation.params),
            output_schema=output_schema(operation.result),
            annotations=types.ToolAnnotations(
                read_only_hint=not operation.mutates,
                destructive_hint=entry.destructive,
                idempotent_hint=entry.idempotent,
                open_world_hint=entry.open_world,
            ),
        )

    def parse(self, arguments: dict[str, Any], host: HostOptions) -> P:
        """The params for the daemon. Raises `InvalidArguments`."""
        if self.operation is EVENTS:
            # codex-zcode-bridge's place in a log file. `after_seq` alone says as much here.
            arguments = {key: arguments[key] for key in arguments if key != "scan_cursor"}
        # The struct itself would take the fields that are for the socket only.
        refuse_unknown_keys(self.listing, arguments)
        arguments = {key: _as_json_schema_reads(value) for key, value in arguments.items()}
        try:
            params = msgspec.convert(arguments, self.operation.params)
        except msgspec.ValidationError as error:
            raise InvalidArguments(explain(error)) from None

        if isinstance(params, WaitQuery):
            params.wait_ms = min(params.wait_ms, WAIT_CAP_MS)
        return replace(params, host=host) if hasattr(params, "host") else params


def refuse_unknown_keys(listing: types.Tool, arguments: dict[str, Any]) -> None:
    offered = listing.input_schema["properties"]
    if unknown := [key for key in arguments if key not in offered]:
        known = ", ".join(offered) or "none"
        raise InvalidArguments(f"unknown key {unknown[0]!r:.80}; the keys are: {known}")


def _as_json_schema_reads(value: object) -> object:
    """To JSON Schema, and so to a host, 100.0 is an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def success(result: Output) -> types.CallToolResult:
    data = msgspec.to_builtins(result)
    text = render_snapshot(data) if isinstance(result, Snapshot) else as_json(data)
    return types.CallToolResult(content=as_content(text), structured_content=data)


def failure(code: str, message: str) -> types.CallToolResult:
    return types.CallToolResult(
        content=as_content(f"{code}: {message}"),
        structured_content=msgspec.to_builtins(Failure(Problem(code, message))),
        is_error=True,
    )


def invalid(tool: str, error: InvalidArguments) -> types.CallToolResult:
    text = f"Input validation error: {tool}: {error}"
    return types.CallToolResult(content=as_content(text), is_error=True)


def as_json(data: object) -> str:
    return msgspec.json.encode(data).decode()


def as_content(text: str) -> list[types.ContentBlock]:
    return [types.TextContent(type="text", text=text)]
