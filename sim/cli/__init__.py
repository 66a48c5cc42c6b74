"""The command line: arguments in, exit code out."""

from sim.cli.dispatch import main

__all__ = ["main"]
