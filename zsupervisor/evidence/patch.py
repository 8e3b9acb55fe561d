"""Write an attempt's patch: lay its files out as they were and as they are, and diff the two."""

import hashlib
import io
import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

import trio

from ..terminal import printable
from .files import Budget, Version
from .git import EvidenceError, PrivateGit

_MAX_PATCH = 2 << 20
_SNIFFED = 8000  # git calls a file binary if it finds a NUL this early
_CUT_MARKER = b"# zsupervisor: patch cut at 2 MiB; the list of changed files is complete\n"
# Diffing two folders, git heads a new file "b/x b/x" and a deleted one "a/x a/x".
_HEADING = re.compile(rb'^diff --git ("?)[ab](/.*) \1[ab]\2$', re.MULTILINE)

Change = tuple[Version | None, Version | None]  # before and after; None where absent


async def read_blobs(git: PrivateGit, object_ids: Iterable[str]) -> dict[str, bytes]:
    """Fetch the objects that fit in a budget and that the repository still has intact."""
    try:
        sizes = await git.run("cat-file", "--batch-check", stdin="\n".join(object_ids).encode())
        budget = Budget()
        found = re.findall(rb"(?m)^(\w+) blob (\d+)$", sizes)
        wanted = [object_id for object_id, size in found if budget.take(int(size))]
        output = await git.run("cat-file", "--batch", stdin=b"\n".join(wanted))
    except EvidenceError:
        return {}  # a damaged object must not cost us the list of changed files
    return await trio.to_thread.run_sync(_by_hash, io.BytesIO(output), git.object_format)


def _by_hash(batch: io.BytesIO, algorithm: str) -> dict[str, bytes]:
    """Name each blob by its content: git does not check, and the agent can rewrite an object."""
    blobs = {}
    for line in batch:
        if heading := re.fullmatch(rb"\w+ (blob (\d+))\n", line):
            content = batch.read(int(heading[2]))
            blobs[hashlib.new(algorithm, heading[1] + b"\0" + content).hexdigest()] = content
    return blobs


def as_checked_out(blob: bytes, size_on_disk: int) -> bytes | None:
    """Undo git's conversion of line endings. Returns None if that does not explain the size."""
    if size_on_disk in (0, len(blob)):
        return blob
    converted = blob.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    return converted if len(converted) == size_on_disk else None


async def write_patch(
    git: PrivateGit, target: Path, names: Iterable[str], changes: Mapping[str, Change]
) -> None:
    """Write `changes` to `target` (0600), followed by a line for the rest of `names`."""
    changes = {name: change for name, change in changes.items() if _can_show(name, change)}
    not_shown = sorted(name for name in names if name not in changes)
    sides = git.folder / "sides"
    await trio.to_thread.run_sync(_lay_out, sides, changes)
    if changes:
        options = "--no-index", "--no-prefix", "--no-renames", "--output=diff"
        await git.run("diff", *options, "a", "b", tree=sides)
    await trio.to_thread.run_sync(_finish, sides / "diff", target, not_shown)


def _can_show(name: str, change: Change) -> bool:
    """One binary file would make `git apply` refuse them all. A forged index can name any path."""
    is_binary = any(version and b"\0" in version.content[:_SNIFFED] for version in change)
    return not is_binary and {"", ".", ".."}.isdisjoint(name.split("/"))


def _lay_out(sides: Path, changes: Mapping[str, Change]) -> None:
    for side in "ab":
        (sides / side).mkdir(parents=True)
    (sides / "diff").touch()
    for name in sorted(changes, reverse=True):  # "x/y" before "x": never write through a link
        for side, version in zip("ab", changes[name], strict=True):
            if version is None:
                continue
            path = sides / side / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(version.mode):
                path.symlink_to(os.fsdecode(version.content))
            else:
                path.write_bytes(version.content)
                path.chmod(stat.S_IMODE(version.mode))


def _finish(diff: Path, target: Path, not_shown: Iterable[str]) -> None:
    with diff.open("rb") as file:
        text = _HEADING.sub(rb"diff --git \1a\2 \1b\2", file.read(_MAX_PATCH + 1))
    notes = (f"# zsupervisor: changed, content not shown: {printable(n)}\n" for n in not_shown)
    text += "".join(notes).encode()
    if len(text) > _MAX_PATCH:
        text = text[: text.rfind(b"\n", 0, _MAX_PATCH) + 1] + _CUT_MARKER
    target.touch(0o600)
    target.write_bytes(text)
