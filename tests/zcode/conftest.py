import pytest

from tests.zcode.rig import Rig


@pytest.fixture
def rig(tmp_path, home):
    return Rig(tmp_path, home)
