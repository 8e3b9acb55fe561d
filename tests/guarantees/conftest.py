import pytest

from tests.guarantees.mortal import open_launcher


@pytest.fixture(scope="module")
def launcher():
    with open_launcher() as launcher:
        yield launcher
