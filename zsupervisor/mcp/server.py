"""The MCP server: from a tool call to the daemon and back."""

import signal
from collections.abc import Sequence
from typing import Any

import trio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from .. import __version__
from ..contract.errors import Refusal
from ..contract.operations import OPERATIONS
from ..contract.task import HostOptions
from ..nurseries import open_background
from ..paths import Locations
from . import probe
from .guide import instructions
from .link import Link
from .options import read_host_options
from .tools import InvalidArguments, Tool, failure, invalid, success


def serve(locations: Locations, *, allowed_profiles: Sequence[str], progress_probe: bool) -> None:
    """Blocks until the host closes stdin. Raises `SetupError` for a bad ZCODE_BRIDGE_ variable."""
    link = Link(locations)
    server = _build_server(link, read_host_options(allowed_profiles), progress_probe)
    # There is nothing to save, and the SDK's read of stdin cannot be cancelled.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        trio.run(_run, server, link)
    except* BrokenPipeError:
        pass  # the host has gone


async def _run(server: Server[Any], link: Link) -> None:
    async with stdio_server() as (incoming, outgoing), open_background() as nursery:
        nursery.start_soon(link.start_early)
        await server.run(incoming, outgoing, server.create_initialization_options())


def _build_server(link: Link, host: HostOptions, progress_probe: bool) -> Server[Any]:
    tools = {op.tool: Tool(op.tool, op) for op in OPERATIONS if op.tool}
    listings = [tool.listing for tool in tools.values()]
    if progress_probe:
        listings.append(probe.LISTING)

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listings)

    async def call_tool(
        context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        arguments = request.arguments or {}
        try:
            if progress_probe and request.name == probe.LISTING.name:
                return await probe.run_probe(context, arguments)
            if (tool := tools.get(request.name)) is None:
                raise MCPError(types.INVALID_PARAMS, f"there is no tool {request.name!r:.80}")
            return success(await link.call(tool.operation, tool.parse(arguments, host)))
        except InvalidArguments as error:
            return invalid(request.name, error)
        except Refusal as refusal:
            return failure(refusal.code, refusal.message)

    return Server(
        "zsupervisor",
        version=__version__,
        instructions=instructions(host.profiles),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
