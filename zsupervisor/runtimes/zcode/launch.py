"""The command line and environment that give a child its profile's isolation. It blocks."""

from pathlib import Path

from ...contract.errors import AttemptError
from ...wire.peer import Peer
from ..seam import Host, Launch, Plan
from .account import load_account
from .dialogue import Console, Dialogue
from .files import PERSONAL_VARIABLE, Files
from .install import BUILTIN_VARIABLE, builtin_file, command_of, is_desktop
from .session import ZCodeSession


def prepare(plan: Plan) -> Launch:
    profile, environment = plan.profile, dict(plan.environment)
    files = Files(profile, plan.environment)
    files.check_private()
    command = command_of(profile, environment)
    account = load_account(profile, environment)

    if is_desktop(command):
        environment["ELECTRON_RUN_AS_NODE"] = "1"
    if builtin := builtin_file(command, environment):  # a desktop bundle cannot find it alone
        environment[BUILTIN_VARIABLE] = str(builtin)
    if profile.provider_config or (builtin and not profile.settings):
        environment[PERSONAL_VARIABLE] = str(files.providers)
    if profile.provider_config:
        environment |= _private_storage(plan.data_dir)

    def connect(peer: Peer, host: Host) -> ZCodeSession:
        if isinstance(host, Console):
            return Dialogue(plan, account, peer, host)
        return ZCodeSession(plan, account, peer, host)

    options = ["--settings", profile.settings] if profile.settings else ["--stdio"]
    return Launch(
        [*command, "app-server", *options],
        environment,
        connect,
        secrets=[*files.keys(), *([account.key] if account else [])],
    )


def _private_storage(folder: Path) -> dict[str, str]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"{folder} cannot be created ({error.strerror}); check the state directory"
        raise AttemptError("spawn_failed", message) from None
    return {
        "ZCODE_DATA_BASE_DIR": str(folder),
        "ZCODE_SESSION_DB_PATH": str(folder / "sessions.sqlite"),
    }
