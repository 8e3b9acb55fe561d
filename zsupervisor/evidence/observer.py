"""List a working tree, the same way before an attempt and after it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from .files import WorkingTree
from .git import EvidenceError, Listing, PrivateGit
from .patterns import PathPatterns

_MAX_LOOSE = 200_000


@dataclass(frozen=True)
class Observer:
    git: PrivateGit
    directory: Path
    forbidden: Sequence[str]
    ours: Path  # a folder that is never looked into

    async def survey(self, rules: str) -> tuple[Listing, list[str]]:
        """Return the listing under the ignore `rules`, and the forbidden files that it omits."""
        listing = await self._list("--stage", "--modified", rules, "--exclude=!.gitignore")
        hidden = []
        if self.forbidden:
            hidden = await trio.to_thread.run_sync(self._hidden, await self._list(), listing)
        if len(listing.loose) + len(hidden) > _MAX_LOOSE:
            raise EvidenceError(
                f"over {_MAX_LOOSE:,} files are untracked, modified, or ignored but forbidden:"
                " commit or ignore them, or narrow forbidden_paths"
            )
        return listing, hidden

    async def directory_is_ignored(self, listing: Listing) -> bool:
        folder = self.name_of(".")
        if folder == "." or any(name.startswith(f"{folder}/") for name in listing.tracked):
            return False
        name = os.fsencode(f"./{folder}\0")
        return bool(await self.git.run("check-ignore", "-z", "--stdin", stdin=name))

    def name_of(self, path: str | Path) -> str:
        """Turn a path from the execution directory into a name from the repository's root."""
        return os.path.relpath(self.directory / path, self.git.repository.root)

    def relative(self, names: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Pair each name with its path from the execution directory."""
        here = f"{self.name_of('.')}/".removeprefix("./")
        for name in names:
            if name.startswith(here):
                yield name, name.removeprefix(here)
            else:
                yield name, os.path.relpath(self.git.repository.root / name, self.directory)

    async def _list(self, *options: str) -> Listing:
        listing = await self.git.list_files(*options)
        await trio.to_thread.run_sync(self._complete, listing)
        return listing

    def _complete(self, listing: Listing) -> None:
        """Walk the repositories that git cannot: oddly named, deep, or where a file used to be."""
        root, tree = self.git.repository.root, WorkingTree(self.git.repository)
        modified = (name for name in listing.loose if name in listing.tracked)
        in_place_of_files = [name for name in modified if os.path.lexists(root / name / ".git")]
        for folder in *listing.nested, *in_place_of_files:
            listing.loose += tree.files_in(folder)
        ours = f"{self.name_of(self.ours)}/"
        listing.loose = [name for name in listing.loose if not name.startswith(ours)]

    def _hidden(self, everything: Listing, listing: Listing) -> list[str]:
        names = {*everything.loose, *WorkingTree(self.git.repository).control_files()}
        names.difference_update(listing.loose)
        forbidden = PathPatterns(self.forbidden, self.directory)
        return sorted(name for name, path in self.relative(names) if path in forbidden)
