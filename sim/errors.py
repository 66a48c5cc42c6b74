"""The errors that end a command, each with its exit code."""

from typing import Any


class SimError(Exception):
    """An error whose message is sufficient: the command line prints it without a traceback."""

    exit_code = 1


class RunFailed(SimError):
    """The run could not finish: a deadlock, a cassette miss, or an exception in user code."""


class BadInput(SimError):
    """A file or an argument is invalid. The message names its location and the likely fix."""

    exit_code = 2


class GaveOut(SimError):
    """The provider failed, or the budget or a resource of the machine is exhausted."""

    exit_code = 3


class Inconclusive(SimError):
    """A hunt found no failure, but some of its runs could not be judged."""

    exit_code = 4
    result: Any = None  # the `Hunt`, when `sim.hunt` raises this error
