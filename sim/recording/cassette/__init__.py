"""A recording: one append-only JSON Lines file of calls and runs."""

from sim.recording.cassette.file import Cassette, compute_run_id
from sim.recording.cassette.lines import FORMAT_VERSION, RunLine

__all__ = ["FORMAT_VERSION", "Cassette", "RunLine", "compute_run_id"]
