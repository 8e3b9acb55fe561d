import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support.processes import running_in

CHECKOUT = Path(__file__).parents[2]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=90, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_wheel(folder):
    """A new environment with only our wheel, which borrows the libraries of this one."""
    uv = [sys.executable, "-m", "uv", "--offline", "--no-cache", "--no-config"]
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=CHECKOUT)
    [wheel] = folder.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(*uv, "pip", "install", "--no-deps", "--python", folder / "bin/python", wheel)
    [site] = folder.glob("lib/*/site-packages")
    # Python reads no .pth file in a folder named this way, so the checkout stays out of reach.
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return site / "zsupervisor"


def test_the_demo_from_a_wheel_shows_four_endings_and_leaves_nothing(newcomer, tmp_path):
    package = install_wheel(tmp_path)
    for unit in ("zsupervisor.service", "zsupervisor.socket"):
        assert (package / "units" / unit).read_text() == (CHECKOUT / "systemd" / unit).read_text()
    assert (package / "py.typed").exists()

    zs, temp = newcomer, newcomer.home / "tmp"
    temp.mkdir()
    before = set(zs.home.rglob("*"))
    told = run(tmp_path / "bin/zsupervisor", "demo", cwd="/", env=zs.env | {"TMPDIR": str(temp)})
    for part in ("SIMULATED", "typo: completed", "Approved.", "model mismatch", "is indeed gone"):
        assert part in told
    assert list(package.glob("daemon/__pycache__/attempt.*")), "the daemon was not the wheel's"
    assert set(zs.home.rglob("*")) == before
    assert running_in(temp) == []
