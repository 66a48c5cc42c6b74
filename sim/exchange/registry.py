"""Finds the run that a call from user code belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from sim.errors import RunFailed, SimError
from sim.kernel import VirtualLoop, get_current_loop
lazy from sim.exchange.gateway import Gateway

# The run whose `recorded` function is really executing. Calls inside that function are part of its result.
real_call_loop: ContextVar[VirtualLoop | None] = ContextVar("real_call_loop", default=None)

_gateways: dict[VirtualLoop, Gateway] = {}
_guards: list[None] = []


def get_current_gateway() -> Gateway | None:
    """Return the gateway of the run that the current thread belongs to, if any."""
    loop = get_current_loop()
    return _gateways.get(loop) if loop else None


def is_guarded() -> bool:
    """Return True if an external call must not reach its host directly."""
    return bool(_guards) or get_current_loop() is not None


def refuse_call(message: str, error_type: type[SimError] = RunFailed) -> NoReturn:
    """End the run with `message`, in a way that no retry can hide. Outside a run, raise `error_type`."""
    if loop := get_current_loop() or real_call_loop.get():
        loop.abort(error_type(message))
    for loop in list(_gateways):  # a thread that is older than its run may suppress the exception
        loop.fail(error_type(message))
    raise error_type(message)


@contextmanager
def guard_calls() -> Iterator[None]:
    """Make `is_guarded` true in every thread, inside this block."""
    _guards.append(None)
    try:
        yield
    finally:
        _guards.pop()


@contextmanager
def register_gateway(gateway: Gateway) -> Iterator[None]:
    """Route the external calls of the run that `gateway` belongs to through it, inside this block."""
    _gateways[gateway.loop] = gateway
    try:
        yield
    finally:
        del _gateways[gateway.loop]
