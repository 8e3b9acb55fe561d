"""Frames decode the same however their bytes are split, and whatever their size."""

import json

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw, Struct, ValidationError

from zsupervisor.nurseries import open_background
from zsupervisor.wire import parts
from zsupervisor.wire.frames import FRAME_LIMIT, FrameError, FrameSplitter
from zsupervisor.wire.lines import LINE_LIMIT, drain_lines
from zsupervisor.wire.pace import SMALL
from zsupervisor.wire.parts import CUT_MARK, ITEM_LIMIT, TEXT_LIMIT, decode, is_intricate
from zsupervisor.wire.peer import Peer

# Inside a JSON string. Together they make pairs, halves, and things that only look like escapes.
ATOMS = [*map(str.encode, "x,é中😀"), *rb"\\ \" \n \u0001 \ud83d \ude00 \uD83D ud83d".split()]
insides = st.lists(st.sampled_from(ATOMS), min_size=1, max_size=12).map(b"".join)
large_insides = insides.map(lambda inside: inside * (3 * SMALL // len(inside)))
others = st.sampled_from([b"", b" \r", b"[]", b"prose", b'{"method":"m","params":"\xff"}'])


def notification(inside):
    return b'{"method":"m","params":"%b"}' % inside


def text_of(inside):
    """By another parser: each half of a surrogate pair becomes U+FFFD."""
    text = json.loads(b'"%b"' % inside)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Chunks(trio.abc.ReceiveStream):
    def __init__(self, data, cuts):
        ends = sorted({*(cut % (len(data) + 1) for cut in cuts), len(data)} - {0})
        self._chunks = iter([data[a:b] for a, b in zip([0, *ends], ends, strict=False)])

    async def receive_some(self, max_bytes=None):
        return next(self._chunks, b"")

    async def aclose(self):
        pass


class Listener(list):
    async def on_notification(self, method, params):
        self.append(await decode(params, str))

    def on_stray_line(self, line, error):
        self.append(error.size)


def heard(data, cuts):
    listener = Listener()
    trio.run(Peer(trio.testing.MemorySendStream(), Chunks(data, cuts)).run, listener)
    return listener


cuts = st.lists(st.integers(0, 10**7), max_size=40)


@given(st.lists(st.tuples(insides, others), max_size=6), cuts)
def test_frames_decode_the_same_however_the_bytes_are_split(pairs, cuts):
    data = b"".join(b"%b\r\n%b\n" % (notification(inside), other) for inside, other in pairs)
    expected = []
    for inside, other in pairs:
        expected += [text_of(inside), len(other)] if other.strip() else [text_of(inside)]
    assert heard(data, []) == heard(data, cuts) == heard(data, range(len(data))) == expected


@given(insides, large_insides, cuts)
def test_so_do_large_ones_which_are_read_in_pieces(start, rest, cuts):
    assert heard(notification(start + rest) + b"\n", cuts) == [text_of(start + rest)]


async def test_only_waiting_for_input_counts_as_silence(autojump_clock):
    class Slow(Listener):
        async def on_notification(self, method, params):
            await trio.sleep(10)
            await super().on_notification(method, params)

    theirs, ours = trio.testing.memory_stream_one_way_pair()  # it is never closed
    peer, listener = Peer(trio.testing.MemorySendStream(), ours), Slow()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(peer.run, listener)
        for text in b"a", b"b":
            await trio.sleep(1)
            await theirs.send_all(notification(text) + b"\n")
        peer.limit_silence(0.5)
    assert (listener, trio.current_time()) == (["a", "b"], 21.5)


async def test_large_results_do_not_pile_up_for_a_child_that_is_not_reading():
    class Generous:
        async def on_request(self, id, method, params):
            return Raw(b'"%b"' % (b"x" * 6_000_000))

    ours, theirs = trio.testing.lockstep_stream_pair()
    peer, splitter, replies = Peer(ours, ours), FrameSplitter(), []
    async with open_background() as nursery:
        nursery.start_soon(peer.run, Generous())
        for batch in range(5), [5]:
            for id in batch:
                await theirs.send_all(b'{"id":%d,"method":"m"}\n' % id)
                await trio.testing.wait_all_tasks_blocked()
            while len(replies) <= id:
                replies += map(json.loads, splitter.feed(await theirs.receive_some(FRAME_LIMIT)))
    # One is being written and two wait. Once they are read, there is room again.
    assert [reply["id"] for reply in replies if "error" in reply] == [3, 4]


@pytest.mark.parametrize("chunk", [65_536, 1_000_003, FRAME_LIMIT, 2 * FRAME_LIMIT])
def test_the_limit_is_exact_however_the_bytes_are_split(chunk):
    def sizes(data):
        splitter = FrameSplitter()
        chunks = (data[start : start + chunk] for start in range(0, len(data), chunk))
        return [len(frame) for each in chunks for frame in splitter.feed(each)]

    assert sizes(b"a\n" + b"x" * FRAME_LIMIT + b"\nb\n") == [1, FRAME_LIMIT, 1]
    for end in b"\n", b"":
        with pytest.raises(FrameError, match="over the limit"):
            sizes(b"a\n" + b"x" * (FRAME_LIMIT + 1) + end)


@given(st.lists(st.sampled_from(["é中", "", "x" * LINE_LIMIT, "y" * (LINE_LIMIT + 1)])), cuts)
def test_stderr_reads_the_same_however_the_bytes_are_split(lines, cuts):
    found = []
    trio.run(drain_lines, Chunks("\n".join(lines).encode(), cuts), found.append)
    left_out = "[a line of 65,537 bytes was left out]"
    assert found == [left_out if "y" in line else line for line in lines if line]


class Inner(Struct, rename="camel"):
    some_name: parts.Name
    counts: list[parts.Count] = []


class Outer(Struct):
    inner: Inner
    maybe: Inner | None = None
    text: str = ""
    title: str = ""
    raw: Raw = Raw(b"0")
    items: list[Raw] = []
    inners: list[Inner] = []


def outcome(data):
    try:
        return trio.run(decode, data, Outer)
    except ValidationError:
        return None


odd = st.sampled_from([None, -1, "a", "a" * 1_025, [1], [-1], [], {}])
inners = st.fixed_dictionaries({"someName": st.just("a") | odd}, optional={"counts": odd})
keys = {"maybe": inners | odd, "text": odd, "raw": odd, "items": odd}


@given(st.fixed_dictionaries({"inner": st.just({"someName": "a"}) | inners | odd}, optional=keys))
def test_a_part_decodes_the_same_when_what_is_skipped_makes_it_large(value):
    small, large = (json.dumps(value | {"skipped": "x" * size}).encode() for size in (0, SMALL))
    assert outcome(small) == outcome(large)


def test_long_text_is_cut_and_marked_and_long_lists_are_refused():
    def read(**fields):
        return outcome(json.dumps({"inner": {"someName": "a"}, **fields}).encode())

    assert read(text="é" * TEXT_LIMIT).text == "é" * TEXT_LIMIT
    assert read(text="é" * (TEXT_LIMIT + 1)).text == "é" * TEXT_LIMIT + CUT_MARK
    assert read(text="\1" * parts.CONTROL_LIMIT).text == "\1" * parts.CONTROL_LIMIT
    assert read(text="\1" * 2 * parts.CONTROL_LIMIT).text.endswith("\1" + CUT_MARK)
    assert read(text="x" * 2 * TEXT_LIMIT, title="x" * 900_000).title == "x" * 900_000
    assert read(text="x" * TEXT_LIMIT, title="x" * 1_000_000) is None
    for count in ITEM_LIMIT, ITEM_LIMIT + 1:
        assert len(read(items=["x" * 9] * count).items) == ITEM_LIMIT
    assert len(read(inners=[{"someName": "a"}] * ITEM_LIMIT).inners) == ITEM_LIMIT
    assert read(inners=[{"someName": "a"}] * (ITEM_LIMIT + 1)) is None
    assert read(inners=[{"someName": "a" * 1_024}] * 1_024) is None
    assert read(maybe={"someName": "a", "counts": [1_000] * parts.VALUE_LIMIT})
    assert read(maybe={"someName": "a", "counts": [1_000] * (parts.VALUE_LIMIT + 1)}) is None


@given(st.lists(inners | odd, max_size=3))
def test_what_is_skipped_in_a_lists_items_does_not_count_against_it(items):
    def read(skipped):
        first = {"someName": "a", "skipped": skipped}
        return outcome(json.dumps({"inner": {"someName": "a"}, "inners": [first, *items]}).encode())

    assert read("x" * parts.COLLECTION_BYTES) == read(0)


def test_only_what_lies_outside_strings_makes_a_part_intricate():
    assert not is_intricate(Raw(json.dumps(["\\", '"', '[{,"\\' * 100_000]).encode()))
    assert not is_intricate(Raw(json.dumps({f"{n}": "," for n in range(20_000)}).encode()))
    assert is_intricate(Raw(json.dumps(["\\", '"'] * 100_000).encode()))
    assert not is_intricate(Raw(b"[" * 512 + b"]" * 512))
    assert is_intricate(Raw(b"[" * 513 + b"]" * 513))
