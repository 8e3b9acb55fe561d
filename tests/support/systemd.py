"""A real `systemd --user` and journal of the test's own, and a user who is logged in to them.

The manager has its own cgroup, its own /run and /var/log and no network, so it meets nothing of
the machine's systemd. It shares our pids, so a test can look at its processes. This needs root.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.daemon import Daemon
from tests.support.processes import wait_until
from zsupervisor.control.autostart import JOURNAL_COMMAND
from zsupervisor.process.cgroup import Cgroup

SERVICE, SOCKET = "zsupervisor.service", "zsupervisor.socket"

_SYSTEMD = next(filter(os.path.exists, ["/usr/lib/systemd/systemd", "/lib/systemd/systemd"]), "")
_NAMESPACES = ["unshare", "--mount", "--cgroup", "--net"]
_JOIN = 'echo $$ > "$0/cgroup.procs" && exec setpriv --pdeathsig TERM "$@"'
_BOOT = """
set -e
mount -t tmpfs none /sys/fs/cgroup  # the kernel will not mount cgroup2 right on top of itself
mount -t cgroup2 none /sys/fs/cgroup
# Only under this name does the journal know its units for a user's.
mkdir /sys/fs/cgroup/user@0.service
echo $$ > /sys/fs/cgroup/user@0.service/cgroup.procs
if grep -qw memory /sys/fs/cgroup/cgroup.controllers; then
    echo +memory > /sys/fs/cgroup/cgroup.subtree_control
fi
mount -t tmpfs none /run
mount -t tmpfs none /var/log
mkdir -p /run/systemd/system /run/systemd/journald.conf.d /run/user
ln -s "$XDG_RUNTIME_DIR" /run/user/0
printf '[Journal]\\nStorage=volatile\\nReadKMsg=no\\nAudit=no\\nForwardToWall=no\\n' \
    > /run/systemd/journald.conf.d/private.conf
setpriv --pdeathsig TERM "$0-journald" &
until [ -S /run/systemd/journal/stdout ]; do kill -0 $!; sleep 0.01; done
exec "$0" --user --log-target=journal
"""


class Login(Daemon):
    """`Daemon`'s helpers, for the daemon in this user's default places, whoever starts it."""

    def __init__(self, root, cgroup):
        super().__init__(root)
        self.cgroup = cgroup
        self.manager = None
        self.runtime = self.root / "run"
        self.runtime.mkdir(mode=0o700)
        self.units = self.home / ".config/systemd/user"
        self.state = self.home / ".local/state/zsupervisor"
        self.socket = str(self.runtime / "zsupervisor/control.sock")
        self.config = self.home / ".config/zsupervisor/config.toml"
        self.config.parent.mkdir(parents=True)
        self.configure()
        self.stripped = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        self.environment = {**self.stripped, "XDG_RUNTIME_DIR": str(self.runtime)}

    def shell(self, *argv, env=None, code=0):
        """Runs a command as this user, and returns its output and errors. `code=None` takes any."""
        done = subprocess.run(
            ["nsenter", f"--target={self.manager.pid}", "--mount", f"--wdns={self.home}", *argv],
            env=env or self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=90,
        )
        assert code in (None, done.returncode), f"{argv}: exit {done.returncode}\n{done.stdout}"
        return done.stdout

    def cli(self, *arguments, python=sys.executable, **options):
        return self.shell(python, "-P", "-m", "zsupervisor", *arguments, **options)

    def systemctl(self, *arguments, **options):
        return self.shell("systemctl", "--user", *arguments, **options)

    def show(self, name, unit=SERVICE):
        return self.systemctl("show", "--value", f"--property={name}", unit).strip()

    def until(self, name, value):
        wait_until(lambda: self.show(name) == value, timeout=60)

    @property
    def pid(self):
        return int(self.show("MainPID"))

    @property
    def journal(self):
        """The service's lines, each as (priority, text)."""
        lines = self.shell(*JOURNAL_COMMAND.split(), "-q", "--all", "-o", "json")
        return [(int(e["PRIORITY"]), e["MESSAGE"]) for e in map(json.loads, lines.splitlines())]

    @property
    def log(self):
        return "\n".join(text for _, text in self.journal)

    def cgroup_of(self, pid):
        name = Path(f"/proc/{pid}/cgroup").read_text().rpartition("0::")[2].strip()
        return self.cgroup / name.partition(self.cgroup.name + "/")[2]

    def override(self, setting):
        """What `systemctl --user edit` would do. It counts from the service's next start."""
        (folder := self.units / f"{SERVICE}.d").mkdir(parents=True, exist_ok=True)
        (folder / "override.conf").write_text(f"[Service]\n{setting}\n")
        self.systemctl("daemon-reload")


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no systemd --user can run: {reason}")


@contextmanager
def _own_cgroup():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    mount = next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)
    if mount is None:
        _unavailable("no cgroup v2 hierarchy is mounted")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    cgroup = Cgroup(Path(mount + own, f"zs-systemd-{os.urandom(4).hex()}"))
    try:
        cgroup.path.mkdir()
    except OSError as error:
        _unavailable(f"the cgroup v2 hierarchy is not writable: {error}")
    try:
        yield cgroup.path
    finally:
        cgroup.kill()
        wait_until(cgroup.is_empty)
        cgroup.remove()


@contextmanager
def open_login():
    """Skips where this cannot be done, unless the variable CI is set."""
    if not _SYSTEMD or not all(map(shutil.which, ["systemctl", "unshare", "nsenter", "setpriv"])):
        _unavailable("install the packages systemd and util-linux")
    trial = subprocess.run([*_NAMESPACES, "true"], capture_output=True, text=True)
    if trial.returncode:
        _unavailable(f"its namespaces need root ({trial.stderr.strip()})")
    with tempfile.TemporaryDirectory(prefix="zs-", dir="/tmp") as root, _own_cgroup() as cgroup:
        login = Login(root, cgroup)
        log = login.root / "manager.log"
        with log.open("wb") as output:
            login.manager = manager = subprocess.Popen(
                ["sh", "-c", _JOIN, cgroup, *_NAMESPACES, "sh", "-c", _BOOT, _SYSTEMD],
                env={**login.environment, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            door = login.runtime / "systemd/private"
            wait_until(lambda: manager.poll() is not None or door.exists(), timeout=60)
            if manager.returncode is not None:
                _unavailable(log.read_text())
            wait_until(lambda: "Version=" in login.systemctl("show", "-pVersion", code=None))
            yield login
        finally:
            manager.kill()  # the rest goes with the cgroup
            manager.wait()
