"""The driver's root: what it owns, and the order in which it lets go."""

import argparse
import signal
from collections.abc import AsyncIterator

import trio

from ..contract.errors import AttemptError
from ..nurseries import open_background
from ..paths import SetupError
from ..process.ancestry import inside_worker
from ..process.containment import open_containment
from ..runtimes.worker import Worker
from .driver import Driver, Ending, Exit
from .folder import PROOF, open_folder
from .options import make_plan, parse
from .pane import Pane
from .screen import Screen

_LAST_LINES_S = 5  # for a slow reader of stdout, once the worker is gone


async def drive(argv: list[str]) -> int:
    screen, ending = Screen(), Ending()
    code: int = Exit.CONFIG
    with trio.open_signal_receiver(*_ending_signals()) as signals:
        async with open_background() as nursery:
            written = trio.Event()
            nursery.start_soon(_write, screen, ending, written)
            nursery.start_soon(_watch, signals, screen, ending)
            try:
                code = await _run(parse(argv), screen, ending)
                screen.tell("[driver] exit {}", int(code))
            except SetupError as error:
                screen.tell("[driver] CONFIG ERROR: {}", error)
            except AttemptError as error:  # the child could not be started
                screen.tell("[driver] CONFIG ERROR: {}", error.message)
            ending.decide(code)
            screen.close()
            with trio.move_on_after(_LAST_LINES_S):
                await written.wait()
    return int(code)


async def _run(options: argparse.Namespace, screen: Screen, ending: Ending) -> int:
    if inside_worker():
        raise SetupError("a worker may not start another worker; run this outside the task")
    pane = Pane(screen)
    async with open_folder() as folder:
        plan = await trio.to_thread.run_sync(make_plan, options, folder / "data")
        async with open_containment() as containment, open_background() as nursery:
            worker = Worker(containment, plan, pane, folder / PROOF)
            async with worker.running():
                screen.hide(worker.secrets)
                _introduce(worker, screen)
                driver = Driver(worker, pane, screen, ending)
                nursery.start_soon(driver.listen, nursery)
                await driver.work()
    return driver.settle()


def _introduce(worker: Worker, screen: Screen) -> None:
    plan = worker.plan
    if plan.model_source == "zcode_default":
        screen.tell("[driver] frozen session model from settings: {}", plan.model)
    else:
        screen.tell("[driver] per-worker model: {}", plan.model)
    command = " ".join(worker.argv)
    screen.tell("[driver] starting: {} (cwd={}, mode={})", command, plan.directory, plan.mode)


def _ending_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


async def _watch(signals: AsyncIterator[int], screen: Screen, ending: Ending) -> None:
    async for number in signals:
        if ending.code is None:
            screen.tell("[driver] signal {} received: closing session", int(number))
            ending.decide(128 + number)


async def _write(screen: Screen, ending: Ending, written: trio.Event) -> None:
    try:
        await screen.run()
    except OSError:  # nobody can see the worker any more
        ending.decide(128 + signal.SIGPIPE)
    written.set()
