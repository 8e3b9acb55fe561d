"""A nursery for helpers that live exactly as long as a block."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_background() -> AsyncIterator[trio.Nursery]:
    """Its tasks are cancelled when the block ends, and a lone error is raised as itself."""
    try:
        async with trio.open_nursery() as nursery:
            try:
                yield nursery
            finally:
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        # An error outranks a cancellation, which the next checkpoint raises again.
        errors = group.split(trio.Cancelled)[1]
        if errors is None or len(errors.exceptions) > 1:
            raise
        error = errors.exceptions[0]
    else:
        return
    raise error
