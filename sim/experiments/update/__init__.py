"""Records the runs of a cassette again on today's code."""
