"""The real driver on the simulator, with its output collected as it comes."""

import io
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress

from tests.support.processes import wait_until
from tests.support.simulator import Simulator, provider_file, script_file, settings_file
from zsupervisor.driver.screen import Screen

DRIVE = [sys.executable, "-m", "zsupervisor", "drive"]


class Recorded(Screen):
    def __init__(self):
        super().__init__()
        self.shown = []

    def _add(self, line):
        self.shown.append(line)


class Running:
    def __init__(self, argv, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(argv, bufsize=0, **pipes | options)
        self.lines = []
        self._reader = threading.Thread(target=self._collect)
        self._reader.start()

    def _collect(self):
        for line in io.BufferedReader(self.process.stdout) if self.process.stdout else ():
            self.lines.append(line.decode().removesuffix("\n"))

    @property
    def output(self):
        return "\n".join(self.lines)

    def type(self, *lines):
        with suppress(BrokenPipeError):  # it may rightly have exited already
            self.process.stdin.write("".join(f"{line}\n" for line in lines).encode())
        return self

    def starting(self, start):
        return [line for line in self.lines if line.startswith(start)]

    def wait(self, start, count=1):
        """The `count`th line that starts so."""
        wait_until(lambda: len(self.starting(start)) >= count or not self._reader.is_alive())
        assert len(self.starting(start)) >= count, self.output
        return self.starting(start)[count - 1]

    def ready(self):
        self.wait("[driver] READY")
        return self

    def status(self):
        count = len(self.starting("[status] ")) + 1
        return json.loads(self.type("/status").wait("[status] ", count).partition(" ")[2])

    def eof(self):
        self.process.stdin.close()
        return self

    def exits(self, code):
        self.process.wait(60)
        self._reader.join()
        assert self.process.stderr.read() == b""
        assert self.process.returncode == code, self.output
        if self.process.stdout:
            last = "[driver] CONFIG ERROR: " if code == 64 else f"[driver] exit {code}"
            assert self.lines[-1].startswith(last), self.output
        return self

    def quits(self):
        return self.type("/quit").exits(0)

    def end(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        for pipe in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
            pipe.close()


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.work, self.temporary = folder / "work", folder / "tmp"
        self.work.mkdir()
        self.temporary.mkdir()
        self.sim = Simulator(folder)
        self.bin = self.sim.executable(folder / "bin/zcode")
        self.settings = settings_file(folder / "settings.json", "x/glm", "x/other")
        self.providers = provider_file(folder / "glm.json", "acme/m1", "acme/m2")
        self.config = folder / "config.toml"
        self.write_profile()
        self.drivers = []
        self.environment = {**os.environ, "TMPDIR": str(self.temporary)}
        self.configure()

    def configure(self, **options):
        self.sim.configure(**{"accept_settings": True, "store": False, **options})

    def write_profile(self, **keys):
        keys = {"model": "acme/m1", "provider_config": "glm.json", **keys}
        keys = {"command": [str(self.bin)], **keys}
        rows = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value]
        self.config.write_text("\n".join(["[profiles.glm]", *rows]))

    def run(self, *words, command=DRIVE, **options):
        options = {"cwd": self.work, "env": self.environment, **options}
        self.drivers.append(Running([*command, *map(str, words)], **options))
        return self.drivers[-1]

    def with_settings(self, *words, **options):
        return self.run("--settings", self.settings, "--bin", self.bin, *words, **options)

    def with_profile(self, *words, **options):
        return self.run("--config", self.config, "--profile", "glm", *words, **options)

    def prompt(self, *steps):
        """A line that plays these steps and shows none of them."""
        return script_file(self.folder / f"steps-{len(list(self.folder.iterdir()))}.json", *steps)

    def gate(self, name="gate"):
        return self.folder / name
