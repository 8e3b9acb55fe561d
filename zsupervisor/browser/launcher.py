"""The engine's process and folder, from spawn to the proof that nothing is left."""

import logging
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from msgspec import Raw

from ..config import Profile
from ..nurseries import open_background
from ..process.contained import Contained, SpawnError
from ..process.containment import Containment
from ..process.proof import Cleanup
from ..wire.frames import FrameError
from ..wire.peer import LeaveUnanswered, Peer, PeerLost, RequestId, RpcError
from .install import LaunchError, can_sandbox, locate

_LAUNCH_LIMIT_S = 30
# With the keeper's patience after SIGKILL, this keeps a close under 5 s.
_KILL_TIMEOUT_S = 1.5
# A page is a stranger's code, so the browser gets none of the profile's keys.
_INHERITED = re.compile(r"PATH|LANG|LANGUAGE|LC_[A-Z]+|TZ|(?i:(HTTPS?|ALL|NO)_PROXY)")

logger = logging.getLogger(__name__)


class Launcher:
    """Runs an attempt's engines, one after the other. `cleanup` covers them all."""

    def __init__(
        self,
        containment: Containment,
        profile: Profile,
        environment: Mapping[str, str],
        scratch: Path,
        proof: Path,
    ) -> None:
        self.cleanup = Cleanup(verified=True, reason="never_started")
        self.has_spawned = False
        self._containment = containment
        self._profile = profile
        self._environment = environment
        self._scratch = scratch
        self._proof = proof
        self._one_at_a_time = trio.Lock()

    @asynccontextmanager
    async def engine(self, meta: Mapping[str, object]) -> AsyncIterator[Peer]:
        """A launched browser that stamps `meta` on its results; the peer fails when it is lost.

        Raises `LaunchError`. Teardown is shielded and bounded.
        """
        async with self._one_at_a_time:
            if not self.cleanup.verified:
                raise LaunchError("The previous browser could not be ended")
            path = self._environment.get("PATH")
            executable = await trio.to_thread.run_sync(locate, self._profile, path)
            async with self._folder(), self._process() as child, open_background() as nursery:
                peer = Peer(child.stdin, child.stdout)
                nursery.start_soon(peer.run, _RepliesOnly())
                nursery.start_soon(_discard, child.stderr)
                await _launch(peer, executable, meta)
                yield peer

    @asynccontextmanager
    async def _folder(self) -> AsyncIterator[None]:
        try:
            try:
                await trio.Path(self._scratch).mkdir(mode=0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise LaunchError(f"Cannot create {self._scratch}: {error.strerror}") from None
            yield
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(_remove, self._scratch)

    @asynccontextmanager
    async def _process(self) -> AsyncIterator[Contained]:
        env = {name: v for name, v in self._environment.items() if _INHERITED.fullmatch(name)}
        # The engine imports what we import, even from the user's site, with HOME out of reach.
        env["PYTHONPATH"] = os.pathsep.join(filter(os.path.isabs, sys.path))
        if libraries := os.environ.get("LD_LIBRARY_PATH"):
            env["LD_LIBRARY_PATH"] = libraries
        try:
            child = await self._containment.spawn(
                [sys.executable, "-P", "-m", f"{__package__}.engine"],
                cwd=str(self._scratch),
                env=env,
                proof=self._proof,
                kill_timeout=_KILL_TIMEOUT_S,
                memory_max=self._profile.memory_bytes,
            )
        except SpawnError as error:
            raise LaunchError(str(error)) from None
        self.has_spawned = True
        try:
            yield child
        finally:
            self.cleanup = await child.terminate()
            await child.aclose()


async def _launch(peer: Peer, executable: str, meta: Mapping[str, object]) -> None:
    order = {"executable": executable, "sandbox": can_sandbox(), "meta": meta}
    try:
        with trio.fail_after(_LAUNCH_LIMIT_S):
            await peer.call("launch", order, Raw)
    except RpcError as error:
        raise LaunchError(error.message) from None
    except trio.TooSlowError:
        raise LaunchError(f"{executable} did not start within {_LAUNCH_LIMIT_S} s") from None
    except PeerLost:
        raise LaunchError(
            "Playwright did not start: run `pip install --force-reinstall playwright`"
        ) from None


async def _discard(stream: trio.abc.ReceiveStream) -> None:
    """A full pipe would stall the engine, and a log must not hold what a page may have said."""
    async for _ in stream:
        pass


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):
        logger.warning("could not remove the browser's folder %s", folder)


class _RepliesOnly:
    """The engine starts no conversation, and a reply that cannot be read is a command's timeout."""

    async def on_notification(self, method: str, params: Raw) -> None:
        pass

    async def on_request(self, id: RequestId, method: str, params: Raw) -> object:
        raise LeaveUnanswered

    def on_stray_line(self, line: bytes | bytearray, error: FrameError) -> None:
        pass
