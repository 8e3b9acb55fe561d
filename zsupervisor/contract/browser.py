"""What a runtime's adapter knows of an attempt's browser."""

from typing import Protocol

from msgspec import Raw, Struct


class Binding(Struct, frozen=True):
    """Who may use an attempt's browser."""

    session_id: str | None
    turn_id: str | None
    directory: str
    project: str
    workspace_identity: str | None = None


class Browser(Protocol):
    async def list(self, params: Raw, binding: Binding) -> object: ...

    async def execute(self, params: Raw, binding: Binding) -> object: ...
