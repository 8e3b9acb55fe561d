"""Newline-delimited JSON frames, split and decoded in linear time and bounded memory."""

import re
from collections.abc import Iterator
from typing import Literal, TypeVar

import msgspec

T = TypeVar("T")

FRAME_LIMIT = 16 * 1024 * 1024

_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F]..)"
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

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes | bytearray) -> Iterator[bytes | bytearray]:
        """Yields each frame that is not blank. Raises `FrameError` as soon as one is too long."""
        *lines, rest = chunk.split(b"\n")
        frame: bytes | bytearray
        for frame in lines:
            if self._partial or len(frame) > FRAME_LIMIT:
                self._extend(frame)
                frame, self._partial = self._partial, bytearray()
            if frame and not frame.isspace():
                yield frame
        self._extend(rest)

    def _extend(self, piece: bytes | bytearray) -> None:
        if (size := len(self._partial) + len(piece)) > FRAME_LIMIT:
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
            return decoder.decode(_mend_surrogates(frame))
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise FrameError("invalid_frame", len(frame)) from None


def _mend_surrogates(frame: bytes | bytearray) -> bytes | bytearray:
    """JavaScript writes half a surrogate pair whenever it cuts a string inside an emoji."""
    if b"\0" in frame:
        return frame
    # With escaped backslashes hidden, each backslash that is left starts an escape.
    hidden = frame.replace(b"\\\\", b"\0")
    return _LONE_SURROGATE.sub(rb"\\ufffd", hidden).replace(b"\0", b"\\\\")
