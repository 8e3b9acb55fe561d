"""Holding text to a limit. A cut always leaves a mark that says so."""


def clip(text: str, limit: int, mark: str = "…") -> str:
    """At most `limit` characters, the mark included."""
    return text if len(text) <= limit else text[: limit - len(mark)] + mark


def clip_bytes(text: str, limit: int, mark: str = "…[truncated]") -> str:
    """At most `limit` bytes of UTF-8, the mark included."""
    encoded = text.encode()
    if len(encoded) <= limit:
        return text
    return encoded[: limit - len(mark.encode())].decode(errors="ignore") + mark


def headline(text: str, limit: int) -> str:
    """The start of a text, on one line."""
    words = text.split(maxsplit=limit)[:limit]  # so many words overflow it, if any are dropped
    return clip(" ".join(word[: limit + 1] for word in words), limit)


def without_escaped_quotes(json: bytes) -> bytes:
    """Each quote that is left opens or closes a string."""
    return json.replace(b"\\\\", b"").replace(b'\\"', b"")
