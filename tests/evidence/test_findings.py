from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zsupervisor.evidence import Findings, check_patterns, judge

HERE = Path("/work/[app]")


def test_false_claims_hidden_work_and_breaches_are_told_apart():
    assert judge(["b.py", "c.py"], ["a.py", "c.py"], [], ["b.py"], HERE) == Findings(
        changed_files=["b.py", "c.py"],
        unreported_files=["b.py"],
        unchanged_claims=["a.py"],
        path_violations=["b.py"],
    )


@pytest.mark.parametrize("claim", ["./src/a", f"{HERE}/src/a", "src//x/../a", "src/"])
def test_a_claim_counts_however_it_is_spelt(claim):
    assert judge(["src/a"], [claim, " "], [], [], HERE) == Findings(["src/a"], [], [], [])


def test_without_a_report_only_the_paths_are_judged():
    assert judge(["a"], None, ["b"], [], HERE) == Findings(["a"], None, None, ["a"])


@pytest.mark.parametrize(
    ("pattern", "covered", "other"),
    [
        ("src", "src/deep/a", "srcs/a"),
        ("./src", "src/a", "lib/src/a"),
        (f"{HERE}/src/", "src/a", "lib/src/a"),
        ("*.py", "odd\nfolder/a.py", "a.pyc"),
        ("app/[id]", "app/[id]/page", "app/x"),
        ("a\\", "a\\", "a"),
        ("../shared", "../shared/a", "shared/a"),
    ],
)
def test_patterns_mean_the_same_in_both_lists(pattern, covered, other):
    assert judge([covered, other], None, [pattern], [], HERE).path_violations == [other]
    assert judge([covered, other], None, [], [pattern], HERE).path_violations == [covered]


@pytest.mark.parametrize("pattern", [".", "./", "**", "*.py", str(HERE)])
def test_allowing_the_directory_does_not_allow_its_surroundings(pattern):
    assert judge(["a.py", "../a.py"], None, [pattern], [], HERE).path_violations == ["../a.py"]


def test_forbidden_beats_allowed_and_negation_makes_exceptions():
    findings = judge(["k/a", "k/b"], None, ["k"], ["k/*", "!k/b"], HERE)
    assert findings.path_violations == ["k/a"]


@pytest.mark.parametrize("wide", ["k", "k/**", "*.py", "**"])
def test_a_negated_folder_covers_its_contents(wide):
    changed = ["k/a.py", "k/made/a.py"]
    assert judge(changed, None, [wide, "!made/"], [], HERE).path_violations == ["k/made/a.py"]


@pytest.mark.parametrize("pattern", ["", " ", "!", "# note", "a\\", "[z-a]", "a\nb", "a\0"])
def test_an_unusable_pattern_is_refused_by_name(pattern):
    check_patterns(["src/", ".", "/", "!*.md", "\\#a"])
    with pytest.raises(ValueError, match="not a usable gitignore pattern") as refusal:
        check_patterns(["src/", pattern])
    assert repr(pattern) in str(refusal.value)


@given(st.lists(st.text("a/.*?[]!#\\- \n\0", max_size=6), max_size=3))
def test_no_pattern_or_claim_breaks_the_judge(texts):
    assert judge(["a"], texts, texts, texts, HERE).changed_files == ["a"]
