"""Searches seeds, schedules and fault plans for a run that fails, and shrinks it."""

from sim.experiments.hunt.result import Counterexample, Hunt

__all__ = ["Counterexample", "Hunt"]
