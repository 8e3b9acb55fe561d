import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.daemon"]

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A scratch HOME, with no variable left that could lead to the user's own files."""
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(path))
    for name in list(os.environ):
        if name.startswith(("XDG_", "ZSUPERVISOR_", "ZCODE_", "CODEX_")):
            monkeypatch.delenv(name)
    return path
