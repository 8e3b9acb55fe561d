"""`doctor` and `models`."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from ..contract.errors import Refusal
from ..contract.feedback_text import name_model
from ..control.connection import NotListening, Unreachable
from ..control.identity import require_config
from ..paths import SetupError
from . import values
from .command import Command, Exit
from .screen import TONES, Screen, count

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..control.connection import Json

_WORST_LAST = ("ok", "unknown", "warning", "error")  # so that it stays on the screen


def doctor(command: Command) -> int:
    command.add_json()
    command.parse()
    try:
        require_config(command.connection, command.locations)
        diagnosis = command.call("doctor")
    except (Unreachable, Refusal, SetupError) as problem:
        diagnosis = _diagnose_alone(command, problem)
    command.show(diagnosis, _render_diagnosis)
    failed = any(check["status"] == "error" for check in diagnosis["checks"])
    return Exit.FAILED if failed else Exit.OK


def models(command: Command) -> None:
    command.add_argument("--profile", metavar="NAME", help="default: the default profile")
    change = command.add_mutually_exclusive_group()
    change.add_argument(
        "--set",
        type=values.model,
        metavar="PROVIDER/MODEL",
        help="pin a model, as the stored default",
    )
    change.add_argument("--clear", action="store_true", help="forget the stored default")
    command.add_argument("--reasoning", metavar="LEVEL", help="the reasoning level for --set")
    command.add_json()
    options = command.parse()
    if options.reasoning and not options.set:
        command.error("--reasoning needs --set")
    command.start_daemon()
    if options.set:
        _store_default(command)
    elif options.clear:
        cleared = command.call("clear_default_model", profile=options.profile)
        command.show(cleared, lambda _: ["No default is stored now; the profile's model applies."])
    else:
        stored = command.call("default_model", profile=options.profile)["model"]
        command.show(_catalog(command), lambda catalog: _render_catalog(command, catalog, stored))


def _diagnose_alone(command: Command, problem: Exception) -> Json:
    import msgspec

    from ..contract.operator import Check
    from ..daemon.doctor import diagnose

    diagnosis = diagnose(command.locations)
    harmless = isinstance(problem, NotListening)
    diagnosis.checks.append(Check("daemon", "unknown" if harmless else "error", str(problem)))
    return dict(msgspec.to_builtins(diagnosis))


def _render_diagnosis(diagnosis: Json) -> Iterator[str]:
    screen, checks = Screen(), diagnosis["checks"]
    for check in sorted(checks, key=lambda check: _WORST_LAST.index(check["status"])):
        status = check["status"]
        first, *rest = screen.wrap(f"{check['name']}: {check['summary']}", first=" " * 9)
        yield from (screen.paint(f"{status:<9}", TONES[status]) + first[9:], *rest)
    statuses = [check["status"] for check in checks]
    yield ""
    yield ", ".join(count(statuses.count(kind), kind) for kind in ("error", "warning"))


def _catalog(command: Command) -> Json:
    workspace = os.path.expanduser("~")
    with suppress(FileNotFoundError):
        workspace = os.getcwd()
    return command.call("model_catalog", workspace=workspace, profile=command.options.profile)


def _store_default(command: Command) -> None:
    options = command.options
    stored = command.call(
        "set_default_model",
        **options.set,
        reasoning_level=options.reasoning,
        profile=options.profile,
    )
    name = name_model(options.set, options.reasoning)
    command.show(stored, lambda _: Screen().wrap(f"Tasks that name no model now use {name}."))
    with suppress(Refusal):  # it is stored either way, and checked when a task starts
        if name_model(options.set) not in map(name_model, _catalog(command)["models"]):
            screen = Screen(sys.stderr)
            warning = f"The runtime does not list it; see `{command.hint('models')}`."
            screen.say(*screen.wrap(warning, "yellow"))


def _render_catalog(command: Command, catalog: Json, stored: Json | None) -> Iterator[str]:
    def row(model: Json) -> list[str]:
        levels = [
            level["value"] + "*" * (level["value"] == model.get("reasoning_default_level"))
            for level in model.get("reasoning_levels", ())
        ]
        window, disabled = model.get("context_window"), model.get("disabled_reason")
        notes = f"disabled: {disabled}" if disabled else " ".join(levels)
        return [name_model(model), f"{window // 1000:,}k" if window else "-", notes]

    screen = Screen()
    rows = list(map(row, catalog["models"]))
    yield from screen.table(["MODEL", "CONTEXT", "REASONING (* default)"], rows)
    yield ""
    if warning := catalog.get("warning"):
        yield from screen.wrap(warning, "yellow")
    if stored:
        yield from screen.wrap(
            f"Stored default: {name_model(stored, stored.get('reasoning_level'))}"
        )
    else:
        profile = ("--profile", command.options.profile) if command.options.profile else ()
        yield "No default is stored, so the profile's model applies; pin one with"
        yield screen.paint(f"  {command.hint('models', *profile, '--set', 'PROVIDER/MODEL')}")
