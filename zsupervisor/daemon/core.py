"""What every part of the daemon shares."""

from dataclasses import dataclass, field

from ..config import Config, Profile
from ..contract.errors import Refusal
from ..contract.task import HostOptions, Model
from ..paths import Locations
from ..process.containment import Containment
from ..store.records import Task
from ..store.store import Store
from .filewatch import FileWatcher
from .folders import AttemptFolders, Folders
from .locks import TaskLocks


@dataclass
class Core:
    locations: Locations
    folders: Folders
    config: Config  # replaced by a reload; a running attempt keeps the profile it began with
    store: Store
    containment: Containment
    files: FileWatcher = field(default_factory=FileWatcher)
    locks: TaskLocks = field(default_factory=TaskLocks)

    def folders_of(self, task: Task) -> AttemptFolders:
        return self.folders.of_attempt(task.task_id, task.attempt.number)

    def choose_profile(self, name: str | None, host: HostOptions | None) -> tuple[str, Profile]:
        """The named or the default profile. Raises `Refusal` if this caller cannot use it."""
        profiles, default = self.config.profiles, self.config.default_profile
        if default is None:
            raise Refusal(
                "RUNTIME_NOT_FOUND",
                "neither ZCode nor Codex was found; install one, then run `zsupervisor init`",
            )
        name = default if name is None else name
        if name not in profiles:
            raise Refusal(
                "TASK_INVALID",
                f"there is no profile {name!r:.80}; use one of {', '.join(profiles)},"
                " or run `zsupervisor reload` if it is new",
            )
        self.check_offered(name, host)
        return name, profiles[name]

    def check_offered(self, name: str, host: HostOptions | None) -> None:
        """Raises `Refusal` if an MCP host was not given this profile."""
        if host and name not in (self.config.default_profile, *host.profiles):
            raise Refusal(
                "FORBIDDEN",
                f"the user has not offered the profile {name} over MCP (`mcp --allow-profile`)",
            )

    def stored_model(self, profile: str) -> Model | None:
        return self.store.read.setting(default_model_key(profile), Model)


def default_model_key(profile: str) -> str:
    return f"default_model/{profile}"
