"""One run: its program, its agents, its result and its replay."""
