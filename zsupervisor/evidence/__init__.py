"""What an attempt really changed in a git working tree, and how that squares with its report."""

from .baseline import Baseline, Neighbour, take_baseline
from .findings import Findings, judge
from .git import EvidenceError
from .patterns import PathPatterns, check_patterns

__all__ = [
    "Baseline",
    "EvidenceError",
    "Findings",
    "Neighbour",
    "PathPatterns",
    "check_patterns",
    "judge",
    "take_baseline",
]
