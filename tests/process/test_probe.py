"""What a later daemon concludes from the proofs that it finds."""

import subprocess
from pathlib import Path

import pytest

from tests.support.processes import children_of, eventually
from zsupervisor.process.proof import probe

BOOT = Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def start_time(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])


@pytest.fixture
def bystander():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as process:
        yield process


@pytest.fixture
def stale(bystander):
    """The record of an earlier process whose pid the bystander now has."""
    return f"{bystander.pid} {start_time(bystander.pid) - 1}"


def proof(keeper, child, boot=BOOT):
    return f"zsupervisor proof\nboot {boot}\nkeeper {keeper}\nchild {child}\n"


async def test_nothing_was_started(tmp_path):
    assert (await probe(tmp_path / "missing", patience=0)).verified
    (tmp_path / "keeper-never-started").touch()
    (tmp_path / "stderr.log").write_text("not a proof")
    (tmp_path / "folder").mkdir()
    assert (await probe(tmp_path, patience=0)).verified


async def test_restart_is_proof_and_old_pids_mean_nothing(tmp_path, bystander):
    same = f"{bystander.pid} {start_time(bystander.pid)}"
    (tmp_path / "runtime").write_text(proof(same, same, boot="an-earlier-boot"))
    cleanup = await probe(tmp_path, patience=0)
    assert cleanup.verified
    assert "restarted" in cleanup.reason
    assert bystander.poll() is None


async def test_reused_pid_is_neither_signalled_nor_named(tmp_path, bystander, stale):
    (tmp_path / "runtime").write_text(proof(stale, stale))
    cleanup = await probe(tmp_path, patience=100)
    assert (cleanup.verified, cleanup.survivors) == (False, ())
    assert bystander.poll() is None


async def test_orphan_in_the_childs_session_is_named(tmp_path, stale):
    script = "exec 3<&0; (cat <&3 >/dev/null & echo $!); exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], start_new_session=True, **pipes) as child:
        orphan = int(child.stdout.readline())
        (tmp_path / "runtime").write_text(proof(stale, f"{child.pid} {start_time(child.pid)}"))
        await eventually(lambda: children_of(child.pid) == [])
        cleanup = await probe(tmp_path, patience=0)
        assert (cleanup.verified, cleanup.survivors) == (False, (orphan,))
        assert child.wait() == -9


async def test_every_proof_counts(tmp_path, stale):
    (tmp_path / "runtime").write_text(proof(stale, stale) + "clean\n")
    assert (await probe(tmp_path, patience=0)).verified
    (tmp_path / "browser").write_text(proof(stale, stale))
    assert not (await probe(tmp_path, patience=0)).verified


@pytest.mark.parametrize("facts", ["", f"boot {BOOT}\nkeeper what\n"])
async def test_damaged_proof_proves_nothing(tmp_path, facts):
    (tmp_path / "runtime").write_text("zsupervisor proof\n" + facts)
    cleanup = await probe(tmp_path, patience=0)
    assert not cleanup.verified
    assert "cannot read" in cleanup.reason
