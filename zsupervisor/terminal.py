"""Make other people's text safe to show. Imports nothing, so any command can afford it."""

_ACTIVE = (
    *range(0x20),  # C0 controls, with ESC
    *range(0x7F, 0xA0),  # DEL and C1 controls
    *(0x061C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)),  # text direction
    *(0x2028, 0x2029),  # line and paragraph separators
)
_ONE_LINE = {code: ascii(chr(code))[1:-1] for code in _ACTIVE}
_MULTILINE = {code: escape for code, escape in _ONE_LINE.items() if chr(code) not in "\n\t"}


def printable(text: str, *, multiline: bool = False) -> str:
    """Return `text` with whatever a terminal or log would act on spelt out as an escape.

    The result always encodes as UTF-8. `multiline` keeps newlines and tabs.
    """
    if text.isprintable():
        return text
    inert = text.translate(_MULTILINE if multiline else _ONE_LINE)
    return inert.encode(errors="backslashreplace").decode()  # lone surrogates
