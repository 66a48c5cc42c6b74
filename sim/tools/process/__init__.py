"""Subprocesses, recorded by their arguments, input, output and exit code."""

from sim.tools.process.patches import record_processes

__all__ = ["record_processes"]
