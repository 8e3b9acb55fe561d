import pytest

from tests.driver.rig import Rig
from tests.support.processes import running_in


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    left = running_in(rig.work)
    for driver in rig.drivers:
        driver.end()
    assert left == []
