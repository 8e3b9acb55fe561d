"""The commands that hand this process over to another part of zsupervisor."""

from .command import Command


def serve(command: Command) -> None:
    command.parse()
    from ..daemon.serve import serve

    serve(command.locations)


def mcp(command: Command) -> None:
    command.add_argument(
        "--allow-profile",
        action="append",
        default=[],
        metavar="NAME",
        help="let the host use this profile too, besides the default one (repeatable)",
    )
    command.add_argument(
        "--progress-probe", action="store_true", help="offer a tool that tests progress display"
    )
    options = command.parse()
    from ..mcp import serve

    serve(
        command.locations,
        allowed_profiles=options.allow_profile,
        progress_probe=options.progress_probe,
    )


def drive(command: Command) -> int:
    from ..driver import main

    return main(command.words)


def service(command: Command) -> None:
    command.add_argument("action", choices=["install", "uninstall"])
    options = command.parse()
    from .service import install, uninstall

    (install if options.action == "install" else uninstall)(command.locations)
