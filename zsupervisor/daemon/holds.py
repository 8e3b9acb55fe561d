"""When a profile's failures are reason to hold its queue."""

from collections import Counter

from ..store.store import Store
from ..store.writes import save_setting
from .endings import Ending

STRIKES = 3

_HOW = {
    "start-up": "at start-up",
    "key": "on a rejected key",
    "approval": "on an approval that nobody answered",
}


class Strikes:
    """Counts each profile's failures in a row, across restarts."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._in_a_row = Counter(store.read.setting("strikes", dict[str, int]))

    def count(self, profile: str, ending: Ending) -> str | None:
        """The reason for a hold, if this ending calls for one."""
        if ending.fault == "quota":
            return f"the usage quota of {profile} is exhausted"
        if ending.fault:
            self._in_a_row[profile] += 1
            self._save()
            if self._in_a_row[profile] >= STRIKES:
                return f"{STRIKES} attempts in a row failed, the last {_HOW[ending.fault]}"
        elif ending.result.status != "cancelled" and ending.result.error_code != "worker_lost":
            self.forgive(profile)  # those two say nothing either way
        return None

    def forgive(self, profile: str | None) -> None:
        for name in [name for name in self._in_a_row if profile in (None, name)]:
            del self._in_a_row[name]
            self._save()

    def _save(self) -> None:
        self._store.post(save_setting("strikes", dict(self._in_a_row)))
