"""The adapter for ZCode's `app-server`. docs/zcode.md is its manual."""

from .account import plan_models
from .doctor import checks
from .files import settings_files
from .install import find
from .launch import prepare

__all__ = ["checks", "find", "plan_models", "prepare", "settings_files"]
