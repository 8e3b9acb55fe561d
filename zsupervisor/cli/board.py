"""The daemon on one screen, for `status` and `top`."""

from __future__ import annotations

from .screen import TONES, age

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..control.connection import Json
    from .command import Command
    from .screen import Screen

    Section = tuple[list[str], list[list[str]], int]  # heading, items, how many there really are

_COUNTED = ("queued", "waiting_for_master", "completed", "failed", "cancelled")
_BESIDE_MODEL = 54  # the usual width of the other columns
_ACTIVITIES = {
    "waiting_for_permission": "asking",
    "waiting_for_user": "asking",
    "executing": "working",
    "finalizing": "ending",
}


def render_board(
    command: Command, screen: Screen, daemon: Json, *, height: int, costs: bool = False
) -> list[str]:
    """At most `height` lines, if the headings allow it. What is left out is counted."""
    lines = list(_health(command, screen, daemon))
    workers = _workers(screen, daemon["workers"], costs)
    sections = [_attention(command, screen, daemon), workers, _queue(screen, daemon)]
    sections = [section for section in sections if section[2]]
    shares = _share(sections, height - len(lines), favoured=workers if costs else None)
    for (heading, items, total), shown in zip(sections, shares, strict=True):
        lines += ["", *heading, *(line for item in items[:shown] for line in item)]
        if total > shown:
            lines.append(screen.line(f"… and {total - shown:,} more (status --all)", "dim"))
    return lines


def name_activity(code: str) -> str:
    return _ACTIVITIES.get(code, code)


def _share(sections: list[Section], room: int, favoured: Section | None) -> list[int]:
    """How many items of each section fit: one each, then `favoured`'s, then by turns."""
    room -= sum(len(heading) + 2 for heading, _, _ in sections)  # a gap, and an "and more"
    shares = [0] * len(sections)
    turns = sorted(
        (number > 0, section is not favoured, number, index)
        for index, section in enumerate(sections)
        for number in range(len(section[1]))
    )
    for *_, number, index in turns:
        _, items, total = sections[index]
        cost = len(items[number]) - (number + 1 == total)  # the last needs no "and more"
        if number == shares[index] and (cost <= room or number == 0):
            room -= cost
            shares[index] += 1
    return shares


def _health(command: Command, screen: Screen, daemon: Json) -> Iterator[str]:
    state, counts = daemon["state"], daemon["counts"]
    facts = f"pid {daemon['pid']}, up {age(daemon['started_at'])}, version {daemon['version']}"
    yield f"zsupervisor is {screen.paint(state, TONES[state])} {screen.paint(f'({facts})', 'dim')}"
    totals = [f"{counts[status]:,} {status}" for status in _COUNTED if counts.get(status)]
    busy = f"{len(daemon['workers'])}/{daemon['max_workers']} workers"
    yield from screen.wrap(", ".join([busy, *totals]))
    if state == "paused":
        yield from screen.wrap(f"Nothing starts until: {command.hint('resume')}", "yellow")
    if daemon["storage_error"]:
        yield from screen.wrap(f"Storage is failing: {daemon['storage_error']}", "alarm")
    if not daemon["default_profile"]:
        yield from screen.wrap(f"No runtime is set up; run: {command.hint('init')}", "yellow")


def _attention(command: Command, screen: Screen, daemon: Json) -> Section:
    def item(text: str, *words: str) -> list[str]:
        return [screen.line(text, "yellow"), screen.paint(f"  {command.hint(*words)}")]

    items = [
        item(
            f"Profile {hold['profile']} is on hold after {hold['task_id']}: {hold['reason']}",
            *("resume", "--profile", hold["profile"]),
        )
        for hold in daemon["holds"]
    ]
    items += [
        item(
            f"{stuck['task_id']} may have left processes, and holds {stuck['directory']}",
            *("cancel", stuck["task_id"]),
        )
        for stuck in daemon["stuck"]
    ]
    items += [
        item(
            f"{asked['task_id']} ({age(asked['created_at'])} ago) {asked['summary']}",
            "answer" if asked["kind"] == "question" else "approve",
            *(asked["task_id"], asked["request_id"]),
            # On a terminal, `answer` shows the whole question and asks.
            *(("-a", "TEXT") if asked["kind"] == "question" and not screen.is_terminal else ()),
        )
        for asked in daemon["requests"]
    ]
    return [screen.paint("NEEDS YOU", "bold")], items, len(items)


def _workers(screen: Screen, workers: list[Json], costs: bool) -> Section:
    def row(worker: Json) -> list[str]:
        activity = name_activity(worker["activity"])
        if activity == "working" and worker["tool"]:
            activity = worker["tool"]
        start = [worker["task_id"], age(worker["started_at"]), activity]
        if not costs:
            return [*start, worker["objective"]]
        memory = worker["memory_bytes"]
        spent = [_compact(worker["tokens"]), "-" if memory is None else f"{memory >> 20}M"]
        model = worker["model"] or "-"
        if "/" in model and len(model) > screen.width - _BESIDE_MODEL:
            model = "…/" + model.partition("/")[2]  # its end says more than its start
        return [*start, *spent, model]

    header = [
        "RUNNING",
        "AGE",
        "ACTIVITY",
        *(("TOKENS", "MEMORY", "MODEL") if costs else ("OBJECTIVE",)),
    ]
    heading, *lines = screen.table(header, list(map(row, workers)), elastic=["ACTIVITY"])
    return [heading], [[line] for line in lines], len(lines)


def _queue(screen: Screen, daemon: Json) -> Section:
    rows = [
        [task["task_id"], age(task["queued_at"]), task["waiting_on"]] for task in daemon["queue"]
    ]
    heading, *lines = screen.table(["QUEUED", "AGE", "WAITING ON"], rows)
    return [heading], [[line] for line in lines], max(len(rows), daemon["counts"].get("queued", 0))


def _compact(number: int | None) -> str:
    if number is None:
        return "-"
    for size, unit in ((1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return str(number)
