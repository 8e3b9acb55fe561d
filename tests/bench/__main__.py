"""Prints the tables of docs/performance.md. Name parts, such as `drain`, to run only those."""

import sys

from tests.bench import evidence, hostile, interfaces, lifecycle, targets

TABLES = {
    ("Work", "zsupervisor", "Beside", "Ratio"): targets.ALL,
    ("Evidence", "zsupervisor", "Beside", "Ratio"): [evidence.evidence],
    ("Command", "Usual size", "Ten times that", "Growth"): (interfaces.commands, *lifecycle.ALL),
    ("Over MCP", "Usual size", "Ten times that", "Growth"): [interfaces.tools],
    ("Bad child", "Peak memory", "Slowest `status`"): hostile.ALL,
}
names = [part.__name__ for parts in TABLES.values() for part in parts]
wanted = sys.argv[1:] or names
if set(wanted) - set(names):
    sys.exit(f"the parts are: {' '.join(names)}")

for heading, parts in TABLES.items():
    if chosen := [part for part in parts if part.__name__ in wanted]:
        print("\n|", " | ".join(heading), "|\n" + "|---" * len(heading) + "|")
        for part in chosen:
            for row in part():
                print("|", " | ".join(row), "|", flush=True)
