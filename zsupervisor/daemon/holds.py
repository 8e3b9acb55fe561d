"""When a profile's failures are reason to hold its queue."""

from collections import Counter

from .endings import Ending

STRIKES = 3

_HOW = {
    "start-up": "at start-up",
    "key": "on a rejected key",
    "approval": "on an approval that nobody answered",
}


class Strikes:
    def __init__(self) -> None:
        self._in_a_row: Counter[str] = Counter()

    def count(self, profile: str, ending: Ending) -> str | None:
        """The reason for a hold, if this ending calls for one."""
        if ending.fault == "quota":
            return f"the usage quota of {profile} is exhausted"
        if ending.fault:
            self._in_a_row[profile] += 1
            if self._in_a_row[profile] >= STRIKES:
                return f"{STRIKES} attempts in a row failed, the last {_HOW[ending.fault]}"
        elif ending.result.status != "cancelled":  # which says nothing either way
            self.forgive(profile)
        return None

    def forgive(self, profile: str | None) -> None:
        if profile is None:
            self._in_a_row.clear()
        else:
            del self._in_a_row[profile]
