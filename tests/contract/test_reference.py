"""The reference page names the event types and error codes that the daemon's source spells out."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FRONT_ENDS = {"cli", "driver", "mcp"}


@pytest.mark.parametrize(
    ("maker", "examples"),
    [
        ("emit|new_event|_announce", {"queued", "plan_mode_denied", "browser_host_started"}),
        ("Refusal|AttemptError", {"TASK_STATE", "worker_lost"}),
    ],
)
def test_every_name_is_documented(maker, examples):
    files = (ROOT / "zsupervisor").rglob("*.py")
    source = "".join(file.read_text() for file in files if file.parent.name not in FRONT_ENDS)
    names = set(re.findall(rf'(?:{maker})\(\s*"(\w+)",', source))
    assert names >= examples
    page = (ROOT / "docs/socket.md").read_text().lower()  # a method's code is in upper case
    assert [name for name in names if f"`{name.lower()}`" not in page] == []
