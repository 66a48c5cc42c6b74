"""Sweeps: runs of each variant over seeds, fault combinations and settings, with their statistics."""

from sim.experiments.sweep.manifest import Cell as Cell
from sim.experiments.sweep.reading import StoredSweep as StoredSweep
from sim.experiments.sweep.reading import read_sweep as read_sweep
from sim.experiments.sweep.reading import rerun as rerun
from sim.experiments.sweep.summary import CellSummary as CellSummary
from sim.experiments.sweep.summary import Comparison as Comparison
from sim.experiments.sweep.summary import Estimate as Estimate
from sim.experiments.sweep.summary import Score as Score
from sim.experiments.sweep.summary import Summary as Summary
