"""Other tasks get their turns between passes over what is large. Turns are counted, not timed."""

import json
from itertools import pairwise

import trio
from msgspec import Struct
from trio.testing import assert_no_checkpoints

from zsupervisor.nurseries import open_background
from zsupervisor.wire.pace import SMALL
from zsupervisor.wire.parts import decode

TURNS_OF_A_CALL = 4


class Said(Struct):
    text: str


def said(size):
    return json.dumps({"text": "x" * size}).encode()


async def test_a_whole_call_fits_between_the_work_of_any_two_readers():
    turn, turns_of_work = 0, []

    async def count_turns():
        nonlocal turn
        while True:
            turn += 1
            await trio.lowlevel.checkpoint()

    async def read():
        assert len((await decode(said(SMALL), Said)).text) == SMALL
        turns_of_work.append(turn)

    async with open_background() as background, trio.open_nursery() as readers:
        background.start_soon(count_turns)
        for _ in range(5):
            readers.start_soon(read)
    assert min(b - a for a, b in pairwise([0, *turns_of_work])) > TURNS_OF_A_CALL


async def test_what_is_small_is_read_without_a_pause():
    with assert_no_checkpoints():
        assert (await decode(said(1), Said)).text == "x"
