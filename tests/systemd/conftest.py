import pytest

from tests.support.systemd import open_login


@pytest.fixture
def login():
    with open_login() as login:
        yield login


@pytest.fixture
def service(login):
    login.cli("service", "install")
    return login
