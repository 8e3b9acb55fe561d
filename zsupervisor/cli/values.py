"""Reading the values that people type for flags."""

import re
from argparse import ArgumentTypeError

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}


def duration(text: str) -> float:
    """Seconds. The unit is required, as 30 could mean seconds as well as minutes."""
    part = r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd])"
    if text != "0" and not re.fullmatch(f"(?:{part})+", text):
        raise ArgumentTypeError(f"{text!r} is no duration; write it as 90s, 30m, 1h30m or 7d")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text))


def model(text: str) -> dict[str, str]:
    provider, _, name = (part.strip() for part in text.partition("/"))
    if not (provider and name):
        raise ArgumentTypeError(f"{text!r} is not PROVIDER/MODEL (`zsupervisor models` lists them)")
    return {"provider_id": provider, "model_id": name}
