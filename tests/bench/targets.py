"""The work that we share with the peers, and the figures that we hold ourselves to."""

import json
import random
import time
from statistics import median

from tests.bench.measure import (
    MIB,
    Row,
    StdioRpc,
    p99,
    resident,
    seconds,
    started,
    timed,
    typical,
    typical_pair,
    typical_time,
    versus,
    wakeups,
)
from tests.bench.ours import COMMAND, ours, scratch
from tests.bench.peers import Pueue, Supervisord, ZcodeAcp, if_installed
from tests.support import codex
from tests.support.processes import parent_of
from tests.support.simulator import text


def status():
    def by_turns(mine, peer, theirs, runs):
        """Ten rounds each, so that a slow moment of the machine falls on both."""

        def against(it):
            def one_round():
                return typical_time(mine, runs), typical_time(lambda: theirs(it), runs)

            return typical_pair(one_round, 10)

        return if_installed(peer, against) or (typical_time(mine, 10 * runs), None)

    unread = [f"copy{number}" for number in random.Random(0).sample(range(3, 10_000), 5_000)]
    with ours() as daemon:
        daemon.fill(10_000)
        query, command = lambda: daemon.status(unread.pop()), lambda: daemon.command("status")
        mine, peer = by_turns(query, Supervisord, Supervisord.status, 300)
        yield versus("Status over the socket, 10,000 stored tasks", mine, "supervisord", peer)
        mine, peer = by_turns(command, Supervisord, Supervisord.status_command, 3)
        yield versus("`zsupervisor status`, whole process", mine, "supervisorctl", peer)
        mine, peer = by_turns(command, Pueue, lambda it: it.command("status"), 3)
        yield versus("The same", mine, "pueue", peer)


def deltas():
    step = text("a token ", count=200_000)
    with ours() as daemon:

        def sample():
            began = time.perf_counter()
            task = daemon.run(step, profile="sim")["task_id"]
            took = time.perf_counter() - began
            stored = "".join(event["summary"] for event in daemon.events(task, "model_output"))
            assert stored.count(step["text"]) == step["count"]
            return took

        rate = step["count"] / typical(sample, 5)
    took = [if_installed(ZcodeAcp, lambda it: timed(it.relay, step)) for _ in range(3)]
    peer = took[0] and step["count"] / median(took)
    yield versus("Text deltas decoded, filtered and stored", rate, "zcode-acp", peer, rate=True)


def dispatch():
    def through_pueue(pueue):
        phases = (number / 100 for number in range(31))  # its loop takes 0.3 s

        def sample():
            took = timed(lambda: (pueue.add(), pueue.running.read()))
            pueue.wait()
            time.sleep(next(phases))
            return took

        return typical(sample, 30)

    def through_command(daemon, workspace):
        words = "submit", "--workspace", workspace, "Do it."
        began = time.perf_counter()
        with started(COMMAND, *words, env=daemon.environment) as process:
            daemon.running.read()
            took = time.perf_counter() - began
            process.wait()
        daemon.finish(daemon.call("task_list", limit=1)["tasks"][0]["task_id"])
        return took

    with ours() as daemon:
        socket = typical(lambda: _dispatch(daemon), 30)
        command = typical(lambda: through_command(daemon, daemon.workspace("plain")), 30)
        repository = daemon.repository("git")
        observed = typical(lambda: through_command(daemon, repository), 30)
    peer = if_installed(Pueue, through_pueue)
    yield versus("Durable submit to child running, idle daemon", socket, "pueue", peer)
    yield versus("The same, from the command line", command, "pueue", peer)
    yield versus("The same, from the command line in a git repository", observed, "pueue", peer)


def _dispatch(daemon):
    task = daemon.task()
    took = timed(lambda: (daemon.call("task_submit", **task), daemon.running.read()))
    assert daemon.finish(task["task_id"])["status"] == "completed"
    return took


def drain():
    def through_pueue(pueue):
        pueue.command("pause")
        for _ in range(200):
            pueue.add()
        return 200 / timed(lambda: (pueue.command("start"), pueue.running.read(200), pueue.wait()))

    def sample(daemon, workspaces):
        daemon.call("daemon_pause")
        tasks = [daemon.submit(workspace=workspaces[n % len(workspaces)]) for n in range(200)]
        everything = {"task_ids": tasks, "until": "all", "wait_ms": 120_000}
        began = time.perf_counter()
        daemon.call("daemon_resume")
        ended = daemon.call("task_wait", **everything)["tasks"]
        assert {task["status"] for task in ended} == {"completed"}
        return 200 / (time.perf_counter() - began)

    with ours() as daemon:
        folders = [daemon.workspace(f"plain{n}") for n in range(200)]
        plain = typical(lambda: sample(daemon, folders), 3)
        repositories = [daemon.repository(f"git{n}") for n in range(16)]
        observed = typical(lambda: sample(daemon, repositories), 3)
    rates = [if_installed(Pueue, through_pueue) for _ in range(3)]
    peer = rates[0] and median(rates)
    yield versus("Draining 200 tasks, 8 workers, minimal child", plain, "pueue", peer, rate=True)
    yield versus("The same in git repositories, with evidence", observed, "pueue", peer, rate=True)


def history():
    def start_up(daemon):
        daemon.stop()
        return timed(daemon.start)

    def recovery(daemon):
        daemon.process.kill()
        # As a busy daemon's checkpoints do. An untouched file would be spared the check.
        (daemon.state / "state.sqlite").touch()
        return start_up(daemon)

    with ours() as small, ours() as large:
        # The small one has what `list` shows, so that both print the same.
        small.fill(0, 50)
        large.fill(100_000, 10_000)

        def compare(work, sample, runs):
            before, after = typical_pair(lambda: (sample(small), sample(large)), runs)
            peer, ratio = f"ourselves with 50: {seconds(before)}", f"{after / before:.2f}× the time"
            return Row(f"{work}, 100,000 stored and 10,000 queued", seconds(after), peer, ratio)

        yield compare("Start-up", start_up, 31)
        yield compare("Start-up after SIGKILL", recovery, 5)
        small.unpause()
        large.unpause()
        yield compare("`list`", lambda daemon: timed(daemon.command, "list"), 30)
        yield compare("`task_list`", lambda daemon: timed(daemon.call, "task_list"), 300)
        yield compare("Dispatch", _dispatch, 50)


def endings():
    def sample(daemon, workspace, word, end):
        task = daemon.submit(objective=word, workspace=workspace)
        daemon.event(task, "turn_started", 2)
        took = timed(end, task)
        assert daemon.status(task)["observation"]["cleanup"] == "verified"
        return took

    with ours() as daemon:
        repository = daemon.repository("git")

        def open_gate(task):
            daemon.gate.write()
            assert daemon.wait(task)["status"] == "completed"

        def cancel(task):
            assert daemon.cancel(task)["status"] == "cancelled"

        took = typical(lambda: sample(daemon, repository, "GATE", open_gate), 30)
        yield Row("Turn end to waiter woken, with evidence", seconds(took))
        took = typical(lambda: sample(daemon, repository, "HANG", cancel), 30)
        yield Row("Cancel to verified clean-up, with evidence", seconds(took))


def idle():
    def figures(pid):
        time.sleep(11)  # Trio keeps a spare thread for ten seconds
        return f"{resident(pid) / MIB:.0f} MiB, {wakeups(pid, 5)} wake-ups in 5 s"

    with ours() as daemon:
        daemon.run(workspace=daemon.repository("git"))
        mine = figures(daemon.process.pid)
    peer = if_installed(Pueue, lambda it: (it.add(), figures(it.process.pid))[1])
    yield Row("Idle daemon, after a task", mine, f"pueue {peer or 'skipped, not installed'}")


def crowd():
    with ours(max_workers=64) as daemon:
        step = text("a token ", count=3_000, every=0.02)
        tasks = [daemon.submit(step, profile="sim") for _ in range(64)]
        for task in tasks:
            daemon.event(task, "model_output")
        samples = []
        for number in range(3_000):
            samples.append(timed(daemon.status, tasks[number % 64]))
            time.sleep(0.002)
        workers = [*map(daemon.status, tasks)]
        assert {worker["status"] for worker in workers} == {"running"}
        keepers = [parent_of(worker["worker_pid"]) for worker in workers]
        memory = sum(map(resident, [daemon.process.pid, *keepers])) / 64 / MIB
    work = "64 workers streaming 50 deltas/s each"
    yield Row(f"{work}: status p99", seconds(p99(samples)))
    yield Row(f"{work}: keeper plus daemon", f"{memory:.1f} MiB a worker")


def real_codex():
    def directly(model, workspace):
        command, options = (*model.command, "app-server"), {"cwd": workspace, **StdioRpc.PIPES}
        with started(*command, env=model.environment | {"HOME": str(home)}, **options) as process:
            rpc = StdioRpc(process)
            rpc.call("initialize", {"clientInfo": {"name": "bench", "version": "0"}})
            rpc.send("initialized", {})
            thread = rpc.call("thread/start", {"cwd": str(workspace)})["thread"]["id"]
            rpc.call("turn/start", {"threadId": thread, "input": [{"type": "text", "text": "Go"}]})
            ended = next(line for line in rpc.lines if b'"turn/completed"' in line)
            assert json.loads(ended)["params"]["turn"]["status"] == "completed"

    def through_us(daemon, workspace):
        assert daemon.run(workspace=workspace)["status"] == "completed"

    with scratch() as home, codex.ScriptedCodex(home / "codex") as model, ours() as daemon:
        daemon.configure(profiles={"codex": model.profile_table()})
        daemon.call("daemon_reload")
        workspace = daemon.repository("git")
        model.script(*(codex.report() for _ in range(42)))
        direct, mine = typical_pair(
            lambda: (timed(directly, model, workspace), timed(through_us, daemon, workspace)), 20
        )
    overhead = f"{seconds(abs(mine - direct))} {'more' if mine > direct else 'less'}"
    yield Row(
        "A task on real Codex, with a scripted model",
        seconds(mine),
        f"Codex alone {seconds(direct)}",
        overhead,
    )


ALL = (status, deltas, dispatch, drain, history, endings, idle, crowd, real_codex)
