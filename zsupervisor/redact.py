"""Keep credentials out of what we print and store: `mask`, then `scrub`, and only then `cut`."""

import json
import re
from collections.abc import Iterable, Iterator

REDACTED = "[REDACTED]"
REDACTED_TOKEN = "[REDACTED-TOKEN]"
LINE_WIDTH = 400

_SHOWN_FROM = 2048  # an excerpt shows nothing of its text past this
_LOOKAHEAD = 1024  # enough to tell whether a secret starts somewhere
EXCERPT_READS = _SHOWN_FROM + _LOOKAHEAD

_MAX_DEPTH = 64
_MIN_QUOTED = 4

# Names match by their ending, which covers OPENAI_API_KEY, clientSecret and set-cookie.
_HEADER = r"authorization|cookie|x-(?:(?:goog-)?api-key|aliyun-captcha-[\w-]{0,64}+)"
_CREDENTIAL = r"jwt|token|secret|passw(?:or)?d|credentials?|(?:api|access|secret|private)[-_]?key"
_SECRET_KEY = re.compile(rf"(?:{_HEADER}|{_CREDENTIAL})\Z", re.I)
_HEADER_MAPS = {"headers", "requestheaders", "responseheaders"}

# Every repeat below is possessive or bounded, so no input makes a pattern backtrack.
# Loggers put colours between a name and its value, and JSON spells those and white space out.
_SPACE = r"\s|(?:\x1b|\\++u001b)\[[\d;]*+m"
_GAP = rf"(?:{_SPACE}|\\++[nrt](?=[\s\\\"']))*+"  # before a word, \n may be the word's start
_ASSIGNMENT = re.compile(
    rf"(?=[acjpstx])(?:(?P<header>{_HEADER})|{_CREDENTIAL})"
    rf"(?:\\*+[\"']\]?)?{_GAP}[:=][=>]?{_GAP}",
    re.I,
)
_QUOTE = re.compile(r"(?<!\\)\\*+[\"']")
_QUOTE_OR_BRACKET = re.compile(rf"{_QUOTE.pattern}|[\[\]{{}}]")
_REST_OF_LINE = re.compile(r"[^\r\n]++")
_BARE_WORD = re.compile(r"[^\s\"']{8,}+")
_TOKEN = re.compile(r"[\w.~+/=-]{6}[\w.~+/=:%|!@#$*-]*+", re.A)
_SCHEME = re.compile(rf"(?=[bt])(?:bearer|basic|token)(?:{_SPACE}|\\++[nrt])++", re.I)
# After a vowel, "sk-" ends a word (task-, disk-), unless that vowel ends a URL escape.
_SK_KEY = re.compile(r"sk-(?:(?<![aeiou]...)|(?<=%\d[ae]...))[\w-]{8,}+", re.I | re.A)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*+:([^\s/@]++)@")

_Span = tuple[int, int, str]  # start, end, replacement


def mask(value: object) -> object:
    """Copy a JSON-like structure, hiding header values and the values of credential names.

    Strings are not looked into: `scrub` the rendered result. What is nested too deeply to
    render is hidden too.
    """
    return _mask(value, _MAX_DEPTH)


def _mask(value: object, depth: int) -> object:
    if not isinstance(value, dict | list | tuple):
        return value
    if depth == 0:
        return REDACTED
    if isinstance(value, dict):
        return {key: _mask_field(str(key), item, depth - 1) for key, item in value.items()}
    return [_mask(item, depth - 1) for item in value]


def _mask_field(name: str, value: object, depth: int) -> object:
    if name.lower() in _HEADER_MAPS:
        return dict.fromkeys(value, REDACTED) if isinstance(value, dict) else REDACTED
    return REDACTED if _SECRET_KEY.search(name) else _mask(value, depth)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide whatever looks like a credential in `text`, and each of the known `secrets`.

    Every rule reads the original text, so one replacement cannot hide the name that gives the
    next secret away. Takes linear time.
    """
    return _hide(text, secrets, len(text))


def excerpt(text: str, secrets: Iterable[str] = ()) -> str:
    """The start of `text`, scrubbed and cut, in a time that does not depend on its length.

    Only its first `EXCERPT_READS` characters count, so the rest need not be kept.
    """
    if len(text) < EXCERPT_READS:
        return cut(scrub(text, secrets))
    # A quote or bracket that stays open hides all that follows. A URL's password needs its end.
    return _hide(text[:EXCERPT_READS] + "@", secrets, _SHOWN_FROM)[:LINE_WIDTH] + "…"


def _hide(text: str, secrets: Iterable[str], stop: int) -> str:
    spans = [*_assigned(text), *_tokens(text), *_known(text, secrets)]
    spans.sort(key=lambda span: span[0])
    pieces: list[str] = []
    done = 0
    for start, end, replacement in spans:
        if start > stop:
            break
        if start > done or not pieces:
            pieces += text[done:start], replacement
        done = max(done, end)
    return "".join([*pieces, text[done:stop]])


def ends_open(lines: str) -> bool:
    """Could what follows these whole lines be a secret that only they give away?"""
    return not all(scrub(lines + sequel).endswith(sequel) for sequel in ("0" * 8, ":" + "0" * 8))


def cut(text: str, limit: int = LINE_WIDTH) -> str:
    """Shorten already redacted `text` to `limit` characters and an ellipsis."""
    return text if len(text) <= limit else text[:limit] + "…"


def _assigned(text: str) -> Iterator[_Span]:
    """Find the values in `name: value` and `name=value`."""
    # A value that starts inside another of its kind is hidden already. Skipping it keeps
    # "token=token=token=..." linear.
    quoted_to = nested_to = line_to = word_to = 0
    for name in _ASSIGNMENT.finditer(text):
        start = name.end()
        if quote := _QUOTE.match(text, start):
            if start >= quoted_to:
                quoted_to, _ = _closing_quote(text, quote)
                if quoted_to - quote.end() >= (1 if name["header"] else _MIN_QUOTED):
                    yield quote.end(), quoted_to, REDACTED
        elif text.startswith(("[", "{"), start):
            if start >= nested_to:
                nested_to = _closing_bracket(text, start)
                yield start, nested_to, REDACTED
        elif name["header"]:
            if start >= line_to and (line := _REST_OF_LINE.match(text, start)):
                line_to = line.end()
                yield start, line_to, REDACTED
        elif start >= word_to and (word := _BARE_WORD.match(text, start)):
            word_to = word.end()
            yield start, word_to, REDACTED


def _closing_quote(text: str, opening: re.Match[str]) -> tuple[int, int]:
    """Locate the quote that closes `opening`, or else the end of the text."""
    # JSON inside JSON doubles its backslashes: a string opened by \" is not closed by \\\".
    width = len(opening[0])
    for quote in _QUOTE.finditer(text, opening.end()):
        if quote[0][-1] == opening[0][-1] and len(quote[0]) % (2 * width) == width:
            return quote.end() - width, quote.end()
    return len(text), len(text)


def _closing_bracket(text: str, position: int) -> int:
    """Return where the array or object at `position` ends, or else the end of the text."""
    depth = 0
    while mark := _QUOTE_OR_BRACKET.search(text, position):
        position = mark.end()
        if mark[0] in "[{":
            depth += 1
        elif mark[0] in "]}":
            depth -= 1
            if depth == 0:
                return position
        else:
            _, position = _closing_quote(text, mark)
    return len(text)


def _tokens(text: str) -> Iterator[_Span]:
    """Find the secrets that their own shape gives away."""
    for scheme in _SCHEME.finditer(text):
        if token := _TOKEN.match(text, scheme.end()):
            yield *token.span(), REDACTED_TOKEN
    for key in _SK_KEY.finditer(text):
        yield *key.span(), REDACTED_TOKEN
    for url in _URL_PASSWORD.finditer(text):
        yield *url.span(1), REDACTED


def _known(text: str, secrets: Iterable[str]) -> Iterator[_Span]:
    for secret in filter(None, secrets):
        for spelling in {secret, json.dumps(secret)[1:-1]}:
            for found in re.finditer(re.escape(spelling[:_LOOKAHEAD]), text):
                yield found.start(), found.start() + len(spelling), REDACTED
