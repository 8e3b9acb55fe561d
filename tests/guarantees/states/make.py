"""Makes the state directory that every later version must open.

    python -m tests.guarantees.states.make

Run it once for each new format, and never replace an older archive. The archive holds `state/`, as
a killed daemon left it, and `answers.json`: calls, and what that daemon answered to them.
"""

import getpass
import json
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.processes import running_in, wait_until
from tests.support.simulator import fail, hang, report, script, text, wait_for, write
from zsupervisor.store.schema import MIGRATIONS

ROOT = Path("/tmp/zsupervisor-state")  # paths are stored, so they must say nothing of this machine
EVERYWHERE = "/usr/share"  # where the queued tasks can run on any machine; they change nothing


def configure(daemon):
    profiles = {"sim": daemon.sim_profile(), "limited": daemon.sim_profile(max_workers=1)}
    daemon.configure(profiles=profiles, default_profile="sim")


def make_history(daemon):
    """Returns the changes that are safe to repeat."""
    project, gate = ROOT / "project", ROOT / "gate"
    subprocess.run(["git", "init", "-q", project], env=daemon.environment, check=True)
    repeatable = []

    def submit(task_id, *steps, workspace=project, **fields):
        package = daemon.task(*steps, task_id=task_id, workspace=workspace, **fields)
        daemon.call("task_submit", **package)
        repeatable.append(("task_submit", package))
        return task_id

    daemon.call("set_default_model", provider_id="sim", model_id="m2")
    daemon.reply(submit("approved", text("正在写入"), write("a.txt", content="one\n")), "allow")
    daemon.finish("approved")
    daemon.finish(submit("continued", {"stderr": "A line for the log\n"}, report(summary="First")))
    feedback = script(report(summary="Second"))
    continuation = {"task_id": "continued", "feedback": feedback, "operation_id": "again"}
    daemon.call("task_continue", **continuation)
    repeatable.append(("task_continue", continuation))
    daemon.finish("continued")
    daemon.finish(submit("undecided", report(needs_master_decision=True, issues=["Which?"])))
    submit("dependent", workspace=EVERYWHERE, after=["undecided"])
    daemon.event(submit("cancelled", hang()), "turn_started", 2)
    daemon.cancel("cancelled")
    submit("exhausted", wait_for(gate), fail("Quota exceeded"), profile="limited")
    submit("held", workspace=EVERYWHERE, profile="limited")
    gate.touch()
    daemon.finish("exhausted")

    daemon.restart()  # so that only what follows is in the write-ahead log
    daemon.request(submit("running", write("b.txt")))
    daemon.call("daemon_pause")
    submit("queued", report(summary="Ran at last"), workspace=EVERYWHERE, after=["approved"])
    return repeatable


def record_answers(daemon, calls):
    calls.append(("default_model", {}))
    for task in daemon.call("task_list")["tasks"]:
        one = {"task_id": task["task_id"]}
        if task["status"] != "running":
            calls += [("task_status", one), ("task_events", one)]
        for attempt in range(1, task["attempt"] + 1) if task["finished_at"] else ():
            calls += [(m, {**one, "attempt": attempt}) for m in ("task_result", "task_logs")]
    calls.append(("task_diff", {"task_id": "approved"}))
    answers = [(method, params, daemon.call(method, **params)) for method, params in calls]
    for *_, answer in answers:
        for not_stored in "observation", "waiting_on", "file":
            answer.pop(not_stored, None)
    (ROOT / "answers.json").write_text(json.dumps(answers, indent=1))


def pack(archive):
    private = [str(Path.cwd()), sys.prefix, f"{Path.home()}/", socket.gethostname()]
    private.append(f"/{getpass.getuser()}/")

    def anonymous(member):
        if member.isfile():
            content = (ROOT / member.name).read_bytes()
            assert not [word for word in private if word.encode() in content], member.name
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "x:xz") as tar:
        for name in "state", "answers.json":
            tar.add(ROOT / name, name, filter=anonymous)


def main():
    ROOT.mkdir()
    daemon = Daemon(ROOT)
    try:
        configure(daemon)
        record_answers(daemon, make_history(daemon.start()))
        daemon.stop(signal.SIGKILL)
        proof = daemon.state / "tasks/running/1/proofs/worker"
        wait_until(lambda: "clean" in proof.read_text() and not running_in(ROOT))
        shutil.rmtree(daemon.state / "tasks/running/1/scratch")  # it names git's own folders
        pack(Path(__file__).with_name(f"v{len(MIGRATIONS)}.tar.xz"))
    finally:
        daemon.stop()
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
