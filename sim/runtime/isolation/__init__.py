"""Executes user code in a forked process, so that no state passes from one run to the next."""
