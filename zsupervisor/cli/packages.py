"""Turning flags and task files into the task packages that the daemon takes."""

from __future__ import annotations

import json
import os
import re
from argparse import ArgumentTypeError

from ..control.connection import REQUEST_LIMIT
from ..paths import SetupError
from ..slips import not_utf8, unknown_key
from . import values

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from ..control.connection import Json
    from .command import Command

MODES = ("plan", "build", "edit", "yolo")
LISTS = {
    "requirements": ("--require", "TEXT", "a constraint that must hold"),
    "acceptance_criteria": ("--accept", "TEXT", "how the work will be judged"),
    "test_commands": ("--test", "COMMAND", "a command that checks the work"),
    "allowed_paths": ("--allow-path", "PATTERN", "what may change, as in .gitignore"),
    "forbidden_paths": ("--forbid-path", "PATTERN", "what must not change"),
    "after": ("--after", "TASK", "a task that must complete first"),
}
SINGLES = (
    *("task_id", "objective", "context", "workspace", "worktree_path"),
    *("profile", "mode", "model", "timeout_ms"),
)
_DIRECTORIES = ("workspace", "worktree_path")
_ID_LETTERS = "0123456789abcdefghjkmnpqrstvwxyz"


def add_task_flags(command: Command) -> None:
    add = command.add_argument
    add("words", nargs="*", metavar="OBJECTIVE", help="what to achieve")
    add("-f", "--file", help="a JSON or TOML task file; - reads standard input")
    add("--id", dest="task_id", metavar="ID", help="your own id, which makes a retry safe")
    add("-C", "--workspace", metavar="DIR", help="the project (default: this directory)")
    add("--worktree", dest="worktree_path", metavar="DIR", help="an existing directory to work in")
    add("--profile", metavar="NAME", help="a profile from the config")
    add("--mode", choices=MODES, help="how much goes unasked (default: the profile's)")
    add("--model", type=values.model, metavar="PROVIDER/MODEL", help="see `zsupervisor models`")
    add("--reasoning", metavar="LEVEL", help="the reasoning level of --model")
    add("--timeout", type=_time_limit, dest="timeout_ms", metavar="30m", help="1m-4h (default 1h)")
    add("--context", metavar="TEXT", help="background, cut at 2,000 characters")
    for key, (flag, metavar, meaning) in LISTS.items():
        add(flag, dest=key, action="append", metavar=metavar, help=f"{meaning} (repeatable)")


def read_packages(command: Command) -> list[Json]:
    """Lists add up from a file's top level, its task and the flags; otherwise the last wins."""
    options = command.options
    flags = {key: value for key in (*SINGLES, *LISTS) if (value := vars(options).get(key))}
    if options.words:
        flags["objective"] = " ".join(options.words)
    if options.reasoning:
        if not options.model:
            command.error("--reasoning needs --model")
        flags["model"]["reasoning_level"] = options.reasoning
    if not (options.file or options.words):
        command.error("say what to do, or name a --file")
    for key in (*SINGLES, *LISTS):
        if vars(options).get(key) == "":  # an unset shell variable must not mean "the default"
            command.error(f"the value for {key} is empty")
    tasks = _read_file(options.file) if options.file else [{}]
    if len(tasks) > 1 and (options.task_id or options.words):
        command.error("a file of several tasks takes no --id and no objective")
    blank = {"workspace": ".", **{key: [] for key in LISTS}}
    packages = [_anchored(_merged(_merged(blank, task), flags), "") for task in tasks]
    for number, package in enumerate(packages, 1):
        if "objective" not in package:
            raise SetupError(f"{options.file}: task {number} has no `objective`")
        package.setdefault("task_id", _new_id(str(package["objective"])))
    return packages


def _time_limit(text: str) -> int:
    if not 60 <= (seconds := values.duration(text)) <= 14_400:
        raise ArgumentTypeError(f"{text} is not between 1m and 4h")
    return round(seconds * 1000)


def _new_id(objective: str) -> str:
    """A word or two to know it by, and 40 random bits."""
    words = re.findall(r"[a-z0-9]+", objective[:40].lower())
    start = "-".join(word for word in words if word not in ("a", "an", "the"))
    hint = (start + "-")[:12].rpartition("-")[0] or "task"
    return f"{hint}-{''.join(_ID_LETTERS[byte % 32] for byte in os.urandom(8))}"


def _merged(base: Json, extra: Json) -> Json:
    return (
        base | extra | {key: base[key] + extra[key] for key in LISTS.keys() & base & extra.keys()}
    )


def _anchored(task: Json, folder: str) -> Json:
    try:
        return task | {
            key: os.path.abspath(os.path.join(folder, os.path.expanduser(task[key])))
            for key in _DIRECTORIES
            if key in task
        }
    except FileNotFoundError:
        raise SetupError("the current directory has been deleted; change to another") from None


def _read_file(path: str) -> list[Json]:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(REQUEST_LIMIT + 1)
        if len(data) > REQUEST_LIMIT:
            raise ValueError("is larger than 16 MiB; split it")
        tasks = _tasks_in(_parse(data.decode("utf-8-sig"), path))
        return [_anchored(task, os.path.dirname(path)) for task in tasks]
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError as error:
        problem = not_utf8(error)
    except RecursionError:
        problem = "is nested too deeply to be a task"
    except ValueError as error:
        problem = str(error)
    raise SetupError(f"{'standard input' if path == '-' else path}: {problem}")


def _parse(text: str, path: str) -> object:
    if path.lower().endswith(".json") or re.match(r"\s*(\[\s*)?\{", text):
        try:
            return json.loads(text, object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise ValueError(f"is not valid JSON: {error}") from None
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"is not valid TOML: {error}") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key `{key}` is given twice; keep one")
        found[key] = value
    return found


def _tasks_in(document: object) -> list[Json]:
    top = document if isinstance(document, dict) else {"tasks": document}
    if top and "tasks" not in top:
        return [_checked(top, "")]
    tasks = top.pop("tasks", None)
    if not (tasks and isinstance(tasks, list)):
        raise ValueError("holds no task; give an `objective`, or a list of `tasks`")
    shared = _checked(top, "")
    merged = [_merged(shared, _checked(task, f"task {n}: ")) for n, task in enumerate(tasks, 1)]
    taken = set()
    for task in merged:
        if (name := task.get("task_id")) and name in taken:
            raise ValueError(f"two tasks have the id {name!r}; give each its own")
        taken.add(name)
    return merged


def _checked(task: object, where: str) -> Json:
    """Catches slips in a whole file before any of it is submitted. The daemon judges the rest."""
    if not isinstance(task, dict):
        raise ValueError(f"{where}expected a table of keys such as `objective`")
    given = {key: value for key, value in task.items() if value is not None}
    for key, value in given.items():
        if key in LISTS:
            if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
                raise ValueError(f'{where}`{key}` must be a list of strings, such as ["…"]')
        elif key not in SINGLES:
            raise ValueError(where + unknown_key(key, [*SINGLES, *LISTS, "tasks"]))
        elif value == "" and key != "context":  # a template's blank must not mean "the default"
            raise ValueError(f"{where}`{key}` is empty; fill it in or remove it")
        elif key == "timeout_ms":
            if not isinstance(value, int):
                raise ValueError(f"{where}`timeout_ms` must be a whole number, such as 1800000")
        elif key == "model" and isinstance(value, str):
            try:
                given[key] = values.model(value)
            except ArgumentTypeError as error:
                raise ValueError(f"{where}model: {error}") from None
        elif not isinstance(value, dict if key == "model" else str):
            raise ValueError(f"{where}`{key}` must be a string in quotes")
    return given
