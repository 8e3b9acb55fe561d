"""Commits cannot be cancelled, so none may wait for a writer that cannot write."""

from contextlib import suppress

import pytest
import trio

from tests.guarantees.mortal import open_mortal
from tests.support.processes import running_in, wait_until
from tests.support.simulator import hang, stubborn
from zsupervisor.control.connection import Unreachable
from zsupervisor.store.store import StorageError, open_store
from zsupervisor.store.writes import save_setting


async def test_a_commit_that_finds_no_thread_is_refused_and_the_next_is_stored(
    tmp_path, monkeypatch
):
    def no_thread(*_, **__):
        raise RuntimeError("can't start new thread")

    async with open_store(tmp_path / "state.sqlite") as store:
        with monkeypatch.context() as patch:
            patch.setattr(trio.to_thread, "run_sync", no_thread)
            with pytest.raises(StorageError, match="can't start new thread"):
                await store.commit(save_setting("refused", 1))
        await store.commit(save_setting("stored", 1))
        assert [store.read.setting(key, int) for key in ("refused", "stored")] == [None, 1]


def test_a_bug_in_the_writer_ends_the_daemon_and_its_workers(launcher):
    with open_mortal(launcher) as daemon:
        daemon.start(("zsupervisor.store.store.Store._take_stock", "buggy", "bug"))
        running = daemon.begin(stubborn(), hang(), workspace=(workspace := daemon.workspace("w")))
        with suppress(Unreachable):
            daemon.submit(task_id="buggy")
        assert daemon.wait_for_death() == 1
        assert "a planted bug" in daemon.log
        wait_until(lambda: not running_in(workspace))
        assert daemon.start().finish(running)["error_code"] == "worker_lost"
        assert daemon.status("buggy")
