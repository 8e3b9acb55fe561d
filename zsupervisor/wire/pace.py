"""Heavy work on what children send, spaced out so that no call waits for two pieces of it.

A pass over 16 MiB holds the event loop for tens of milliseconds. A thread would hold the GIL for
as long. One checkpoint between passes is too few, as a call takes several turns of the loop.
"""

import trio

SMALL = 64 * 1024  # cheap to work on, whatever it holds

_FREE_TURNS = 8  # a new client's call takes four, from accepting it to sending the answer
_queue = trio.StrictFIFOLock()  # one for all children, as they share the loop


async def give_way(size: int) -> None:
    """Call it just before a pass over `size` bytes. It is no checkpoint if they are few."""
    if size > SMALL:
        async with _queue:
            for _ in range(_FREE_TURNS):
                await trio.lowlevel.checkpoint()


async def let_queue_pass() -> None:
    """A checkpoint for whoever starts tasks that may give way, so that it cannot outrun them."""
    await trio.lowlevel.checkpoint()
    if _queue.locked():
        async with _queue:
            pass
