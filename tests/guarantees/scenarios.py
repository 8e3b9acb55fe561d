"""The register of what bad children do, and of how their tasks must end."""

from collections.abc import Callable
from typing import NamedTuple

MIB = 1 << 20
BOTH = ("zcode", "codex")
EMOJI = "😀".encode()  # one of them makes a whole string take four bytes a character
BROKEN, UNVERIFIED, NO_REPORT = "zcode_nonzero_exit", "startup_not_verified", "invalid_agent_report"

FILLINGS = {
    "text": (b'"', b"x", b'"'),
    "wide text": (b'"\\n', b"x" * 1_995 + EMOJI, b'"'),
    "escapes": (b'"', b"\\u0001" * 1_995 + EMOJI, b'"'),
    "lone surrogates": (b'"', b"\\ud83d", b'"'),
    "secrets": (b'"', b"jwt:[]", b'"'),
    "tiny items": (b"[", b"[],", b"0]"),
    "tiny objects": (b"[", b"{},", b"{}]"),
    "tiny keys": (b"{", b'"":0,', b'"":0}'),
}


class Scenario(NamedTuple):
    runtime: str
    play: Callable
    ending: str  # an error code, or a status
    in_git: bool


SCENARIOS = {}


def scenario(ending="completed", runtimes=BOTH, name=None, starts=True, in_git=False):
    """Unless `starts` is false, the turn has begun, and a report follows the misdeed."""

    def register(misdeed):
        def play(child):
            if starts:
                child.start()
            misdeed(child)
            if starts:
                child.finish()

        for runtime in runtimes:
            title = name or misdeed.__name__.replace("_", " ")
            SCENARIOS[f"{runtime}: {title}"] = Scenario(runtime, play, ending, in_git)

    return register
