"""The driver's temporary folder, which holds the child's data and its keeper's proof."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from ..paths import SetupError

PROOF = "proof"
_PREFIX = "zsupervisor-drive-"


@asynccontextmanager
async def open_folder() -> AsyncIterator[Path]:
    """Raises `SetupError`. A killed driver cannot remove its folder, so the next one does."""
    folder = await trio.to_thread.run_sync(_create)
    try:
        yield folder
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(_remove, folder)


def _create() -> Path:
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    except OSError as error:
        raise SetupError(f"cannot create a temporary folder ({error}); check TMPDIR") from None
    for other in filter(_is_abandoned, folder.parent.glob(f"{_PREFIX}*")):
        _remove(other)
    return folder


def _is_abandoned(folder: Path) -> bool:
    """A proof is locked before it is written, and until both driver and keeper are done."""
    with suppress(OSError):
        if folder.lstat().st_uid == os.geteuid():
            with (folder / PROOF).open("rb") as proof:
                if proof.read(1):
                    fcntl.flock(proof, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    return True
    return False


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
