"""Decoding a part of a frame, at a cost that its sender cannot choose.

One emoji makes a string take four times its size, and a list of tiny items takes thirty times.
So a large part is first decoded into an outline, whose leaves stay `Raw` until they are weighed.
"""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from types import UnionType
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, ValidationError, field
from msgspec.json import Decoder

from ..contract.text import without_escaped_quotes
from .pace import SMALL, give_way

T = TypeVar("T")
S = TypeVar("S", bound=Struct)
# For what is kept, added up or passed on.
Name = Annotated[str, Meta(max_length=1024)]
Count = Annotated[int, Meta(ge=0, le=2**53)]

TEXT_LIMIT = 2_000_000
CONTROL_LIMIT = 200_000  # each takes six bytes wherever the text is stored or sent
CUT_MARK = "…[truncated]"
COLLECTION_BYTES = 1024 * 1024
FIELDS_BYTES = 3_000_000  # of a part's large fields together, each counted up to `TEXT_LIMIT`
VALUE_LIMIT = 20_000
DEPTH_LIMIT = 512  # well short of where Python's stack ends, from wherever it is decoded
ITEM_LIMIT = 10_000

_LONGEST_CHARACTER = len(r"\ud83d\ude00")
_STEPS = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _STEPS)
_decoder = cache(Decoder)
_fields = cache(msgspec.structs.fields)


async def decode(part: Raw | bytes | bytearray, type: type[T]) -> T:
    """As `msgspec.json.decode`, but a string over the limits on text is cut, and marked.

    A `list[Raw]` is cut too, after `ITEM_LIMIT` items. Any other list or map over its limit is a
    `ValidationError`, as are too many large fields. What `type` skips or keeps raw has no limit.

    Other tasks run before and after each pass over a large part. A small one is no checkpoint.
    """
    shape: Any = type
    decoded: T
    if len(part) <= SMALL:
        decoded = _decoder(shape).decode(part)
        return decoded
    outliner = _decoder(_outline(shape))
    await give_way(len(part))
    if _struct_in(shape) or _item_of(shape):
        outline = outliner.decode(part)
        if _weight(outline, shape) > FIELDS_BYTES:
            raise ValidationError("its fields are too large to read together")
        decoded = await _fill(outline, shape)
    else:
        decoded = _decode_leaf(Raw(part), shape)
    await give_way(len(part))  # for what the caller does with it
    return decoded


async def lenient(part: Raw, shape: type[T]) -> T | None:
    """For a part whose being malformed must not lose the message around it."""
    try:
        return await decode(part, shape)
    except (msgspec.DecodeError, RecursionError):
        return None


async def salvage(part: Raw, shape: type[S]) -> S:
    """As `lenient` for each field of a flat struct: one that is odd or null keeps its default."""
    outline = await lenient(part, _outline(shape))
    fields = {}
    for each in _fields(shape):
        if (raw := getattr(outline, each.name, UNSET)) is not UNSET:
            fields[each.name] = await lenient(raw, each.type)
    return shape(**{name: value for name, value in fields.items() if value is not None})


def is_intricate(part: Raw) -> bool:
    """Without decoding it: has it over `VALUE_LIMIT` commas and containers, or too many levels?"""
    unescaped = without_escaped_quotes(bytes(part))
    # A value and its key have at most four quotes.
    skeleton = b"".join(unescaped.split(b'"', 4 * VALUE_LIMIT + 4)[::2])
    if sum(map(skeleton.count, b",[{")) > VALUE_LIMIT:
        return True
    depths = accumulate(_STEPS[bracket] for bracket in skeleton.translate(None, _NOT_BRACKETS))
    return max(depths, default=0) > DEPTH_LIMIT


def _struct_in(shape: Any) -> Any:
    """The `S` in `S` or `S | None`."""
    for option in get_args(shape) if isinstance(shape, UnionType) else [shape]:
        if isinstance(get_origin(option) or option, type(Struct)):
            return option
    return None


def _item_of(shape: Any) -> Any:
    """The `S` in `list[S]`, if that is a struct or `Raw`."""
    item = get_args(shape)[0] if get_origin(shape) is list else None
    return item if item is Raw or _struct_in(item) else None


@cache
def _outline(shape: Any, *, in_list: bool = False) -> Any:
    """Each pass over 16 MiB takes tens of milliseconds, so the first also splits up the lists."""
    if _item_of(shape) and not in_list:
        return _slots()
    if not (struct := _struct_in(shape)):
        return Raw
    fields = [
        (f.name, _outline(f.type, in_list=in_list), field(default=UNSET, name=f.encode_name))
        for f in _fields(struct)
    ]
    return msgspec.defstruct("Outline", fields) | None


def _weight(outline: Any, shape: Any) -> int:
    if isinstance(outline, Raw):
        return 0 if shape is Raw or len(outline) <= SMALL else min(len(outline), TEXT_LIMIT)
    if not (outline and (struct := _struct_in(shape))):
        return 0
    return sum(_weight(getattr(outline, each.name), each.type) for each in _fields(struct))


async def _fill(outline: Any, shape: Any) -> Any:
    if isinstance(outline, Raw):
        return await decode(outline, shape)
    if _item_of(shape):
        return await _fill_list([item for item in msgspec.structs.astuple(outline) if item], shape)
    fields = outline and {
        each.encode_name: await _fill(part, each.type)
        for each in _fields(_struct_in(shape))
        if (part := getattr(outline, each.name)) is not UNSET
    }
    return msgspec.convert(fields, shape)


async def _fill_list(items: list[Raw], shape: Any) -> Any:
    if (item := _item_of(shape)) is Raw:
        return items[:ITEM_LIMIT]
    if len(items) <= ITEM_LIMIT:
        await give_way(sum(map(len, items)))
        # Only the fields that we read are weighed: a job may come with all its output.
        read = msgspec.json.encode([*map(_decoder(_outline(item, in_list=True)).decode, items)])
        if len(read) <= COLLECTION_BYTES:
            await give_way(len(read))
            return _decoder(shape).decode(read)
    raise ValidationError("a list is too large to read")


def _decode_leaf(part: Raw, shape: Any) -> Any:
    if shape is Raw:
        return part
    if memoryview(part)[0] == ord('"'):
        return msgspec.convert("".join(_start_of_text(part)), shape)
    if len(part) <= COLLECTION_BYTES and not is_intricate(part):
        return _decoder(shape).decode(part)
    raise ValidationError(f"a value of {len(part):,} bytes is too large to read")


@cache
def _slots() -> type[Struct]:
    """Unlike a list, this skips the items past its room, which is one over `ITEM_LIMIT`."""
    fields = [(f"item{index}", Raw, None) for index in range(ITEM_LIMIT + 1)]
    return msgspec.defstruct("Slots", fields, array_like=True)


def _start_of_text(string: Raw) -> Iterator[str]:
    rest, room, controls = memoryview(string)[1:-1], TEXT_LIMIT, 0
    while rest:
        piece, size = _whole_characters(rest)
        yield piece[:room]
        if not piece.isprintable():
            controls += sum(map(bytes(rest[:size]).count, (rb"\u000", rb"\u001")))
        rest, room = rest[size:], room - len(piece)
        if room < 0 or (rest and controls > CONTROL_LIMIT):
            yield CUT_MARK
            return


def _whole_characters(rest: memoryview) -> tuple[str, int]:
    """The next piece of a string's text, and how many of its bytes that took."""
    most = min(len(rest), SMALL)
    sizes = range(most, max(most - _LONGEST_CHARACTER, 0), -1)
    # Only a cut between two characters decodes. The likeliest is before a backslash.
    for size in sorted(sizes, key=lambda size: bytes(rest[size : size + 1]) not in b"\\"):
        try:
            return _decoder(str).decode(b'"%b"' % bytes(rest[:size])), size
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
    raise ValidationError("a string is malformed")
