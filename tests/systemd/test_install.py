import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import simulator as sim
from tests.support.processes import is_alive
from tests.support.systemd import SERVICE, SOCKET

STOCK_UNITS = Path(__file__).parents[2] / "systemd"
AWKWARD = '/opt/my tools/100%h/$HOME/${USER}/`id`/"q"/it\'s/a\\nb/工具/x\nEVIL=1\\'


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def installation_at(path):
    """Another name for this virtual environment; returns its Python."""
    path.symlink_to(sys.prefix)
    return path / "bin" / Path(sys.executable).name


def verify(login, folder):
    return login.shell("systemd-analyze", "--user", "verify", folder / SOCKET, folder / SERVICE)


def test_install_serves_this_installation_with_this_shells_path(login):
    python = installation_at(login.home / "my 100%h ${HOME} 环境")
    (login.home / "trio.py").write_text("raise SystemExit('imported from the working directory')")
    carried = {"PATH": f"{os.environ['PATH']}:{AWKWARD}", "https_proxy": "http://u:pw@127.0.0.1:9"}
    shell = {**login.environment, **carried, "API_KEY": "not-for-the-disk"}
    login.configure(profile={"pass_env": ["API_KEY"]})

    told = login.cli("service", "install", python=python, env=shell)
    assert "loginctl enable-linger" in told
    assert "API_KEY" in told
    assert verify(login, login.units) == ""
    assert login.systemctl("is-enabled", SOCKET, SERVICE).split() == ["enabled"] * 2
    assert Path(f"/proc/{login.pid}/cmdline").read_text().startswith(f"{python}\0")
    assert mode(login.socket) == mode(login.units / "zsupervisor.env") == 0o600
    assert mode(Path(login.socket).parent) == 0o700

    assert login.run()["status"] == "completed"
    environment = login.sim.starts[0]["env"]
    assert carried.items() <= environment.items()
    assert not {"EVIL", "API_KEY"} & environment.keys()
    checks = {check["name"]: check for check in login.call("doctor")["checks"]}
    assert "API_KEY" in checks["sim.environment"]["summary"]


def test_install_takes_over_from_a_detached_daemon_and_uninstall_keeps_the_data(login):
    go = login.root / "go"
    login.configure(max_workers=1)
    login.cli("submit", "--id", "first", sim.script(sim.wait_for(go)))
    try:
        detached = login.call("daemon_status")["pid"]
        queued = login.submit()
        login.sim.wait("prompt")
        assert "1 running task" in login.cli("service", "install", code=64)
        assert not login.units.exists()

        login.call("daemon_pause")
        go.touch()
        assert login.finish("first")["status"] == "completed"
        loginctl = login.home / "loginctl"
        loginctl.write_text("#!/bin/sh\necho yes\n")
        loginctl.chmod(0o755)
        lingering = {**login.environment, "PATH": f"{login.home}:{os.environ['PATH']}"}
        assert "linger" not in login.cli("service", "install", env=lingering).lower()
        assert not is_alive(detached)
        assert login.call("daemon_resume")["pid"] == login.pid
        assert login.finish(queued)["status"] == "completed"

        earlier = login.pid
        login.cli("service", "install")  # as after an upgrade
        assert (latest := login.pid) not in (0, earlier)
        login.cli("service", "uninstall")
        assert not is_alive(latest)
        assert [path for path in login.units.rglob("*") if not path.is_dir()] == []
        assert login.show("LoadState") == login.show("LoadState", SOCKET) == "not-found"
        assert "not installed" in login.cli("service", "uninstall")

        login.cli("submit", "detached again")
        assert login.status("first")["status"] == "completed"
    finally:
        login.cli("stop")


def test_the_service_keeps_the_places_that_were_named(login):
    config = shutil.move(login.config, login.root / "my 100% config.toml")
    state, login.socket = login.root / 'the "$state"', str(login.root / "a 100%t.sock")
    login.cli(
        "service", "install", "--config", config, "--state-dir", state, "--socket", login.socket
    )
    status = login.call("daemon_status")
    assert (status["config"], status["state_dir"]) == (str(config), str(state))
    login.systemctl("reload", SERVICE)
    assert "another socket" in login.cli("service", "install", code=64)
    assert login.pid == status["pid"]


def test_the_service_keeps_the_shells_xdg_folders(login):
    folders = {"XDG_CONFIG_HOME": str(login.root / "etc"), "XDG_STATE_HOME": str(login.root / "v")}
    shutil.move(login.home / ".config", login.root / "etc")
    login.cli("service", "install", env=login.environment | folders)
    status = json.loads(login.cli("status", "--json", env=login.stripped))
    assert status["pid"] == login.pid
    assert status["state_dir"] == str(login.root / "v/zsupervisor")
    assert status["default_profile"] == "sim"


def test_the_stock_units_verify(login):
    (programs := login.home / ".local/bin").mkdir(parents=True)
    (programs / "zsupervisor").symlink_to(Path(sys.executable).with_name("zsupervisor"))
    assert verify(login, STOCK_UNITS) == ""


@pytest.mark.parametrize("cause", ["max_wrokers", "UTF-8", "without quotes"])
def test_a_refused_install_changes_nothing(login, cause):
    options = {}
    if cause == "max_wrokers":
        login.configure(max_wrokers=1)
    elif cause == "UTF-8":
        options["env"] = {**login.environment, "PATH": os.environ["PATH"] + ":/caf\udce9"}
    else:
        options["python"] = installation_at(login.home / "it's")
    [line] = login.cli("service", "install", code=64, **options).splitlines()
    assert cause in line
    assert not login.units.exists()


def test_install_without_systemd_says_what_to_do_instead(home):
    command = [sys.executable, "-m", "zsupervisor", "service", "install"]
    environment = {"HOME": str(home), "PATH": str(home)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 64
    assert "starts a daemon by itself" in done.stderr
    assert list(home.iterdir()) == []
