"""Final answers and reports that are costly to search, decode or store."""

import os
from functools import partial

from tests.guarantees.bad_child import HOLE, REPORT, encode
from tests.guarantees.scenarios import FILLINGS, NO_REPORT, scenario


def as_answer(child, *filling):
    for message in child.ending(HOLE):
        child.send(message, *filling) if HOLE in str(message) else child.send(message)


@scenario(NO_REPORT)
def a_large_answer_and_an_exit_at_once(child):
    as_answer(child, FILLINGS["lone surrogates"])
    os._exit(0)


@scenario(NO_REPORT)
def an_answer_of_tiny_items(child):
    as_answer(child, (b'"{\\"a\\":[', b"[],", b'0]}"'), 2_000_000)


@scenario(NO_REPORT)
def an_answer_of_tiny_objects(child):
    as_answer(child, (b'"', b"{}", b'"'), 2_000_000)


@scenario(NO_REPORT)
def an_answer_of_open_braces(child):
    as_answer(child, (b'"', b"{", b'"'), 2_000_000)


def as_report(fields, child):
    report = encode(REPORT | {"summary": "{}"} | fields(), ensure_ascii=False).decode()
    as_answer(child, encode(report, ensure_ascii=False))


for what, (ending, fields) in {
    "tiny issues": ("completed", lambda: {"issues": ["😀"] * 100_000}),
    "tiny issues and a wrong flag": (NO_REPORT, lambda: {"issues": ["😀"] * 100_000, "tests": 0}),
    "too many issues": (NO_REPORT, lambda: {"issues": ["😀"] * 280_000}),
    "the longest summary": ("completed", lambda: {"summary": "x" * 1_999_000 + "😀"}),
    "too long a summary": (NO_REPORT, lambda: {"summary": "😀" * 1_990_000}),
}.items():
    scenario(ending, name=f"a report of {what}")(partial(as_report, fields))


@scenario(in_git=True)
def a_report_of_tiny_claims(child):
    as_report(lambda: {"files_changed": [f"{number:x}" for number in range(99_000)]}, child)
