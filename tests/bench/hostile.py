"""The daemon's peak memory, and the slowest `status` of another task, beside each bad child."""

import os
import time

from tests.bench.measure import MIB, seconds, timed
from tests.guarantees.arena import open_arena
from tests.guarantees.misdeeds import SCENARIOS


def bad_children():
    """SCENARIO=text plays only those whose names hold that text."""
    peaks, delays = [], []
    for name in (name for name in SCENARIOS if os.environ.get("SCENARIO", "") in name):
        with open_arena() as arena:
            task_id, samples, is_over = arena.begin(name), [], False
            while not is_over:
                samples.append(timed(arena.daemon.status, arena.bystander))
                began = time.perf_counter()
                is_over = arena.is_over(task_id)  # a `status` too, which a stall may hit instead
                samples.append(time.perf_counter() - began)
                time.sleep(0.001)
            assert arena.end(task_id) == SCENARIOS[name].ending, name
            peaks.append(arena.peak / MIB)
            delays.append(max(samples))
        yield name, f"{peaks[-1]:.0f} MiB", seconds(delays[-1])
    yield f"The worst of {len(peaks)}", f"{max(peaks):.0f} MiB", seconds(max(delays))


ALL = [bad_children]
