"""The daemon's root: what it owns, the order in which it takes it, and its nursery tree."""

import logging
import resource
import signal
import socket
import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

import trio

from .. import __version__
from ..config import Config
from ..contract import operations as op
from ..contract.errors import Refusal
from ..contract.params import Nothing
from ..control.listener import bind_control_socket
from ..control.server import ControlServer
from ..nurseries import open_background
from ..paths import Locations, SetupError
from ..process.ancestry import inside_worker
from ..process.containment import open_containment
from ..runtimes.registry import effective_config
from ..store.store import StorageError, open_store, unusable
from ..store.watch import EVERY_RECORD
from .core import Core
from .doctor import Doctor
from .folders import Folders
from .heap import tune_memory
from .logs import start_logging
from .models import Models
from .operator import Operator
from .queries import Queries
from .scheduler import SCHEDULE_TOPIC, Scheduler
from .systemd import ServiceManager, open_service_manager
from .tasks import Tasks

_DESCRIPTORS = 8192  # 256 workers take about 2,000
_STATUS_PAUSE_S = 0.2
_LAST_REPLIES_S = 0.5
_GIL_TURN_S = 0.001  # the loop waits this long after each system call while a thread computes

logger = logging.getLogger(__name__)


def serve(locations: Locations) -> None:
    """Serves until SIGTERM or SIGINT. Raises `SetupError` if it cannot begin."""
    trio.run(run_daemon, locations)


async def run_daemon(locations: Locations) -> None:
    if inside_worker():
        raise SetupError("a worker may not start a daemon; run this outside the task")
    async with open_service_manager() as manager:
        await _claim_and_run(locations, manager)


async def _claim_and_run(locations: Locations, manager: ServiceManager) -> None:
    config = effective_config(locations)
    folders = Folders(locations.state)
    start_logging()
    _raise_descriptor_limit()
    tune_memory()
    sys.setswitchinterval(_GIL_TURN_S)
    with (
        trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals,
        folders.claimed(),
        manager.passed_socket() or bind_control_socket(locations.socket) as listener,
    ):
        with suppress(OSError):  # only clients without the XDG variables need it
            locations.note()
        try:
            await _run(locations, folders, config, manager, listener, signals)
        except* (sqlite3.Error, StorageError) as errors:
            raise unusable(folders.database, _first(errors)) from None
    logger.info("stopped")


async def _run(
    locations: Locations,
    folders: Folders,
    config: Config,
    manager: ServiceManager,
    listener: socket.socket,
    signals: AsyncIterator[int],
) -> None:
    async with (
        open_store(folders.database) as store,
        open_containment(cgroups=manager.delegates_cgroup) as containment,
        open_background() as nursery,
    ):
        core = Core(locations, folders, config, store, containment)
        nursery.start_soon(manager.feed_watchdog)
        await nursery.start(core.files.run)
        scheduler = Scheduler(core, nursery)
        await scheduler.start()
        operator = Operator(core, scheduler)
        server = _control_server(core, scheduler, operator)
        await nursery.start(server.serve, listener)
        nursery.start_soon(operator.keep_house)
        nursery.start_soon(_report_status, core, manager, operator)
        logger.info("zsupervisor %s is listening on %s", __version__, locations.socket)

        async for number in signals:
            if number != signal.SIGHUP:
                break
            with suppress(Refusal):  # it has been logged
                await operator.reload(Nothing())
        manager.announce_stop(scheduler.stop_seconds)
        await scheduler.stop()
        with trio.move_on_after(_LAST_REPLIES_S):
            await server.finish_replies()


def _control_server(core: Core, scheduler: Scheduler, operator: Operator) -> ControlServer:
    tasks, queries, models = Tasks(core, scheduler), Queries(core, scheduler), Models(core)
    server = ControlServer(core.containment.is_worker)
    server.offer(op.SUBMIT, tasks.submit)
    server.offer(op.CONTINUE, tasks.continue_)
    server.offer(op.CANCEL, tasks.cancel)
    server.offer(op.REPLY, tasks.reply)
    server.offer(op.STATUS, queries.status)
    server.offer(op.FEEDBACK, queries.feedback)
    server.offer(op.RESULT, queries.result)
    server.offer(op.EVENTS, queries.events)
    server.offer(op.WAIT, queries.wait)
    server.offer(op.LIST, queries.list_)
    server.offer(op.LOGS, queries.logs)
    server.offer(op.DIFF, queries.diff)
    server.offer(op.CATALOG, models.catalog)
    server.offer(op.DEFAULT_MODEL, models.default)
    server.offer(op.SET_DEFAULT_MODEL, models.set_default)
    server.offer(op.CLEAR_DEFAULT_MODEL, models.clear_default)
    server.offer(op.DOCTOR, Doctor(core, scheduler).examine)
    server.offer(op.DAEMON_STATUS, operator.status)
    server.offer(op.PAUSE, operator.pause)
    server.offer(op.RESUME, operator.resume)
    server.offer(op.RELOAD, operator.reload)
    server.offer(op.METRICS, operator.metrics)
    server.offer(op.PRUNE, operator.prune)
    return server


async def _report_status(core: Core, manager: ServiceManager, operator: Operator) -> None:
    """Says that we are ready, then keeps the line in `systemctl status` true."""
    if not manager.notify("READY=1", f"STATUS={operator.headline()}"):
        return
    with core.store.watch(SCHEDULE_TOPIC, EVERY_RECORD) as watch:
        while await watch.changes():
            manager.notify(f"STATUS={operator.headline()}")
            await trio.sleep(_STATUS_PAUSE_S)  # a burst of changes makes one line


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
