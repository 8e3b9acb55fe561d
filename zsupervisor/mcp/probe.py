"""An opt-in tool that shows whether a host displays MCP progress. It needs no daemon."""

from typing import Any

import trio
from mcp import types
from mcp.server.context import ServerRequestContext

from ..contract.params import Nothing
from .schemas import input_schema
from .tools import as_content, as_json, refuse_unknown_keys

_STEPS = 3

LISTING = types.Tool(
    name="zcode_progress_probe",
    title="Test progress display",
    description=(
        "Send three progress notifications, a second apart, so that the user can see whether"
        " this host shows them. It touches no task."
    ),
    input_schema=input_schema(Nothing),
    annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
)


async def run_probe(
    context: ServerRequestContext[Any], arguments: dict[str, Any]
) -> types.CallToolResult:
    refuse_unknown_keys(LISTING, arguments)
    has_token = (context.meta or {}).get("progress_token") is not None
    steps = _STEPS if has_token else 0
    for step in range(1, steps + 1):
        await trio.sleep(1)
        await context.session.report_progress(step, steps, f"Step {step} of {steps}")
    outcome = {
        "experiment": "mcp-progress-display",
        "progress_token_received": has_token,
        "notifications_sent": steps,
        "note": "Only the user can tell whether the host showed them.",
    }
    return types.CallToolResult(content=as_content(as_json(outcome)))
