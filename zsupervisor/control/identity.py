"""Is the daemon that answers the one that was meant? Naming a config or state moves no socket."""

import os

from ..paths import Locations, SetupError
from .connection import Connection


def require_state(daemon: Connection, locations: Locations) -> None:
    """Or `prune --state-dir` would delete another directory's tasks."""
    if locations.state_is_named and (theirs := _other(daemon, "state_dir", locations.state)):
        raise SetupError(
            f"the daemon on {locations.socket} keeps its state in {theirs}, not {locations.state};"
            " first `zsupervisor stop` it, or give each its own --socket"
        )


def require_config(daemon: Connection, locations: Locations) -> None:
    """Or `run --config` would get another file's model and permissions."""
    if locations.config_is_named and (theirs := _other(daemon, "config", locations.config)):
        raise SetupError(
            f"the daemon on {locations.socket} reads {theirs}, not {locations.config}; first"
            " `zsupervisor stop` it, or start a second one with --socket and --state-dir"
        )


def _other(daemon: Connection, field: str, ours: str) -> str | None:
    theirs: str = daemon.call("daemon_status", {"queue_limit": 0})[field]
    return None if os.path.realpath(theirs) == os.path.realpath(ours) else theirs
