"""`zsupervisor mcp`: the daemon's operations as MCP tools on stdio. It holds no task state."""

from .server import serve

__all__ = ["serve"]
