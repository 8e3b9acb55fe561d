import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zsupervisor.contract.report import InvalidReport, extract_report

REPORT = {
    "summary": 'Closed "}" and \\',
    "files_changed": ["a"],
    "tests": [{"command": "make", "status": "not_run"}],
    "issues": [],
    "needs_master_decision": False,
}
TEXT = json.dumps(REPORT)


def extract(response):
    return msgspec.to_builtins(extract_report(response))


def refusal(response):
    with pytest.raises(InvalidReport) as raised:
        extract_report(response)
    assert raised.value.code == "invalid_agent_report"
    return raised.value


@pytest.mark.parametrize(
    "response",
    [
        TEXT,
        f"Here it is:\r\n```json\n{TEXT}\n```\nBye.",
        f'A 5" disk, a stray }} and {{braces}} come before {TEXT}',
        f"A backslash escapes nothing in prose: C:\\{TEXT}",
        f'{{"summary": "Not whole"}} {TEXT} {json.dumps(REPORT | {"summary": "Second"})}',
        json.dumps(REPORT | {"accepted": True}),
        f"[{TEXT}]",
        '{"a":' * 50_000 + "1" + "}" * 50_000 + TEXT,
    ],
    ids=lambda response: response[:20],
)
def test_the_first_valid_object_wins(response):
    assert extract(response) == REPORT


@given(st.text(), st.text(st.characters(codec="utf-8", exclude_characters="{")), st.text())
def test_no_text_inside_or_around_a_report_hides_it(summary, before, after):
    report = REPORT | {"summary": f"x{summary}"}
    assert extract(before + json.dumps(report, ensure_ascii=False) + after) == report


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("needs_master_decision", "false"),
        ("needs_master_decision", 0),
        ("summary", " \n"),
        ("files_changed", [1]),
        ("issues", "none"),
        ("tests", [{"command": "make", "status": "skipped"}]),
        ("tests", [{"status": "passed"}]),
        *((field, ...) for field in REPORT),
    ],
)
def test_a_bad_or_missing_field_is_named_and_never_made_up(field, value):
    rest = {key: each for key, each in REPORT.items() if key != field}
    last = rest if value is ... else rest | {field: value}
    error = refusal(f'{{"summary": "Earlier"}} {json.dumps(last | {"extra": 1})} {{not json}}')
    assert field in error.message
    assert error.candidate == rest


@pytest.mark.parametrize("response", ["", "Done.", "[]", "null", TEXT[:-1]])
def test_without_an_object_there_is_no_candidate(response):
    assert refusal(response).candidate is None


def test_only_top_level_objects_count():
    assert refusal(json.dumps({"report": REPORT})).candidate == {}


def test_prose_is_searched_for_400000_characters_but_a_whole_answer_may_be_longer():
    assert extract(TEXT.rjust(400_000, ".")) == REPORT
    refusal(TEXT.rjust(400_001, "."))
    long = REPORT | {"summary": "x" * 500_000}
    assert extract(json.dumps(long)) == long


def test_a_report_is_limited_in_bytes_and_in_what_it_lists():
    def report(**fields):
        return json.dumps(REPORT | {"files_changed": [], "tests": []} | fields, ensure_ascii=False)

    assert len(extract(report(issues=["a"] * 100_000))["issues"]) == 100_000
    assert "over 100,000 strings" in refusal(report(issues=["a"] * 100_001)).message
    assert extract(report(issues=['"' * 300_000]))["issues"] == ['"' * 300_000]
    assert len(extract(report(summary='"' * 999_000))["summary"]) == 999_000
    assert "over 2,000,000 bytes" in refusal(report(summary="é" * 1_000_000)).message
