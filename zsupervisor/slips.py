"""Words for the slips that people make in the files they write. Light enough for any command."""

import codecs
from collections.abc import Sequence


def not_utf8(error: UnicodeDecodeError) -> str:
    """Goes on from the file's name."""
    if error.object.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "is UTF-16 or UTF-32 text; save it as UTF-8"
    line = error.object.count(b"\n", 0, error.start) + 1
    byte = error.object[error.start]
    return f"is not UTF-8 text (byte {byte:#x} on line {line}); save it as UTF-8"


def unknown_key(key: str, known: Sequence[str]) -> str:
    import difflib

    close = difflib.get_close_matches(key.lower(), known, n=1)
    advice = f"did you mean `{close[0]}`?" if close else f"use {', '.join(known)}"
    return f"unknown key `{key}`; {advice}"
