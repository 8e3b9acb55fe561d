"""Record a working tree before an attempt, and say afterwards what changed.

Git answers for the tracked files that were clean, against a copy of the index. All other files
(dirty, untracked, or ignored but forbidden) are "loose": we keep a snapshot of those ourselves.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from ..terminal import printable
from . import ignores
from .files import Budget, Snapshot, Version, WorkingTree
from .git import EvidenceError, Listing, PrivateGit, Repository
from .patch import Change, read_blobs, write_patch
from .patterns import PathPatterns

_TIMEOUT = 120
_MAX_LOOSE = 200_000


async def take_baseline(
    directory: Path, scratch: Path, forbidden: Sequence[str]
) -> "Baseline | None":
    """Record the working tree around `directory`, keeping our data under the absolute `scratch`.

    Returns None if git is missing, or `directory` is in no working tree or is ignored by it.
    The caller ends a baseline with `compare` or `discard`. Raises `EvidenceError`.
    """
    folder = scratch / "baseline"
    baseline = None
    with _explained():
        place = await trio.to_thread.run_sync(_find, directory)
    if place is None:
        return None
    try:
        with _explained():
            baseline = await _record(*place, folder, forbidden)
    finally:
        if baseline is None:
            await _remove(folder)
    return baseline


def _find(directory: Path) -> tuple[Repository, Path] | None:
    directory = Path(os.path.realpath(directory))
    repository = Repository.around(directory)
    return (repository, directory) if repository and shutil.which("git") else None


async def _record(
    repository: Repository, directory: Path, folder: Path, forbidden: Sequence[str]
) -> "Baseline | None":
    settings = await repository.settings()
    git = PrivateGit(repository, folder, settings.get("extensions.objectformat", "sha1"))
    rules = folder / "info/exclude"

    def prepare() -> int:
        git.create()
        ignores.write_outer_rules(rules, repository, settings.get("core.excludesfile"))
        return rules.stat().st_ctime_ns  # now, by the clock that stamps files

    started_ns = await trio.to_thread.run_sync(prepare)
    observer = _Observer(git, directory, forbidden)
    listing, hidden = await observer.survey("--exclude-standard")
    if await observer.directory_is_ignored(listing):
        return None

    def remember() -> Snapshot:
        ignores.append_tree_rules(rules, repository.root, [*listing.tracked, *listing.loose])
        return Snapshot(WorkingTree(repository), [*listing.loose, *hidden], folder / "snapshot")

    return Baseline(observer, await trio.to_thread.run_sync(remember), set(hidden), started_ns)


@dataclass(frozen=True)
class _Observer:
    """Lists the working tree, the same way before and after."""

    git: PrivateGit
    directory: Path
    forbidden: Sequence[str]

    async def survey(self, rules: str) -> tuple[Listing, list[str]]:
        """Return the listing under the ignore `rules`, and the forbidden files that it omits."""
        listing = await self.git.list_files("--stage", "--modified", rules, "--exclude=!.gitignore")
        hidden = []
        if self.forbidden:
            everything = await self.git.list_files()
            hidden = await trio.to_thread.run_sync(self._hidden, everything, listing)
        if len(listing.loose) + len(hidden) > _MAX_LOOSE:
            raise EvidenceError(
                f"over {_MAX_LOOSE:,} files are untracked, modified, or ignored but forbidden:"
                " commit or ignore them, or narrow forbidden_paths"
            )
        return listing, hidden

    def _hidden(self, everything: Listing, listing: Listing) -> list[str]:
        names = {*everything.loose, *WorkingTree(self.git.repository).control_files()}
        names.difference_update(listing.loose)
        forbidden = PathPatterns(self.forbidden, self.directory)
        return sorted(name for name, path in self.relative(names) if path in forbidden)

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
        """Pair each name with its path from the execution directory, leaving out our own files."""
        here = f"{self.name_of('.')}/".removeprefix("./")
        ours = f"{self.name_of(self.git.folder)}/"
        for name in names:
            if name.startswith(ours):
                continue
            if name.startswith(here):
                yield name, name.removeprefix(here)
            else:
                yield name, os.path.relpath(f"/{name}", f"/{here}")


@dataclass(frozen=True)
class Baseline:
    """A working tree as it was. Owns its folder in the scratch directory."""

    _observer: _Observer
    _snapshot: Snapshot
    _hidden: set[str]
    _started_ns: int

    async def compare(self, patch: Path, claimed: Sequence[str] = ()) -> list[str]:
        """Return the changed paths, relative to the execution directory, and write their patch.

        Ignored files are looked at only if they are forbidden, `claimed` or newly added to git.
        Whatever happens, the baseline is discarded. Raises `EvidenceError`.
        """
        git = self._observer.git
        try:
            with _explained():
                listing, hidden = await self._observer.survey(
                    f"--exclude-from={git.folder}/info/exclude"
                )
                tree = WorkingTree(git.repository)
                named = {self._observer.name_of(claim) for claim in claimed if claim.isprintable()}
                named.update(await git.tracked_now())
                hidden += await trio.to_thread.run_sync(self._written, tree, listing, named)
                changed = await trio.to_thread.run_sync(self._changed, tree, listing, hidden)
                # Ignored files are where secrets live, so the patch only names them.
                visible = changed.keys() - self._hidden - set(hidden)
                changes = await self._contents(tree, listing, sorted(visible))
                await write_patch(git, patch, changes, sorted(changed.keys() - changes))
        finally:
            await self.discard()
        # A name that is not UTF-8 still has to travel as JSON.
        return sorted(os.fsencode(p).decode(errors="backslashreplace") for p in changed.values())

    async def discard(self) -> None:
        """Free the scratch data. Safe to repeat, and under cancellation."""
        await _remove(self._observer.git.folder)

    def _written(self, tree: WorkingTree, listing: Listing, names: set[str]) -> list[str]:
        """Pick the `names` that are ignored files and were written since the baseline."""
        return [
            name
            for name in names.difference(listing.tracked, listing.loose, self._snapshot.stamps)
            if not name.startswith("../")
            and (stamp := tree.stamp(name))
            and stamp.changed_ns >= self._started_ns
        ]

    def _changed(self, tree: WorkingTree, listing: Listing, hidden: list[str]) -> dict[str, str]:
        """Map the name of each changed file to its path from the execution directory."""
        changed = {
            name
            for name in {*self._snapshot.stamps, *listing.loose, *hidden}
            if self._was_clean(name, listing) or self._snapshot.differs(name, tree)
        }
        # Git follows a link that has replaced a folder, and may find the old files behind it.
        links = tuple(f"{n}/" for n in changed if (s := tree.stamp(n)) and stat.S_ISLNK(s.mode))
        behind = (name for name in listing.tracked if name.startswith(links))
        changed.update(name for name in behind if self._was_clean(name, listing))
        return dict(self._observer.relative(changed))

    def _was_clean(self, name: str, listing: Listing) -> bool:
        return name in listing.tracked and name not in self._snapshot.stamps

    async def _contents(
        self, tree: WorkingTree, listing: Listing, names: list[str]
    ) -> dict[str, Change]:
        """Gather both versions of each file, leaving out a file if either is not to be had."""
        clean = {name: listing.blob(name) for name in names if self._was_clean(name, listing)}
        blobs = (
            await read_blobs(self._observer.git, {b for _, b in clean.values()}) if clean else {}
        )

        def before(name: str) -> Version | None:
            if name not in clean:
                return self._snapshot.read(name)
            mode, object_id = clean[name]
            return Version(mode, blobs[object_id]) if object_id in blobs else None

        def gather() -> Iterator[tuple[str, Change]]:
            budget = Budget()
            for name in names:
                old, stamp = before(name), tree.stamp(name)
                if old is None and (name in clean or self._snapshot.stamps.get(name)):
                    continue
                if not budget.take(max(len(old.content) if old else 0, stamp.size if stamp else 0)):
                    continue
                new = tree.read(name, stamp) if stamp else None
                if new or not stamp:
                    yield name, (old, new)

        return await trio.to_thread.run_sync(lambda: dict(gather()))


@contextmanager
def _explained() -> Iterator[None]:
    """Bound the time spent observing, and turn whatever goes wrong into one printable line."""
    try:
        with trio.fail_after(_TIMEOUT):
            yield
    except trio.TooSlowError:
        raise EvidenceError(f"cannot observe the working tree within {_TIMEOUT} s") from None
    except (OSError, EvidenceError) as error:
        raise EvidenceError(printable(f"cannot observe the working tree: {error}")) from error


async def _remove(folder: Path) -> None:
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(lambda: shutil.rmtree(folder, ignore_errors=True))
