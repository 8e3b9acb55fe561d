"""Run git on a working tree from a git directory of our own.

Ours has a copy of the index and no configuration, hooks or refs of the repository's. So git runs
no filter or monitor, writes only to our folder, and believes nothing that was set up later.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import trio

_MAX_NESTING = 16
_PLACEHOLDER = ".zsupervisor-placeholder"
_GITLINK = "160000"
# This outranks every .gitattributes file: compare and show the bytes as they are on disk.
_ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff\n"
_CONVERTED = ":(exclude,attr:!filter !ident !working-tree-encoding)"
_INDEXED_SIZE = re.compile(rb"([^\0]+)\0(?:  .*\n)*?  size: (\d+).*\n")
_CONFIG = """\
[core]
repositoryformatversion = 1
quotepath = false
splitindex = false
protectntfs = false
[extensions]
objectformat = {}
"""


class EvidenceError(Exception):
    """The working tree could not be observed. The message is one line that says why."""


async def _run(*arguments: str, cwd: Path, env: dict[str, str], stdin: bytes = b"") -> bytes:
    done = await trio.run_process(
        ["git", *arguments],
        cwd=cwd,
        env=env,
        stdin=stdin,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )
    if done.returncode not in (0, 1):  # 1 is an answer: not set, not ignored, or different
        reason = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise EvidenceError(f"git {arguments[0]} failed ({done.returncode}): {reason}")
    return done.stdout


@dataclass(frozen=True)
class Repository:
    root: Path
    git_dir: Path  # has the index
    common_dir: Path  # has objects, config and hooks; differs in a linked worktree

    @classmethod
    def around(cls, directory: Path) -> Self | None:
        """Find the working tree that holds the resolved `directory`. Blocks."""
        for root in directory, *directory.parents:
            git_dir = root / ".git"
            if os.path.isfile(git_dir):
                git_dir = root / _first_line(git_dir).removeprefix("gitdir: ")
            if os.path.isfile(git_dir / "HEAD"):
                link = git_dir / "commondir"
                common_dir = git_dir / _first_line(link) if link.is_file() else git_dir
                return cls(root, git_dir.resolve(), common_dir.resolve())
        return None

    async def settings(self) -> dict[str, str]:
        """Read the two settings that we need from the user's configuration. Runs none of it."""
        wanted = r"^(core\.excludesfile|extensions\.objectformat)$"
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env["GIT_DIR"] = str(self.git_dir)
        output = await _run(
            "config", "-z", "--path", "--get-regexp", wanted, cwd=self.root, env=env
        )
        return dict(record.partition("\n")[::2] for record in _records(output))


@dataclass
class Listing:
    """A working tree held against the copied index. Names are relative to its root."""

    tracked: dict[str, str] = field(default_factory=dict)  # name: "<tag> <mode> <id> <stage>"
    loose: list[str] = field(default_factory=list)  # all that the index cannot vouch for
    nested: list[str] = field(default_factory=list)  # repositories that git did not enter
    entered: list[str] = field(default_factory=list)  # those that it was made to enter

    @classmethod
    def parse(cls, output: bytes) -> Self:
        listing = cls()
        untracked: list[str] = []
        for record in _records(output):
            if record.startswith("? "):
                (listing.nested if record.endswith("/") else untracked).append(record[2:])
                continue
            entry, _, name = record.partition("\t")
            if name.endswith(_PLACEHOLDER) and not entry.split()[2].strip("1"):
                untracked.append(name)  # our own entry: any file of that name is new
                continue
            listing.tracked[name] = entry
            if entry.startswith(_GITLINK, 2):
                listing.nested.append(f"{name}/")
            elif not (entry.startswith("H") and entry.endswith("0")):
                listing.loose.append(name)  # modified, unmerged, or flagged not to be looked at
        listing.loose += untracked
        return listing

    def blob(self, name: str) -> tuple[int, str]:
        """Return the mode and object id of a tracked file."""
        _, mode, object_id, _ = self.tracked[name].split()
        return int(mode, 8), object_id


@dataclass(frozen=True)
class PrivateGit:
    repository: Repository
    folder: Path
    object_format: str

    def create(self) -> None:
        """Lay out the git directory, with the index as it is now. Blocks."""
        self.folder.mkdir(0o700, parents=True)
        for name in "refs", "info", "objects/info":
            (self.folder / name).mkdir(parents=True)
        for name, text in {
            "HEAD": "ref: refs/heads/none\n",
            "config": _CONFIG.format(self.object_format),
            "objects/info/alternates": f"{self.repository.common_dir}/objects\n",
        }.items():
            (self.folder / name).write_bytes(os.fsencode(text))
        if os.path.isfile(attributes := self.repository.common_dir / "info/attributes"):
            shutil.copyfile(attributes, self.folder / "info/attributes")
        for pattern in "index", "sharedindex.*":
            for index in self.repository.git_dir.glob(pattern):
                # Its time tells git which files were written too recently to judge by theirs.
                shutil.copy2(index, self.folder)

    async def run(
        self, *arguments: str, stdin: bytes = b"", tree: Path | None = None, **variables: str
    ) -> bytes:
        """Run git in the repository's working tree, or in `tree`."""
        tree = tree or self.repository.root
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": str(self.folder),
            "GIT_WORK_TREE": str(tree),
            "GIT_CONFIG_NOSYSTEM": "1",  # and with no HOME there is no user configuration
            "GIT_ATTR_NOSYSTEM": "1",
        }
        return await _run(*arguments, cwd=tree, env=env | variables, stdin=stdin)

    async def stop_converting(self) -> list[str]:
        """Overrule all attributes. Returns the files that they had made unlike their blobs."""
        converted = _records(await self.run("ls-files", "-z", "--", _CONVERTED))
        await trio.Path(self.folder, "info/attributes").write_text(_ATTRIBUTES)
        return converted

    async def sizes_on_disk(self) -> dict[str, int]:
        """Say how long each tracked file was when git last read it, or 0 if that is not known."""
        output = await self.run("ls-files", "-z", "--debug")
        return await trio.to_thread.run_sync(
            lambda: {os.fsdecode(m[1]): int(m[2]) for m in _INDEXED_SIZE.finditer(output)}
        )

    async def tracked_now(self, folders: Iterable[str], since_ns: int = 0) -> list[str]:
        """Name what the repositories in `folders` track now, if that has changed since then.

        It is a hint: the agent can change it.
        """
        names: list[str] = []
        for folder in folders:
            with suppress(EvidenceError, OSError):
                root = self.repository.root / folder
                if index := await trio.to_thread.run_sync(_index_in, root, since_ns):
                    output = await self.run("ls-files", "-z", GIT_INDEX_FILE=str(index))
                    names += (folder + name for name in _records(output))
        return names

    async def list_files(self, *options: str) -> Listing:
        """List untracked files and whatever `options` add, inside nested repositories too."""
        entered: list[str] = []
        for _ in range(_MAX_NESTING):
            output = await self.run("ls-files", "-z", "-v", "--others", *options)
            listing = await trio.to_thread.run_sync(Listing.parse, output)
            if set(listing.nested) <= set(entered):
                break
            entered += listing.nested
            await self._make_ordinary(listing.nested)
        listing.entered = entered
        return listing

    async def _make_ordinary(self, folders: Iterable[str]) -> None:
        # Git walks any folder that has an index entry below it. Asking the nested repository
        # instead would run its configuration.
        no_object = "11" * hashlib.new(self.object_format).digest_size
        entries = "".join(f"100644 {no_object}\t{folder}{_PLACEHOLDER}\0" for folder in folders)
        await self.run("update-index", "-z", "--index-info", stdin=os.fsencode(entries))


def _index_in(root: Path, since_ns: int) -> Path | None:
    repository = Repository.around(root)
    if repository is None or repository.root != root:
        return None
    index = repository.git_dir / "index"
    return index if index.is_file() and index.stat().st_ctime_ns >= since_ns else None


def _records(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _first_line(path: Path) -> str:
    with path.open("rb") as file:
        return os.fsdecode(file.readline(8192).rstrip(b"\r\n"))
