"""A model that diagnoses a finished run from its logs, and is scored against the journal."""

from sim.runtime.investigator.scoring import investigate as investigate
