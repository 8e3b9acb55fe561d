"""Record a working tree before an attempt, and say afterwards what changed.

Git answers for the tracked files that were clean, against a copy of the index. All other files
(dirty, untracked, filtered, or ignored but forbidden) are "loose": we keep a snapshot of those.
"""

import math
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import trio

from ..terminal import printable
from . import ignores
from .files import Budget, Snapshot, Stamp, Version, WorkingTree
from .findings import names_covering
from .git import EvidenceError, Listing, PrivateGit, Repository
from .observer import Observer
from .patch import Change, as_checked_out, read_blobs, write_patch

_TIMEOUT = 120
_SECOND_NS = 10**9


class Neighbour(NamedTuple):
    """Someone else at work in a resolved directory, between two Unix times."""

    directory: Path
    since: float
    until: float = math.inf


async def take_baseline(
    directory: Path, scratch: Path, forbidden: Sequence[str], state: Path | None = None
) -> "Baseline | None":
    """Record the working tree around `directory`, keeping our data under the absolute `scratch`.

    Nothing is observed in `state`, a folder of ours around `scratch`.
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
            baseline = await _record(*place, folder, forbidden, state or scratch)
    finally:
        if baseline is None:
            await _remove(folder)
    return baseline


def _find(directory: Path) -> tuple[Repository, Path] | None:
    directory = Path(os.path.realpath(directory))
    repository = Repository.around(directory)
    return (repository, directory) if repository and shutil.which("git") else None


async def _record(
    repository: Repository, directory: Path, folder: Path, forbidden: Sequence[str], state: Path
) -> "Baseline | None":
    settings = await repository.settings()
    git = PrivateGit(repository, folder, settings.get("extensions.objectformat", "sha1"))
    rules = folder / "info/exclude"

    def prepare() -> int:
        git.create()
        ignores.write_outer_rules(rules, repository, settings.get("core.excludesfile"))
        return rules.stat().st_ctime_ns  # now, by the clock that stamps files

    started_ns = await trio.to_thread.run_sync(prepare)
    ours = Path(await trio.Path(state).resolve())
    observer = Observer(
        git, directory, forbidden, folder if directory.is_relative_to(ours) else ours
    )
    converted = await git.stop_converting()
    listing, hidden = await observer.survey("--exclude-standard")
    if await observer.directory_is_ignored(listing):
        return None
    # To git these are untracked, so an ignore rule would hide them.
    nested_files = await git.tracked_now(listing.entered)

    def remember() -> Baseline:
        ignores.append_tree_rules(rules, repository.root, [*listing.tracked, *listing.loose])
        tree = WorkingTree(repository)
        names = [*listing.loose, *hidden, *nested_files, *converted]
        snapshot = Snapshot(tree, names, folder / "snapshot")
        fresh = _fresh_files(repository, listing, started_ns)
        return Baseline(observer, snapshot, set(hidden), fresh, listing.entered, started_ns)

    return await trio.to_thread.run_sync(remember)


def _fresh_files(repository: Repository, listing: Listing, now_ns: int) -> dict[str, Stamp]:
    """Stamp what was written in this very second: git compares times only to the second."""
    second = now_ns - now_ns % _SECOND_NS
    if not listing.tracked or (repository.git_dir / "index").stat().st_ctime_ns < second:
        return {}
    tree = WorkingTree(repository)
    stamps = ((name, tree.stamp(name)) for name in listing.tracked)
    return {name: stamp for name, stamp in stamps if stamp and stamp.changed_ns >= second}


@dataclass(frozen=True)
class Baseline:
    """A working tree as it was. Owns its folder in the scratch directory."""

    _observer: Observer
    _snapshot: Snapshot
    _hidden: set[str]
    _fresh: dict[str, Stamp]
    _nested: list[str]
    _started_ns: int

    @property
    def reaches_outside(self) -> bool:
        """Does the working tree hold more than the execution directory?"""
        return self._observer.name_of(".") != "."

    async def compare(
        self, patch: Path, claimed: Sequence[str] = (), neighbours: Sequence[Neighbour] = ()
    ) -> list[str]:
        """Return the changed paths, relative to the execution directory, and write their patch.

        Ignored files are looked at only if they are forbidden, `claimed` or newly added to git.
        What `neighbours` may have changed is left out, unless it is claimed.
        Whatever happens, the baseline is discarded. Raises `EvidenceError`.
        """
        observer, git = self._observer, self._observer.git
        try:
            with _explained():
                listing, hidden = await observer.survey(f"--exclude-from={git.folder}/info/exclude")
                tree = WorkingTree(git.repository)
                claims = {observer.name_of(c) for c in claimed if c.strip() and c.isprintable()}
                repositories = ["", *self._nested, *listing.entered]
                added = await git.tracked_now(repositories, self._started_ns)
                written = await trio.to_thread.run_sync(self._written, tree, listing, claims, added)
                changed = await trio.to_thread.run_sync(self._changed, tree, listing, hidden)
                changed -= await trio.to_thread.run_sync(
                    self._theirs, tree, changed - claims, neighbours
                )
                # Ignored files are where secrets live, so the patch only names them.
                visible = changed - self._hidden - set(hidden)
                changes = await self._contents(tree, listing, sorted(visible))
                changed -= {name for name, (old, new) in changes.items() if old == new}
                changed |= written
                await write_patch(git, patch, changed, changes)
        finally:
            await self.discard()
        # A name that is not UTF-8 still has to travel as JSON.
        paths = (os.fsencode(path) for _, path in observer.relative(changed))
        return sorted(path.decode(errors="backslashreplace") for path in paths)

    async def discard(self) -> None:
        """Free the scratch data. Safe to repeat, and under cancellation."""
        await _remove(self._observer.git.folder)

    def _written(
        self, tree: WorkingTree, listing: Listing, claims: set[str], added: list[str]
    ) -> set[str]:
        """Pick the files that are not watched, and were written since the baseline."""
        watched = {*listing.tracked, *listing.loose, *self._snapshot.stamps}
        names = {*claims, *added} - watched
        root = self._observer.git.repository.root
        inside = (claim for claim in claims if claim.partition("/")[0] not in (".", "..", ".git"))
        if folders := {claim for claim in inside if os.path.isdir(root / claim)}:
            for folder in folders.difference(*map(names_covering, watched)):
                names.update(tree.files_in(folder))
        return {name for name in names if (tree.last_change_ns(name) or 0) >= self._started_ns}

    def _theirs(
        self, tree: WorkingTree, names: set[str], neighbours: Sequence[Neighbour]
    ) -> set[str]:
        """Pick what changed in a neighbour's directory in its time. A deletion has no time."""
        theirs = set()
        for directory, since, until in neighbours:
            folder = f"{self._observer.name_of(directory)}/"
            for name in (name for name in names if name.startswith(folder)):
                changed_ns = tree.last_change_ns(name)
                if changed_ns is None or since <= changed_ns / _SECOND_NS <= until:
                    theirs.add(name)
        return theirs

    def _changed(self, tree: WorkingTree, listing: Listing, hidden: list[str]) -> set[str]:
        """Name the watched files that have changed, and clean ones that may have."""
        touched = (name for name, stamp in self._fresh.items() if tree.stamp(name) != stamp)
        changed = {
            name
            for name in {*self._snapshot.stamps, *listing.loose, *hidden, *touched}
            if self._was_clean(name, listing) or self._snapshot.differs(name, tree)
        }
        # Git follows a link that has replaced a folder, and may find the old files behind it.
        links = tuple(f"{n}/" for n in changed if (s := tree.stamp(n)) and stat.S_ISLNK(s.mode))
        behind = (name for name in listing.tracked if name.startswith(links))
        changed.update(name for name in behind if self._was_clean(name, listing))
        return changed

    def _was_clean(self, name: str, listing: Listing) -> bool:
        return name in listing.tracked and name not in self._snapshot.stamps

    async def _contents(
        self, tree: WorkingTree, listing: Listing, names: list[str]
    ) -> dict[str, Change]:
        """Gather both versions of each file, leaving out a file if either is not to be had."""
        clean = {name: listing.blob(name) for name in names if self._was_clean(name, listing)}
        git = self._observer.git
        blobs = await read_blobs(git, {blob for _, blob in clean.values()}) if clean else {}
        sizes = await git.sizes_on_disk() if blobs else {}

        def before(name: str) -> Version | None:
            if name not in clean:
                return self._snapshot.read(name)
            mode, object_id = clean[name]
            if object_id not in blobs:
                return None
            content = as_checked_out(blobs[object_id], sizes.get(name, 0))
            return None if content is None else Version(mode, content)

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
