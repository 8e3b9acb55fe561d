"""How large a run is, and what /proc says that a daemon uses."""

import os
from pathlib import Path

import pytest

SOAK = os.environ.get("SOAK") == "1"
MIB = 1024 * 1024

# For a module's `pytestmark`.
UNHURRIED = [pytest.mark.timeout(0)] if SOAK else []


def _field(daemon, file, name):
    lines = Path(f"/proc/{daemon.process.pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def memory(daemon):
    return _field(daemon, "status", "VmRSS") * 1024


def peak_memory(daemon):
    return _field(daemon, "status", "VmHWM") * 1024


def threads(daemon):
    return _field(daemon, "status", "Threads")


def written(daemon):
    """Bytes sent to the disk, by the daemon and by the children that it has reaped."""
    return _field(daemon, "io", "write_bytes")


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))
