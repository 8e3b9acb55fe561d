"""Observing a large repository before and after an attempt."""

import os
import time

import trio

from tests.bench.measure import Row, run, seconds, typical, typical_time, versus
from tests.bench.ours import scratch
from zsupervisor.evidence import take_baseline

COMMIT = "git init -q; git add .; git -c gc.auto=0 -c user.name=B -c user.email=b commit -qm all"
RUNS = 7


def shell(script, root):
    run("sh", "-ec", script, cwd=root, env={"HOME": str(root.parent), "PATH": os.environ["PATH"]})


def fill(root):
    for number in range(500):
        folder = root / f"package{number // 25}/module{number}"
        folder.mkdir(parents=True)
        for file in range(100):
            (folder / f"file{file}.py").write_text(f"x = {number}, {file}\n")
    shell(COMMIT, root)


async def observe(folder, forbidden, edits):
    """The time that both looks take together."""
    began = time.perf_counter()
    baseline = await take_baseline(folder / "repo", folder / "scratch", forbidden)
    before = time.perf_counter() - began
    edited = [f"package0/module0/file{number}.py" for number in range(edits)]
    for name in edited:
        await trio.Path(folder, "repo", name).write_text("edited\n")
    began = time.perf_counter()
    changed = await baseline.compare(folder / "patch")
    after = time.perf_counter() - began
    assert changed == sorted(edited)
    return before + after


def evidence():
    with scratch() as folder:
        repository = folder / "repo"
        fill(repository)

        def when_clean(forbidden):
            return typical(lambda: trio.run(observe, folder, forbidden, 0), RUNS)

        status = typical_time(lambda: shell("git status", repository), RUNS)
        work = "Before and after an attempt, on 50,000 clean files"
        yield versus(work, when_clean([]), "two `git status`", 2 * status)
        yield Row("The same, with `forbidden_paths`", seconds(when_clean([".env", "*.pem"])))

        def with_edits():
            took = trio.run(observe, folder, [], 100)
            shell("git checkout .", repository)
            return took

        took = typical(with_edits, RUNS)
        yield Row("The same, with 100 edits, just after a checkout", seconds(took))
