"""The exceptions with which the kernel ends a run."""

from sim.errors import RunFailed


class Deadlock(RunFailed):
    """Tasks are blocked, and no timer or running code can resume them."""


class Livelock(RunFailed):
    """Callbacks keep running, but no event is pending."""


class TimeLimit(RunFailed):
    """The run had not finished at its virtual time limit."""


class Refused(RunFailed):
    """The run tried to use a socket, process or subinterpreter, which is not reproducible."""


class Aborted(BaseException):
    """Unwinds the caller of `loop.abort`. The run ends even if this is caught."""
