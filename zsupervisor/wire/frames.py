"""Newline-delimited JSON frames, split and decoded in linear time and bounded memory."""

import re
from collections.abc import Iterator
from typing import Literal, TypeVar

import msgspec
import trio

from .parts import decode

T = TypeVar("T")

FRAME_LIMIT = 16 * 1024 * 1024

_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F]..)"
)
# Up to 64 KiB that end neither inside a character or an escape, nor between two surrogates.
_STRETCH = re.compile(
    rb"(?:[^\\]{1,64}[\x80-\xbf]{0,3}|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\(?:u....|.?)){1,1000}",
    re.DOTALL,
)


class FrameError(Exception):
    """A frame broke the protocol. It carries sizes only, never content."""

    def __init__(self, code: Literal["frame_over_limit", "invalid_frame"], size: int) -> None:
        too_big = f"over the limit of {FRAME_LIMIT:,}"
        problem = too_big if code == "frame_over_limit" else "that is no JSON-RPC object"
        super().__init__(f"a frame of {size:,} bytes {problem}")
        self.code = code
        self.size = size


class FrameSplitter:
    """Feed it bytes as they come; how they were chunked makes no difference."""

    def __init__(self, limit: float = FRAME_LIMIT) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, chunk: bytes | bytearray) -> Iterator[bytes | bytearray]:
        """Yields each frame that is not blank. Raises `FrameError` as soon as one is too long."""
        *lines, rest = chunk.split(b"\n")
        frame: bytes | bytearray
        for frame in lines:
            if self._partial or len(frame) > self._limit:
                self._extend(frame)
                frame, self._partial = self._partial, bytearray()
            if frame and not frame.isspace():
                yield frame
        self._extend(rest)

    def _extend(self, piece: bytes | bytearray) -> None:
        if (size := len(self._partial) + len(piece)) > self._limit:
            self._partial = bytearray()
            raise FrameError("frame_over_limit", size)
        self._partial += piece


def decode_frame(frame: bytes | bytearray, decoder: msgspec.json.Decoder[T]) -> T:
    """Raises `msgspec.ValidationError` for JSON of another shape, else `FrameError`."""
    try:
        if not frame.isascii():
            frame.decode()  # msgspec does not check the text that it skips or keeps raw
        try:
            return decoder.decode(frame)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return decoder.decode(b"".join(_mended(frame)))
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise FrameError("invalid_frame", len(frame)) from None


async def decode_large_frame(frame: bytes | bytearray, shape: type[T]) -> T:
    """As `decode_frame`, but other tasks run meanwhile, and a bytearray is mended in place."""
    mended = frame if isinstance(frame, bytearray) else bytearray(frame)
    done = 0
    try:
        for stretch in _mended(frame):
            stretch.decode()
            mended[done : done + len(stretch)] = stretch
            done += len(stretch)
            await trio.lowlevel.checkpoint()
        return await decode(mended, shape)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise FrameError("invalid_frame", len(frame)) from None


def _mended(frame: bytes | bytearray) -> Iterator[bytes]:
    """JavaScript writes half a surrogate pair whenever it cuts a string inside an emoji."""
    for match in _STRETCH.finditer(frame):
        stretch = match[0]
        if b"\\u" in stretch and b"\0" not in stretch:
            # With escaped backslashes hidden, each backslash that is left starts an escape.
            hidden = stretch.replace(b"\\\\", b"\0")
            stretch = _LONE_SURROGATE.sub(rb"\\ufffd", hidden).replace(b"\0", b"\\\\")
        yield stretch
