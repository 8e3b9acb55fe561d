"""Lists of gitignore patterns, as tasks and approval rules write them. No I/O."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec, PathSpec


class PathPatterns:
    """Patterns anchored at `directory`, matched against paths relative to it.

    Each pattern also matches its own literal spelling. So `app/[id]` covers the folder of that
    name, and an invalid pattern is not an error. One that starts with `directory` starts there.
    """

    def __init__(self, patterns: Iterable[str], directory: Path = Path()) -> None:
        lines = (line for pattern in patterns for line in _spellings(pattern, directory))
        # The last match decides. By git's own ranking, "!src/x/" takes nothing out of "src/**".
        self._spec = PathSpec(GitIgnoreSpec.from_lines(filter(_is_usable, lines)).patterns)

    def __contains__(self, path: str) -> bool:
        return self._spec.match_file(path.replace("\n", "\0"))  # its `**` stops at a newline


def check_patterns(patterns: Iterable[str]) -> None:
    """Raise `ValueError`, naming the pattern, if one is invalid or can match nothing."""
    for pattern in patterns:
        if pattern != "/" and not _is_usable(pattern):
            raise ValueError(
                f"{pattern!r} is not a usable gitignore pattern: write one such as 'src/' or"
                " '*.lock', with a backslash before a literal #, [ or \\"
            )


def escape(name: str) -> str:
    """Return the pattern for a literal name. A pattern cannot hold a newline, so `?` stands in."""
    return re.sub(r"[\\*?\[!#]", r"\\\g<0>", name).replace("\n", "?")


def _spellings(pattern: str, directory: Path) -> Iterator[str]:
    sign = "!" if pattern.startswith("!") else ""
    body = pattern.removeprefix(sign)
    for here in str(directory), ".":
        if f"{body}/".startswith(f"{here}/"):
            body = body.removeprefix(here) or "/"
    if body == "/":
        body = "**"
    yield sign + body
    if escape(body) != body:
        yield sign + escape(body)


def _is_usable(pattern: str) -> bool:
    try:
        compiled = GitIgnoreSpec.from_lines([pattern]).patterns
    except (ValueError, re.error):
        return False
    return any(each.include is not None for each in compiled) and not {"\n", "\0"} & set(pattern)
