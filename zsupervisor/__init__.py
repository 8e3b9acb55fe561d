"""Runs coding agents as supervised workers."""

__version__ = "0.1.0"
