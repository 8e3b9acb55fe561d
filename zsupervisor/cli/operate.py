"""`pause`, `drain`, `resume`, `reload`, `stop`, `prune` and `metrics`."""

from __future__ import annotations

import sys

from ..control.identity import require_config
from ..terminal import printable
from . import values
from .command import Command, Exit
from .screen import count

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..control.connection import Json


def pause(command: Command) -> None:
    command.add_json()
    command.parse()
    daemon = command.call("daemon_pause")
    running = f"{count(len(daemon['workers']), 'running task')} will carry on"
    command.show(daemon, lambda _: [f"Paused: {running}. To undo: {command.hint('resume')}"])


def drain(command: Command) -> int:
    command.add_json()
    command.parse()
    undo = f"To undo: {command.hint('resume')}"
    daemon = command.call("daemon_pause")
    try:
        if daemon["workers"]:
            note = f"Paused; waiting for {count(len(daemon['workers']), 'running task')} to end."
            if daemon["requests"]:
                note += f" Some wait for you: see `{command.hint('status')}`."
            print(note, file=sys.stderr)
        daemon = command.call("daemon_pause", drain=True)
    except KeyboardInterrupt:
        print(f"\nStopped waiting; the daemon stays paused. {undo}", file=sys.stderr)
        return Exit.INTERRUPTED
    if daemon["state"] == "running":
        print("Someone resumed the daemon before it had drained.", file=sys.stderr)
        return Exit.FAILED
    command.show(daemon, lambda _: [f"Drained: nothing runs, and nothing starts. {undo}"])
    return Exit.OK


def resume(command: Command) -> None:
    command.add_argument("--profile", metavar="NAME", help="only lift this profile's hold")
    command.add_json()
    options = command.parse()
    command.start_daemon()  # a pause outlasts `stop`, and so must the way to undo it

    def render(daemon: Json) -> Iterator[str]:
        done = f"No hold is left on {options.profile}" if options.profile else "Resumed"
        yield printable(f"{done}; {count(daemon['counts'].get('queued', 0), 'task')} queued.")
        if daemon["state"] == "paused":
            yield f"The daemon is still paused. To undo that too: {command.hint('resume')}"

    command.show(command.call("daemon_resume", profile=options.profile), render)


def reload(command: Command) -> None:
    command.add_json()
    command.parse()
    require_config(command.connection, command.locations)
    daemon = command.call("daemon_reload")
    command.show(daemon, lambda _: [printable(f"Reloaded {daemon['config']}.")])


def stop(command: Command) -> None:
    from ..control.autostart import stop_daemon

    command.parse()
    stopped = stop_daemon(command.locations)
    print("Stopped." if stopped else "No daemon was running.")


def prune(command: Command) -> None:
    which = command.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "--older-than", type=values.duration, metavar="30d", help="those that ended this long ago"
    )
    which.add_argument("--all", action="store_true", help="every finished task")
    command.add_json()
    options = command.parse()
    pruned = command.call("prune", older_than_days=(options.older_than or 0) / 86_400)
    command.show(pruned, lambda _: [f"Deleted {count(pruned['removed'], 'finished task')}."])


def metrics(command: Command) -> None:
    command.add_json()
    command.parse()
    command.show(command.call("metrics"), lambda answer: [answer["text"].removesuffix("\n")])
