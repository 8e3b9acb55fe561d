"""Freeze a working tree's ignore rules, so that editing them later hides nothing. Blocks."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .git import Repository
from .patterns import escape

# These ignore themselves with a new .gitignore, which we would not believe. Without this, merely
# running the tests would look like unreported work.
_TOOL_CACHES = [".hypothesis/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/"]


def write_outer_rules(target: Path, repository: Repository, user_file: str | None) -> None:
    """Save the rules that come from outside the working tree, weakest first."""
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    user_rules = repository.root / user_file if user_file else config_home / "git/ignore"
    own_rules = repository.common_dir / "info/exclude"
    _append(target, [*_TOOL_CACHES, *_read(user_rules), *_read(own_rules)])


def append_tree_rules(target: Path, root: Path, names: Iterable[str]) -> None:
    """Add each .gitignore among `names`, rewritten to mean the same from the root."""
    found = {name for name in names if f"/{name}".endswith("/.gitignore")}
    for name in sorted(found, key=len):  # a deeper file overrules those above it
        if not (root / name).is_symlink():  # git does not follow one
            _append(target, _rebased(_read(root / name), name.removesuffix(".gitignore")))


def _rebased(rules: Iterable[str], folder: str) -> Iterator[str]:
    for rule in rules:
        sign = "!" if rule.startswith("!") else ""
        body = rule.removeprefix(sign)
        stem = body.rstrip(" ").removesuffix("/")
        if stem and not rule.startswith("#"):
            depth = "" if "/" in stem else "**/"
            yield f"{sign}/{escape(folder)}{depth}{body.removeprefix('/')}"


def _read(path: Path) -> list[str]:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return []
    return os.fsdecode(path.read_bytes()).removeprefix("\ufeff").replace("\r\n", "\n").split("\n")


def _append(target: Path, rules: Iterable[str]) -> None:
    with target.open("ab") as file:
        file.writelines(os.fsencode(f"{rule}\n") for rule in rules)
