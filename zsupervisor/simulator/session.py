"""One session: its settings, its stored record and its numbered events."""

from __future__ import annotations

import os

from .peer import Peer, RpcError
from .providers import Providers, catalog_entry, level_choices, reference
from .values import Json, encode, merge, new_id, now, read_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .turn import Turn

STORED = ("workspace", "mode", "planning", "model", "level", "title", "turn_count", "created_at")


class Session:
    def __init__(self, peer: Peer, providers: Providers, session_id: str, workspace: Json) -> None:
        self.peer = peer
        self.providers = providers
        self.id = session_id
        self.workspace = workspace
        self.mode = "build"
        self.planning = False
        self.model, self.level = providers.default()
        self.title = ""
        self.turn_count = 0
        self.created_at = now()

        self.closed = False
        self.stored = False
        self.turn: Turn | None = None
        self.revision = 0
        self.jobs: dict[str, Json] = {}
        self.permissions: dict[str, Json] = {}

        self.delivery: str | None = None
        self.withholding = False
        self.seq = 0
        self._trace = new_id("trace")
        self._history: list[tuple[range, Json, Json]] = []

    def set_mode(self, mode: str) -> None:
        """New builds keep `plan` as a flag beside the mode, which is all that they report."""
        self.planning = mode == "plan"
        if self.peer.old or not self.planning:
            self.mode = mode

    def _record_path(self) -> str:
        # Beside the database, never in it: HOME may hold a real ZCode's sessions.
        default = os.path.expanduser("~/.zcode/cli/db/db.sqlite")
        return f"{os.getenv('ZCODE_SESSION_DB_PATH', default)}.sim/{self.id}.json"

    def save(self) -> None:
        if self.stored and self.peer.options["store"]:
            path = self._record_path()
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with self.peer.output:
                with open(f"{path}.new", "wb") as file:
                    file.write(encode({name: getattr(self, name) for name in STORED}))
                os.replace(f"{path}.new", path)

    def load(self) -> None:
        try:
            record = read_json(self._record_path())
        except OSError:
            raise RpcError(-32004, f"Session not found: {self.id}") from None
        vars(self).update(record, model=record["model"] and tuple(record["model"]), stored=True)

    def emit(self, event: Json, count: int = 1, envelope: Json = None) -> None:
        """Number `count` copies of an event, keep them for replay and send them if subscribed."""
        event = event | {"sessionId": self.id, "timestamp": now(), "traceId": self._trace}
        event |= {"deliveryKind": self.delivery} if self.delivery else {}
        patch = self.peer.options["envelope"] | (envelope or {})
        with self.peer.output:
            if self.closed:
                return
            numbers = range(self.seq + 1, self.seq + 1 + count)
            self.seq += count
            self._history.append((numbers, event, patch))
            if self.withholding or not self.delivery:
                return
            if patch:
                for seq in numbers:
                    self.peer.notify("session/event", numbered(event, seq, patch))
            else:  # Encoding once is what makes floods fast.
                head = b'{"method":"session/event","params":{"seq":%d,"eventId":"evt_%d",'
                tail = encode(event)[1:] + b"}\n"
                self.peer.write(tail.join([head % (seq, seq) for seq in numbers]) + tail)

    def replay(self, after: int) -> list[Json]:
        return [
            numbered(event, seq, patch)
            for numbers, event, patch in list(self._history)
            for seq in range(max(numbers.start, after + 1), numbers.stop)
        ]

    def forget_deltas(self) -> None:
        with self.peer.output:
            self._history = [run for run in self._history if run[1]["type"] != "model.streaming"]

    def deliver_as(self, kind: str) -> None:
        """Each delivery kind has its own numbering."""
        with self.peer.output:
            if self.delivery not in (None, kind):
                self.seq, self._history = 0, []
            self.delivery = kind

    def announce(self, reason: str) -> None:
        """Send `state.updated`, which needs no subscription."""
        with self.peer.output:
            self.revision += 1
            patch = {"status": "running"} if reason.endswith("_started") else self.settings()
            state = {"type": "state.updated", "scope": "session", "sessionId": self.id}
            change = {"revision": self.revision, "reason": reason, "patch": patch}
            self.peer.notify("state.updated", {**state, "workspace": self.workspace, **change})

    def selection(self) -> Json:
        level = (
            {"variant": self.level}
            if self.peer.old
            else {"options": {"reasoningLevel": self.level}}
        )
        return self.model and reference(self.model) | level

    def settings(self, full_catalog: bool = False) -> Json:
        listed = [model for model in self.providers.models if full_catalog or model == self.model]
        catalog = {"available": [catalog_entry(model) for model in listed]}
        chosen = {"current": self.selection(), "lastUsed": self.model and reference(self.model)}
        return {
            "mode": {"current": self.mode},
            "permission": {"mode": self.mode},
            "model": merge(catalog, chosen),
            "thoughtLevel": {"available": level_choices(), "current": self.level, "enabled": True},
        }

    def snapshot(self, full_catalog: bool = False) -> Json:
        status = "running" if self.turn else "idle"
        session = {
            "sessionId": self.id,
            "sessionKind": "interactive",
            "workspace": self.workspace,
            "status": status,
            "title": self.title,
            "mode": "build",
            "target": None,
            "traceId": self._trace,
            "createdAt": self.created_at,
            "updatedAt": now(),
        }
        runtime = {
            "eventSeq": self.seq,
            "stateRevision": self.revision,
            "pendingRequestIds": list(self.permissions),
        }
        return {
            "protocol": {"name": "ZCode Protocol", "version": 1},
            "session": merge(session, {"model": self.model and reference(self.model)}),
            "settings": self.settings(full_catalog),
            "projection": {
                "sessionId": self.id if self.turn_count else "unknown",
                "status": status,
                "mode": "build",  # Stale in ZCode too: the truth is in `settings`.
                "target": None,
                "turnCount": self.turn_count,
                "totalTokenCount": 0,
                "contextUsed": 0,
                "contextWindow": 200_000,
                "pendingPermissions": list(self.permissions.values()),
                "activeToolCalls": [],
                "backgroundJobs": list(self.jobs.values()),
            },
            "runtime": merge(runtime, {"activeTurnId": self.turn and self.turn.turn_id}),
            "messages": [],
            "todos": [],
            "todoGroups": [],
            "slashCommands": [],
        }


def numbered(event: Json, seq: int, patch: Json) -> Json:
    return merge({"seq": seq, "eventId": f"evt_{seq}", **event}, patch)
