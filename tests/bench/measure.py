"""Clocks, process figures, and the rows of the printed table."""

import json
import os
import re
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

CHILD = Path(__file__).with_name("child.sh")
MIB = 1024 * 1024


class Row(NamedTuple):
    work: str
    ours: str
    peer: str = ""
    ratio: str = ""


def versus(work, ours, peer_name, peer, *, rate=False):
    """A row for two times in seconds, or two rates. `peer` is None if it is not installed."""
    show = (lambda value: f"{value:,.0f}/s") if rate else seconds
    if peer is None:
        return Row(work, show(ours), f"{peer_name}: skipped, not installed")
    gain = ours / peer if rate else peer / ours
    verdict = f"{gain:.1f}× faster" if gain >= 1 else f"{1 / gain:.1f}× slower"
    return Row(work, show(ours), f"{peer_name} {show(peer)}", verdict)


def growth(work, sample, runs):
    """A row for `sample(1)` and `sample(10)`. They take turns, so that noise falls on both."""
    usual, large = typical_pair(lambda: (sample(1), sample(10)), runs)
    return Row(work, seconds(usual), seconds(large), f"{large / usual:.1f}×")


def seconds(value):
    if value < 1e-3:
        return f"{value * 1e6:.0f} µs"
    return f"{value * 1e3:.{int(value < 0.1)}f} ms" if value < 1 else f"{value:.2f} s"


def timed(action, *arguments, **keywords):
    began = time.perf_counter()
    action(*arguments, **keywords)
    return time.perf_counter() - began


def typical(sample, runs):
    """The median of `runs` samples, after one that warms up."""
    return median([sample() for _ in range(runs + 1)][1:])


def typical_pair(sample, runs):
    """`typical`, for a sample of two figures."""
    return map(median, zip(*[sample() for _ in range(runs + 1)][1:], strict=True))


def typical_time(action, runs):
    return typical(lambda: timed(action), runs)


def p99(samples):
    return quantiles(samples, n=100)[98]


def run(*command, **options):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True, **options}
    return subprocess.run(list(map(str, command)), **options).stdout


def resident(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def wakeups(pid, duration):
    def total():
        texts = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
        return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", t)[1]) for t in texts)

    before = total()
    time.sleep(duration)
    return total() - before


class Fifo:
    """Open at both ends, so that neither side ever waits for the other to open it."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path = str(path)
        self._descriptor = os.open(path, os.O_RDWR)

    def read(self, lines=1):
        while lines:
            lines -= len(os.read(self._descriptor, lines))

    def write(self):
        os.write(self._descriptor, b"\n")


@contextmanager
def started(*command, **options):
    """A process that is stopped when the block ends."""
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            yield process
        finally:
            process.terminate()


class StdioRpc:
    """A line-by-line JSON-RPC client of a child that has pipes."""

    PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def __init__(self, process):
        self.lines = process.stdout
        self._stdin = process.stdin
        self._ids = count(1)

    def send(self, method, params, **fields):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **fields}
        self._stdin.write(json.dumps(message).encode() + b"\n")
        self._stdin.flush()

    def call(self, method, params):
        self.send(method, params, id=(id := next(self._ids)))
        for line in self.lines:
            if (message := json.loads(line)).get("id") == id and "method" not in message:
                assert "result" in message, message
                return message["result"]
        raise EOFError(method)
