"""The `zsupervisor` command: finds the subcommand, loads it alone, and turns errors into exits."""

import os
import sys

from .. import __version__
from ..contract.errors import Refusal
from ..control.connection import Unreachable
from ..paths import SetupError
from ..terminal import printable
from .command import PLACES, Command, Exit

# Each command is the function of its name in the module given here.
_GROUPS = {
    "Getting started": {
        "demo": ("demo", "Take a ten-second tour with simulated agents"),
        "init": ("init", "Find your runtime, pick a model and write the config"),
        "doctor": ("setup", "Check the set-up, and say how to fix it"),
        "models": ("setup", "List a profile's models, or pin one"),
    },
    "Giving work": {
        "run": ("work", "Run a task here, follow it and print its result"),
        "submit": ("work", "Queue tasks and return at once"),
        "continue": ("work", "Send feedback to a task that has ended, for another attempt"),
        "approve": ("replies", "Allow what a task asks for, or approve its plan"),
        "deny": ("replies", "Refuse what a task asks for"),
        "answer": ("replies", "Answer a task's questions"),
        "wait": ("work", "Wait until tasks end or need you"),
        "cancel": ("work", "Stop a task and everything that it started"),
    },
    "Looking": {
        "status": ("status", "Show the daemon, or one task, on one screen"),
        "top": ("top", "Watch the workers live"),
        "list": ("status", "List tasks, newest first"),
        "result": ("review", "Show a task's report beside what really happened"),
        "diff": ("review", "Print the patch that an attempt made"),
        "feedback": ("review", "Show a short account of a task, to pass on"),
        "events": ("review", "Print a task's events"),
        "logs": ("review", "Print an attempt's private diagnosis"),
        "metrics": ("operate", "Print Prometheus metrics"),
    },
    "The daemon": {
        "serve": ("launch", "Run the daemon in the foreground"),
        "service": ("launch", "Install or uninstall the systemd user service"),
        "pause": ("operate", "Start no more tasks"),
        "drain": ("operate", "Pause, and wait for the running tasks to end"),
        "resume": ("operate", "Undo a pause and lift holds"),
        "reload": ("operate", "Read the config again"),
        "stop": ("operate", "Stop the daemon and its workers"),
        "prune": ("operate", "Delete finished tasks"),
    },
    "For other programs": {
        "mcp": ("launch", "Serve the MCP tools on standard input and output"),
        "drive": ("launch", "Run one worker in this terminal, without the daemon"),
    },
}
_COMMANDS = {name: entry for group in _GROUPS.values() for name, entry in group.items()}

# Refusals that the same input would meet again. Any other depends on the state of things.
_BAD_INPUT = (
    *("TASK_INVALID", "TASK_NOT_FOUND", "TASK_ID_CONFLICT", "CONTINUE_OPERATION_CONFLICT"),
    *("CONFIG_INVALID", "FORBIDDEN", "RUNTIME_NOT_FOUND"),
    *("PROVIDER_CONFIG_MISSING", "PROVIDER_CONFIG_INVALID"),
)


def main(argv: list[str] | None = None) -> int:
    try:
        try:
            return _dispatch(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except SetupError as error:
        return _complain(str(error), Exit.USAGE)
    except Unreachable as error:
        return _complain(str(error), Exit.UNREACHABLE)
    except Refusal as error:
        code = Exit.USAGE if error.code in _BAD_INPUT else Exit.FAILED
        return _complain(f"{error.message} ({error.code})", code)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # Python would flush once more on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.PIPE_CLOSED


def _dispatch(argv: list[str]) -> int:
    position = 0
    while position < len(argv) and argv[position].partition("=")[0] in PLACES:
        position += 1 if "=" in argv[position] else 2
    name = argv[position] if position < len(argv) else "--help"
    words = argv[:position] + argv[position + 1 :]
    if name == "--version":
        print(f"zsupervisor {__version__}")
        return Exit.OK
    if name == "help" and words:
        return _dispatch([*words, "--help"])
    if name in ("help", "--help", "-h"):
        print(_overview())
        return Exit.OK
    if name not in _COMMANDS:
        raise SetupError(f"there is no command {name!r}; {_suggestion(name)}")
    module_name, summary = _COMMANDS[name]
    module = __import__(module_name, globals(), level=1)
    function = getattr(module, name, None) or getattr(module, name + "_")
    return int(function(Command(name, summary, words)) or Exit.OK)


def _overview() -> str:
    lines = [
        "usage: zsupervisor COMMAND [options]",
        "",
        "Runs coding agents as supervised workers.",
    ]
    for title, group in _GROUPS.items():
        lines += ["", f"{title}:", *(f"  {name:<10}{text}" for name, (_, text) in group.items())]
    lines += ["", "`zsupervisor COMMAND --help` lists a command's options; --version, the version."]
    return "\n".join(lines)


def _suggestion(name: str) -> str:
    import difflib

    close = difflib.get_close_matches(name, _COMMANDS, n=1)
    return f"did you mean `zsupervisor {close[0]}`?" if close else "see `zsupervisor --help`"


def _complain(message: str, code: int) -> int:
    print(f"zsupervisor: {printable(message)}", file=sys.stderr)
    return code
