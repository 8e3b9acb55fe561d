"""A scriptable stand-in for ZCode's `app-server --stdio`, described in docs/simulator.md.

It uses only the standard library and nothing else of zsupervisor, so it starts fast and shares
no bug with the code that it tests.
"""

import json
import os
import sys

MARKER = "@sim"

DEFAULTS: dict[str, object] = {
    "generation": "new",
    "models": None,
    "accept_settings": False,
    "store": True,
    "journal": None,
    "reannounce": 1,
    "script": [],
    "startup": [],
    "faults": {},
    "ignore": [],
    "envelope": {},
}


def command(file: str | os.PathLike[str] | None = None, /, **options: object) -> list[str]:
    """The argv for a profile's `command`.

    Give the options as keywords, or name a JSON file of them, which each start reads afresh.
    """
    if unknown := options.keys() - DEFAULTS.keys():
        raise TypeError(f"unknown simulator options: {', '.join(sorted(unknown))}")
    if file and options:
        raise TypeError("give simulator options in a file or as keywords, not both")
    source = os.path.abspath(file) if file else json.dumps(options, default=os.fspath)
    main = os.path.join(os.path.dirname(__file__), "__main__.py")
    return [sys.executable, "-I", "-S", main, "--sim", source]


def script(*steps: object) -> str:
    """One line of text which, anywhere in a prompt, makes the turn play `steps`."""
    return MARKER + json.dumps(steps, default=os.fspath)
