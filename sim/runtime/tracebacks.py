"""Formats an exception from user code."""

import asyncio
from pathlib import Path
from traceback import TracebackException

from sim.errors import SimError
from sim.recording.redaction import redact_message

_PACKAGE = Path(__file__).parents[1]
_HIDDEN_DIRECTORIES = (
    *(str(_PACKAGE / name) for name in ("kernel", "runtime", "experiments")),
    str(Path(asyncio.__file__).parent),
)


def describe_error(error: BaseException) -> str:
    """Return the message of a `SimError`, or the traceback of any other `error` without the simulator's frames."""
    if isinstance(error, SimError):
        return redact_message(str(error))
    trace = TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(_HIDDEN_DIRECTORIES)]
    return redact_message("".join(trace.format()).rstrip())
