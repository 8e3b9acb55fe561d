"""Look at the files that git's index cannot vouch for, and remember how they were. Blocks."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .git import Repository

_MAX_FILE = 4 << 20
_MAX_TOTAL = 64 << 20
_MIN_CHARGE = 4 << 10  # so that the total bounds the number of files as well


class Budget:
    """Bounds the content that one pass over a tree handles."""

    def __init__(self) -> None:
        self._left = _MAX_TOTAL

    def take(self, size: int) -> bool:
        charge = max(size, _MIN_CHARGE)
        if size > _MAX_FILE or charge > self._left:
            return False
        self._left -= charge
        return True


class Stamp(NamedTuple):
    mode: int  # as git has it: a link, a plain file or an executable
    size: int
    inode: int
    changed_ns: int  # ctime, which unlike mtime cannot be set back


class Version(NamedTuple):
    mode: int
    content: bytes


class WorkingTree:
    """One look at the files of a repository, by their names from its root."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._real_folders: dict[str, bool] = {}

    def control_files(self) -> list[str]:
        """Name the files in `.git` that decide what git runs and sees."""
        hooks = (self._repository.common_dir / "hooks").glob("*")
        names = ["config", "info/attributes", "info/exclude", *(f"hooks/{h.name}" for h in hooks)]
        return [".git", *(f".git/{name}" for name in ["hooks", *names])]

    def files_in(self, name: str) -> Iterator[str]:
        """Name all that lies below `name` if it is a folder, ignored or not, except for `.git`."""
        top = os.path.normpath(self._repository.root / name)
        for folder, folders, files in () if os.path.islink(top) else os.walk(top):
            folders[:] = (each for each in folders if each != ".git")
            for each in *folders, *files:
                yield os.path.relpath(os.path.join(folder, each), self._repository.root)

    def last_change_ns(self, name: str) -> int | None:
        """The ctime of a file anywhere, even outside the repository."""
        try:
            status = os.lstat(self._locate(name))
        except OSError:
            return None
        is_file = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
        return status.st_ctime_ns if is_file else None

    def stamp(self, name: str) -> Stamp | None:
        """Return None unless `name` is a file or link, reached without following a link."""
        path = self._locate(name)
        folder = os.path.dirname(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder) == folder
        try:
            status = os.lstat(path)
        except OSError:
            return None
        kind = stat.S_IFMT(status.st_mode)
        if kind not in (stat.S_IFREG, stat.S_IFLNK) or not self._real_folders[folder]:
            return None
        if kind == stat.S_IFREG:
            kind |= 0o755 if status.st_mode & stat.S_IXUSR else 0o644
        return Stamp(kind, status.st_size, status.st_ino, status.st_ctime_ns)

    def read(self, name: str, stamp: Stamp) -> Version | None:
        """Return None if the file cannot be read."""
        path = self._locate(name)
        try:
            if stat.S_ISLNK(stamp.mode):
                return Version(stamp.mode, os.fsencode(os.readlink(path)))
            # The flags are for a file that has become a link or a pipe since it was stamped.
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return Version(stamp.mode, file.read(stamp.size) or b"")
        except OSError:
            return None

    def _locate(self, name: str) -> str:
        if name.startswith(".git/"):
            return os.path.join(self._repository.common_dir, name.removeprefix(".git/"))
        return os.path.join(self._repository.root, name)


class Snapshot:
    """Stamps of some files (None where absent), with their content as far as a budget goes."""

    def __init__(self, tree: WorkingTree, names: Iterable[str], store: Path) -> None:
        self.stamps = {name: tree.stamp(name) for name in names}
        self._store = store
        self._places: dict[str, tuple[int, int, int]] = {}  # mode, offset, length
        budget = Budget()
        with store.open("wb") as file:
            for name, stamp in self.stamps.items():
                if stamp and budget.take(stamp.size) and (version := tree.read(name, stamp)):
                    self._places[name] = version.mode, file.tell(), file.write(version.content)

    def read(self, name: str) -> Version | None:
        """Return None if the content was not kept."""
        if name not in self._places:
            return None
        mode, offset, length = self._places[name]
        with self._store.open("rb") as file:
            file.seek(offset)
            return Version(mode, file.read(length))

    def differs(self, name: str, tree: WorkingTree) -> bool:
        """Compare by content where it was kept, and otherwise by stamp."""
        then, now = self.stamps.get(name), tree.stamp(name)
        if then and now and then.size == now.size and (version := self.read(name)):
            return version != tree.read(name, now)
        return then != now
