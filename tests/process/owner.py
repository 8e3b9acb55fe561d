"""A stand-in daemon: `owner.py SOURCE PROOF [CGROUP]` contains the source of `stubborn.py`.

It prints the pids as JSON, obeys one line on stdin, and prints how the worker ended.
"""

import json
import sys
from pathlib import Path

import trio

from zsupervisor.process.containment import open_containment


async def main(stubborn, proof, cgroup=None):
    if cgroup:
        Path(cgroup, "cgroup.procs").write_text("0")
    async with open_containment(cgroups=bool(cgroup)) as containment:
        argv = [sys.executable, "-ISc", stubborn]
        worker = await containment.spawn(
            argv, cwd=".", env={}, proof=Path(proof), kill_timeout=0.05
        )
        descendant = int(await worker.stdout.receive_some())
        facts = {"child": worker.pid, "descendant": descendant, "by": containment.description}
        print(json.dumps(facts), flush=True)
        order = await trio.to_thread.run_sync(sys.stdin.readline)
        if order in ("exit\n", "crash\n"):
            await worker.stdin.send_all(order.encode())
        if order != "terminate\n":
            await worker.wait()
        cleanup = await worker.terminate()
        print(json.dumps({"code": await worker.wait(), "verified": cleanup.verified}), flush=True)


trio.run(main, *sys.argv[1:])
