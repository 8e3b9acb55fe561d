import sys

import pytest

from tests.support import simulator as sim
from tests.support.processes import children_of, is_alive
from tests.support.simulator import script
from zsupervisor.control.autostart import ensure_daemon
from zsupervisor.paths import Locations, SetupError


def test_a_day_of_operating(newcomer):
    zs, go = newcomer, newcomer.home / "go"
    zs.configure(only={})
    assert "no daemon is listening" in zs.refused("status", code=69)
    assert zs("stop").out == "No daemon was running.\n"

    zs("submit", "--id", "slow", script(sim.wait_for(go)))
    zs.sims["only"].wait("prompt")
    drain = zs.terminal("drain")
    drain.expect("waiting for 1 running task")
    zs("submit", "--id", "next", "x")
    go.touch()
    assert drain.finish() == 0
    assert zs.json("status", "slow")["status"] == "completed"
    assert "resume" in zs("status", "next").out
    zs("stop")  # as for an upgrade
    zs("resume")
    zs("wait", "next")
    assert zs.json("pause")["state"] == "paused"

    assert zs.json("prune", "--older-than", "1d") == {"removed": 0}
    assert zs("prune", "--all").out == "Deleted 2 finished tasks.\n"
    assert "TASK_NOT_FOUND" in zs.refused("result", "slow")
    assert "zsupervisor_" in zs("metrics").out

    good = zs.config.read_text()
    zs.write_config("max_wrokers = 3\n" + good)
    assert "max_wrokers" in zs.refused("reload")
    assert "max_wrokers" in zs("doctor", code=1).out
    zs.write_config("max_workers = 3\n" + good)
    assert zs.json("reload")["max_workers"] == 3


def test_stop_returns_when_all_is_gone_and_is_not_for_workers(newcomer):
    zs, pid_file = newcomer, newcomer.home / "pid"
    zs.configure(only={})
    stop = sim.shell(f"{sys.executable} -m zsupervisor stop 2> said")
    steps = script(sim.stubborn(pid_file), stop, sim.text("tried\n"), sim.hang())
    run = zs.terminal("run", "--mode", "yolo", steps)
    run.expect("tried")
    assert "a worker may not stop" in (zs.project / "said").read_text()
    daemon = zs.json("status")["pid"]
    zs("stop")
    assert not is_alive(daemon)
    assert not is_alive(int(pid_file.read_text()))
    assert run.finish() in (1, 69)  # it may or may not hear of `worker_lost` first


def test_stop_stops_an_installed_socket_unit(newcomer):
    zs = newcomer
    unit = zs.home / ".config/systemd/user/zsupervisor.socket"
    unit.parent.mkdir(parents=True)
    unit.write_text("[Socket]\nListenStream=%t/zsupervisor/control.sock\n")
    systemctl = zs.home / "bin/systemctl"
    systemctl.parent.mkdir()
    systemctl.write_text('#!/bin/sh\necho "$@" >> "$HOME/calls"\n')
    systemctl.chmod(0o755)
    zs("stop")
    calls = (zs.home / "calls").read_text().splitlines()
    assert calls[-1] == "--user stop zsupervisor.socket zsupervisor.service"


def test_a_daemon_with_other_places_is_not_taken_for_the_one_named(zs):
    other = zs.project / "careful.toml"
    other.write_text(zs.config.read_text())
    for words in (["submit", "--id", "misled", "x"], ["reload"]):
        assert f"reads {zs.config}, not {other}" in zs.refused(*words, "--config", other)
    assert f"{other}; profiles" in zs("doctor", "--config", other, code=1).out
    with pytest.raises(SetupError, match="reads"):  # as `mcp` meets it
        ensure_daemon(Locations(config=str(other), socket=str(zs.socket)))
    for words in (["prune", "--all"], ["stop"]):
        assert "keeps its state in" in zs.refused(*words, "--state-dir", zs.project)

    (link := zs.project / "link.toml").symlink_to(zs.config)
    zs("reload", "--config", link, "--state-dir", f"{zs.home}/.local/state/zsupervisor/")


def test_a_place_that_cannot_be_used_is_named(newcomer):
    assert "is not UTF-8" in newcomer.refused("serve", "--state-dir", "caf\udce9")
    assert "choose a shorter one" in newcomer.refused("serve", "--socket", "s" * 107)


def test_an_interrupted_demo_leaves_nothing_either(newcomer):
    zs, temp = newcomer, newcomer.home / "tmp"
    temp.mkdir()
    demo = zs.terminal("demo", env={"TMPDIR": str(temp)})
    demo.expect("Task typo")
    [daemon] = children_of(demo.process.pid)
    demo.type("\x03")
    assert demo.finish() == 130
    assert not is_alive(daemon)
    assert list(temp.iterdir()) == []
