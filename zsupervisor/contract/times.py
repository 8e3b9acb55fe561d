"""Public times: ISO 8601, UTC, with milliseconds. They sort as text."""

from datetime import UTC, datetime, timedelta

_MILLISECOND = timedelta(milliseconds=1)


def stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def now() -> str:
    return stamp(datetime.now(UTC))


def elapsed_ms(start: str | None, end: str | None) -> int | None:
    """None if either time is unknown; never negative, even if the clock was set back."""
    if start is None or end is None:
        return None
    return max(0, (datetime.fromisoformat(end) - datetime.fromisoformat(start)) // _MILLISECOND)
