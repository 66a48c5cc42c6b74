"""The ordered record of a run, from which every score, table and explanation is computed."""

from sim.journal.digest import compute_digest, find_first_difference
from sim.journal.journal import Clock, Journal

__all__ = ["Clock", "Journal", "compute_digest", "find_first_difference"]
