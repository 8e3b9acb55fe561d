"""The daemon as users start it, with a minimal child, and with a long history if asked."""

import copy
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from tests.bench.measure import CHILD, Fifo, run
from tests.support.daemon import Daemon
from zsupervisor.store import writes
from zsupervisor.store.reads import Reads
from zsupervisor.store.records import Progress
from zsupervisor.store.schema import open_database

COMMAND = str(Path(sys.executable).with_name("zsupervisor"))


class Ours(Daemon):
    """Its default profile runs `child.sh`; the profile "sim" runs the simulator."""

    def __init__(self, root, max_workers=8):
        super().__init__(root, sim={"journal": None})
        self.running, self.gate = Fifo(self.root / "running"), Fifo(self.root / "gate")
        minimal = {"command": ["sh", str(CHILD), self.running.path, self.gate.path]}
        profiles = {"minimal": self.sim_profile(**minimal), "sim": self.sim_profile()}
        self.configure(profiles=profiles, max_workers=max_workers)

    def start(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as news:
            news.bind("")
            environment = self.environment | {
                "NOTIFY_SOCKET": "@" + news.getsockname()[1:].decode()
            }
            with open(self.root / "daemon.log", "ab") as log:
                self.process = subprocess.Popen([COMMAND, "serve"], env=environment, stderr=log)
            news.settimeout(60)
            news.recv(4096)
        self.connection = self.connect()
        return self

    def stop(self):
        if self.process:
            self.connection.close()
            self.process.terminate()
            self.process.wait()
            self.process = None

    def call(self, method, /, **params):
        return self.connection.call(method, params)

    def command(self, *arguments, **options):
        return run(COMMAND, *arguments, **{"env": self.environment, "cwd": self.root, **options})

    def repository(self, name, files=20):
        path = self.workspace(name)
        for number in range(files):
            (path / f"file{number}.txt").write_text(f"{number}\n")
        commit = "git init -q; git add .; git -c user.name=B -c user.email=b commit -qm all"
        run("sh", "-ec", commit, cwd=path, env=self.environment)
        return path

    def fill(self, stored, queued=0):
        """Copies a real, finished task straight into the database. The queued ones wait for the
        directory of the task "blocker", which the next daemon starts and which never ends."""
        model = self.run()["task_id"]
        self.running.read()
        self.call("daemon_pause")
        busy = self.workspace("busy")
        self.submit(task_id="blocker", objective="HANG", workspace=busy)
        self.stop()
        with closing(open_database(self.state / "state.sqlite")) as db:
            read = Reads(db)
            task, package, result = read.task(model), read.package(model), read.result(model, 1)
            prompt, events = read.prompt(model, 1), read.events(model, 0, 200)[-3:]
            db.execute("BEGIN")
            for number in range(read.last_number() + 1, read.last_number() + 1 + stored + queued):
                twin = copy.copy(task)
                twin.task_id, twin.number = f"copy{number}", number
                if is_queued := stored <= 0:
                    twin.attempt, twin.directory = Progress(task.created_at, number), str(busy)
                stored -= 1
                statements = [
                    writes.save_task(twin),
                    writes.add_package(replace(package, task_id=twin.task_id), ""),
                    writes.add_attempt(twin, prompt),
                ]
                if not is_queued:
                    rows = [writes.add_event(twin.task_id, event) for event in events]
                    statements.append(writes.save_result(replace(result, task_id=twin.task_id)))
                    statements += writes.append_events(rows)
                for statement in statements:
                    db.execute(statement.sql, statement.values)
            db.execute("COMMIT")
        self.start()

    def unpause(self):
        """After `fill`."""
        self.call("daemon_resume")
        self.running.read()


@contextmanager
def scratch():
    """Under /var/tmp, because /tmp is often in memory, where a sync costs nothing."""
    with tempfile.TemporaryDirectory(prefix="zs-", dir="/var/tmp") as root:
        yield Path(root)


@contextmanager
def ours(**options):
    with scratch() as root:
        daemon = Ours(root, **options)
        try:
            yield daemon.start()
        finally:
            daemon.stop()
