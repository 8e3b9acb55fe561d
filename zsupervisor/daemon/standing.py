"""Standing approvals: does one of a profile's `approve` rules cover what an agent asks to do?

In any doubt the answer is no, which only means that someone is asked.
"""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..config import ApprovalRule
from ..evidence import PathPatterns
from ..runtimes.seam import Action

_MAX_LENGTH = 4096

# Whoever writes to these decides what git or the next agent runs, trusts or connects to.
_RESERVED = {
    *(".git", ".env", ".mcp.json"),
    *(".zcode", "zcode.json", ".codex", ".agents"),
    *(".zcode-plugin", ".codex-plugin", ".claude-plugin", ".cursor-plugin"),
}
# Any of these may be a link to a file with an innocent name.
_MAYBE_LINKED = (*_RESERVED, ".git/hooks", ".zcode/config.json", ".codex/config.toml")

# Words that a shell passes on as they stand. Zsh expands one that starts with "=".
_PLAIN_ARGUMENTS = re.compile(r"""(?: ++(?!=)(?:[\w@%+=:,./-]|'[^']*+'|"[^"$`\\!]*+")++)*+""")


def matching_rule(
    rules: Sequence[ApprovalRule], action: Action, directory: Path, protected: Sequence[Path]
) -> ApprovalRule | None:
    """Return the first rule that covers the whole of `action`, asked for in `directory`.

    No rule covers the files and folders in `protected`. Resolves paths, so it blocks.
    """
    try:
        place = _Place(directory, protected)
        if action.cwd is not None and place.resolve(action.cwd) != place.real:
            return None
        return next((rule for rule in rules if _covers(rule, action, place)), None)
    except (OSError, ValueError):  # an unreadable or impossible path, or unbalanced quotes
        return None


class _Place:
    """The execution directory, and what is off limits in and around it."""

    def __init__(self, directory: Path, protected: Sequence[Path]) -> None:
        self.given = directory
        self.real = Path(os.path.realpath(directory))
        self._guarded = [*map(self.resolve, protected), *map(self.resolve, _MAYBE_LINKED)]

    def resolve(self, path: str | Path) -> Path:
        return Path(os.path.realpath(self.real / path))

    def is_off_limits(self, path: str) -> bool:
        target = self.resolve(path)
        return (
            any(part.casefold() in _RESERVED for part in (*Path(path).parts, *target.parts))
            or any(target.is_relative_to(guarded) for guarded in self._guarded)
            or any(_is_git_directory(folder) for folder in (target, *target.parents))
        )

    def may_be_named(self, path: str) -> bool:
        """A program may expand `~`, or act on all that a folder holds."""
        target = self.resolve(path)
        holds_guarded = target != self.real and any(g.is_relative_to(target) for g in self._guarded)
        return not (path.startswith("~") or holds_guarded or self.is_off_limits(path))

    def writable_name(self, path: str) -> str | None:
        """Return the relative name of the one file that writing to `path` would change."""
        if not _is_plain_text(path) or path.startswith("~") or self.is_off_limits(path):
            return None
        # A runtime may drop "x/.." as text, while the kernel follows x first. They must agree.
        spelt = Path(os.path.normpath(self.real / path))
        target = self.resolve(path)
        if target != self.resolve(spelt) or not target.is_relative_to(self.real):
            return None
        # A way in from outside, such as /proc/self/cwd, may lead the agent somewhere else.
        if not (spelt.is_relative_to(self.real) or spelt.is_relative_to(self.given)):
            return None
        return str(target.relative_to(self.real)) if _is_new_or_unshared_file(target) else None


def _covers(rule: ApprovalRule, action: Action, place: _Place) -> bool:
    if rule.tool != action.tool:
        return False
    if action.command is not None:
        command = action.command
        return not action.paths and any(_admits(each, command, place) for each in rule.commands)
    # In the directory /app, "/app/**" has two readings. Both must allow the write.
    plain, absolute = PathPatterns(rule.paths), PathPatterns(rule.paths, place.given)
    names = map(place.writable_name, action.paths)
    return bool(action.paths) and all(n is not None and n in plain and n in absolute for n in names)


def _admits(allowed: str, command: str, place: _Place) -> bool:
    if not allowed.endswith(" *"):
        return command == allowed
    start = allowed.removesuffix(" *")
    rest = command.removeprefix(start)
    return (
        command.startswith(start)
        and _is_plain_text(command)
        and _PLAIN_ARGUMENTS.fullmatch(rest) is not None
        and bool(shlex.split(start))  # an open quote there would turn `rest` inside out
        and all(map(place.may_be_named, set(_possible_paths(shlex.split(rest)))))
    )


def _possible_paths(words: Sequence[str]) -> Iterator[str]:
    """Whole words, and what follows the option or separator in `-voPATH`, `--x=PATH` or `@PATH`."""
    for word in words:
        yield word
        yield from re.split("[=:,@]", word)
        if options := re.match("-[a-zA-Z]{1,16}", word):
            yield from (word[end:] for end in range(2, options.end() + 1))


def _is_plain_text(text: str) -> bool:
    return len(text) <= _MAX_LENGTH and text.isprintable() and text == text.strip()


def _is_git_directory(folder: Path) -> bool:
    return os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects")


def _is_new_or_unshared_file(path: Path) -> bool:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return True
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1  # its other names may be anywhere
