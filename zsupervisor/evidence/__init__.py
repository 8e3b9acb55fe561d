"""What an attempt really changed in a git working tree, and how that squares with its report."""

from zsupervisor.evidence.baseline import Baseline, take_baseline
from zsupervisor.evidence.findings import Findings, judge
from zsupervisor.evidence.git import EvidenceError
from zsupervisor.evidence.patterns import PathPatterns, check_patterns

__all__ = [
    "Baseline",
    "EvidenceError",
    "Findings",
    "PathPatterns",
    "check_patterns",
    "judge",
    "take_baseline",
]
