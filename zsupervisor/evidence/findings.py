"""Hold what changed against what the agent claimed and what the task allowed. No I/O."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .patterns import PathPatterns


@dataclass(frozen=True)
class Findings:
    """Sorted paths, relative to the execution directory. None means there was no report."""

    changed_files: list[str]
    unreported_files: list[str] | None
    unchanged_claims: list[str] | None
    path_violations: list[str]


def judge(
    changed: Iterable[str],
    claimed: Iterable[str] | None,
    allowed: Sequence[str],
    forbidden: Sequence[str],
    directory: Path,
) -> Findings:
    """Compare `changed` with the claims and path lists. An empty `allowed` allows everything."""
    paths = sorted(set(changed))
    banned = PathPatterns(forbidden, directory)
    inside = PathPatterns(allowed, directory)
    # "*.py" does not allow "../a.py": a pattern reaches outside only by saying so.
    outside = PathPatterns((p for p in allowed if p.lstrip("!").startswith("../")), directory)
    violations = [
        path
        for path in paths
        if path in banned
        or (allowed and path not in (outside if path.startswith("../") else inside))
    ]
    if claimed is None:
        return Findings(paths, None, None, violations)

    claims = {os.path.relpath(directory / claim, directory) for claim in claimed if claim.strip()}
    unreported = [path for path in paths if claims.isdisjoint(names_covering(path))]
    unchanged = claims.difference(*map(names_covering, paths))
    return Findings(paths, unreported, sorted(unchanged), violations)


def names_covering(path: str) -> list[str]:
    """A path is claimed by its own name, or by that of a folder it lies in."""
    return [path, *(path[:end] for end, character in enumerate(path) if character == "/")]
