"""Where the config, the state and the socket are. One-shot commands import this: keep it light."""

import os

SOCKET_PATH_LIMIT = 107  # sockaddr_un.sun_path, less its terminator


class SetupError(Exception):
    """Bad usage or configuration. The message is one line that names the cause and the fix."""


class Locations:
    """Each path is the argument, else its ZSUPERVISOR_ variable, else the XDG default.

    MCP hosts and cron strip the XDG variables, so a daemon in the default places notes them
    under HOME, where a client without the variables finds them.
    """

    def __init__(
        self, config: str | None = None, state: str | None = None, socket: str | None = None
    ) -> None:
        config = config or os.environ.get("ZSUPERVISOR_CONFIG")
        state = state or os.environ.get("ZSUPERVISOR_STATE_DIR")
        socket = socket or os.environ.get("ZSUPERVISOR_SOCKET")
        self.config_is_named = bool(config)
        self.state_is_named = bool(state)
        self.is_default = not (config or state or socket)

        noted_config, noted_state, noted_socket = _read_note()
        self.config = _absolute(
            config
            or _under("XDG_CONFIG_HOME", "config.toml")
            or noted_config
            or "~/.config/zsupervisor/config.toml"
        )
        self.state = _absolute(state or _under("XDG_STATE_HOME") or noted_state or _HOME_STATE)
        if not socket and self.state == noted_state and os.path.exists(noted_socket):
            socket = noted_socket
        self.socket = _absolute(
            socket
            or _under("XDG_RUNTIME_DIR", "control.sock")
            or _login_socket()
            or os.path.join(self.state, "control.sock")
        )
        for path in self.config, self.state, self.socket:
            if path != path.encode(errors="replace").decode():
                raise SetupError(f"the path {path!a} is not UTF-8; rename it, or choose another")
        if len(os.fsencode(self.socket)) > SOCKET_PATH_LIMIT:
            raise SetupError(
                f"the socket path {self.socket} is longer than Linux's {SOCKET_PATH_LIMIT} bytes;"
                " choose a shorter one with --socket or ZSUPERVISOR_SOCKET"
            )

    def note(self) -> None:
        """Called by the daemon once it holds these places."""
        if not self.is_default:
            return
        path = _absolute(_NOTE)
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(path + ".new", "wb") as file:
            file.write(os.fsencode("\0".join([self.config, self.state, self.socket])))
        os.replace(path + ".new", path)


_HOME_STATE = "~/.local/state/zsupervisor"
_NOTE = _HOME_STATE + "/locations"


def _read_note() -> tuple[str, str, str]:
    try:
        with open(_absolute(_NOTE), "rb") as file:
            config, state, socket = os.fsdecode(file.read()).split("\0")
    except (OSError, ValueError):
        return "", "", ""
    return config, state, socket


def _under(variable: str, *names: str) -> str | None:
    base = os.environ.get(variable, "")
    # The XDG specification says to ignore a relative path.
    return os.path.join(base, "zsupervisor", *names) if os.path.isabs(base) else None


def _login_socket() -> str | None:
    base = f"/run/user/{os.getuid()}"
    return f"{base}/zsupervisor/control.sock" if os.path.isdir(base) else None


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
