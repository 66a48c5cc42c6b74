"""Finds the cause of each bad outcome of a run."""

from sim.experiments.explain.findings import Explanation, Finding, explain_run
from sim.experiments.explain.story import StoryLine

__all__ = ["Explanation", "Finding", "StoryLine", "explain_run"]
