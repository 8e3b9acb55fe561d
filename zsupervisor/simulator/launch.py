"""The command line, start-up and the ways out."""

from __future__ import annotations

import json
import os
import signal
import sys

from . import DEFAULTS
from .peer import Peer
from .providers import Providers
from .server import Server
from .steps import play
from .turn import Actor
from .values import new_id, read_json


def main(argv: list[str]) -> None:
    """Serve until EOF or a signal. A bad command line exits 1 before any frame, as ZCode does."""
    arguments = list(argv)
    source = take_flag(arguments, "--sim") or "{}"
    options = DEFAULTS | (json.loads(source) if source.startswith("{") else read_json(source))
    if unknown := options.keys() - DEFAULTS.keys():
        sys.exit(f"Unknown simulator options: {', '.join(sorted(unknown))}")
    peer = Peer(options)
    peer.record("start", argv=arguments, env=dict(os.environ), cwd=os.getcwd())

    settings = take_flag(arguments, "--settings") if options["accept_settings"] else None
    check_arguments(peer, arguments)
    server = Server(peer, Providers(peer, settings))
    leave_on_signals(peer)

    play(Actor(peer), options["startup"])
    if not peer.old:
        announce_storage(peer)
    server.serve()
    leave(peer, "EOF", 0)
    peer.wait(lambda: False)


def take_flag(arguments: list[str], flag: str) -> str | None:
    if flag not in arguments[:-1]:
        return None
    index = arguments.index(flag)
    del arguments[index]
    return arguments.pop(index)


def check_arguments(peer: Peer, arguments: list[str]) -> None:
    if "--version" in arguments:
        print("0.16.5" if peer.old else "0.18.0")
        sys.exit()
    for argument in arguments:
        if argument.startswith("-") and argument != "--stdio":
            sys.exit(f"Unknown option '{argument}'")
    if "app-server" not in arguments:
        sys.exit("The simulator only runs as: app-server --stdio")
    stands_in_for_node = arguments[0].endswith(".cjs")
    if stands_in_for_node and not (peer.old or os.getenv("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE")):
        sys.exit("无法定位 CLI ZCode Built-in Provider Config")


def announce_storage(peer: Peer) -> None:
    state = {"schemaVersion": 1, "attemptId": new_id("start"), "databaseKind": "session"}
    state |= {"databaseId": "0" * 64, "elapsedMs": 0}
    for sequence, phase in enumerate(["checking"] * 3 + ["committing", "ready"], 1):
        peer.notify("startup/storageState", state | {"sequence": sequence, "phase": phase})


def leave_on_signals(peer: Peer) -> None:
    # A handler would wait for the main thread, which sleeps on if another thread took the signal.
    numbers, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: None)

    def watch() -> None:
        while True:
            [number] = os.read(numbers, 1)
            leave(peer, signal.Signals(number).name, 128 + number)

    peer.start(watch)


def leave(peer: Peer, cause: str, code: int) -> None:
    ignored = cause in peer.options["ignore"]
    peer.record("shutdown", cause=cause, ignored=ignored)
    if not ignored:
        # ZCode's later SIGKILL can lose the race with its own exit. Here it always loses.
        for group in list(peer.tool_groups):
            peer.signal_tool(group, signal.SIGTERM)
        peer.output.acquire(timeout=0.1)  # Let a frame in flight finish.
        os._exit(code)
