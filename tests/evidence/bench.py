"""Time observing a clean 50,000-file repository: `python tests/evidence/bench.py`."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import trio

from zsupervisor.evidence import take_baseline

COMMIT = "git init -q; git add .; git -c gc.auto=0 -c user.name=T -c user.email=t commit -qm all"


def fill(root):
    for number in range(500):
        folder = root / f"package{number // 25}/module{number}"
        folder.mkdir(parents=True)
        for file in range(100):
            (folder / f"file{file}.py").write_text(f"x = {number}, {file}\n")
    subprocess.run(["sh", "-ec", COMMIT], cwd=root, check=True)


async def measure(folder, forbidden):
    began = time.perf_counter()
    baseline = await take_baseline(folder / "repo", folder / "scratch", forbidden)
    taken = time.perf_counter()
    assert await baseline.compare(folder / "patch") == []
    return taken - began, time.perf_counter() - taken


with tempfile.TemporaryDirectory() as home:
    os.environ["HOME"] = home
    fill(Path(home, "repo"))
    for forbidden in [], [".env", "*.pem"]:
        runs = [trio.run(measure, Path(home), forbidden) for _ in range(7)]
        before, after = map(median, zip(*runs, strict=True))
        print(f"forbidden {forbidden}: before {before:.2f} s, after {after:.2f} s", end="")
        print(f", slowest pair {max(map(sum, runs)):.2f} s")
