"""Runs unchanged Python programs as the services of a run."""
