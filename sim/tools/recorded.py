"""`sim.recorded`: a function whose result is recorded once, and replayed without its side effect."""

import inspect
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from errno import ECONNREFUSED, ECONNRESET
from functools import partial, wraps
from typing import Any, Literal, overload

from sim.codec import Json
from sim.duration import SECOND_NS
from sim.errors import SimError
from sim.exchange.exchange import Origin
from sim.exchange.live import LiveFeed
from sim.exchange.registry import get_current_gateway, is_guarded, real_call_loop, refuse_call
from sim.faults.kinds import ConnectionRefused, ConnectionReset, ReplyLost, ToolFault
from sim.journal.context import current_cause
from sim.kernel import suspend_simulation
from sim.kernel.bridge import await_on_loop, block_on_loop
from sim.recording.call import Call, Request
from sim.tools.exchange import ToolExchange
from sim.tools.function import NO_STAND_IN, RecordedFunction
from sim.tools.outcome import is_transient_error
from sim.tools.value_faults import corrupt_value

type _Result = tuple[object, Exception | None]


@overload
def recorded[F: Callable[..., Any]](
    function: F, /, *, stand_in: object = ..., name: str | None = None, ignore: Collection[str] = ()
) -> F: ...
@overload
def recorded[F: Callable[..., Any]](
    *, stand_in: object = ..., name: str | None = None, ignore: Collection[str] = ()
) -> Callable[[F], F]: ...
def recorded(
    function: Any = None,
    /,
    *,
    stand_in: object = NO_STAND_IN,
    name: str | None = None,
    ignore: Collection[str] = (),
) -> Any:
    """Return a wrapper that records the result or exception of `function`, and calls it outside a simulation.

    `stand_in` is a value, or a function of the same arguments, that answers when the call may not be real.
    `name` identifies the function in cassettes. The arguments, the attributes of `self` and the variables of
    a closure identify the call, except those in `ignore`. Raise `TypeError` for a generator function, or for
    an unknown name in `ignore`.
    """
    if function is None:
        return partial(recorded, stand_in=stand_in, name=name, ignore=ignore)
    definition = RecordedFunction(function, name, stand_in, ignore)

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if not is_guarded() or real_call_loop.get():
            return await function(*args, **kwargs)
        return await _FunctionExchange(definition, args, kwargs).run_async()

    @wraps(function)
    def call_blocking(*args: Any, **kwargs: Any) -> Any:
        if not is_guarded() or real_call_loop.get():
            return function(*args, **kwargs)
        return _FunctionExchange(definition, args, kwargs).run_blocking()

    return call_async if inspect.iscoroutinefunction(function) else call_blocking


class _FunctionExchange(ToolExchange):
    """One call of a recorded function in a run."""

    def __init__(self, definition: RecordedFunction, args: tuple[Any, ...], kwargs: Json) -> None:
        gateway = get_current_gateway()
        if gateway is None:
            refuse_call(
                f"{definition.name} was called outside a scenario's run, where nothing can answer or record "
                "it. Call it from the topology's `main` or an agent, in a thread that the run started."
            )
        self._definition = definition
        self._args, self._kwargs = args, kwargs
        self._redactor = gateway.request_redactor
        is_start_journalled = gateway.has_builtin_checks or gateway.has_tool_faults
        protocol: Literal["function"] | None = "function" if is_start_journalled else None
        super().__init__(
            gateway,
            definition.build_request(args, kwargs, self._redactor),
            definition.name,
            protocol=protocol,
        )
        self.has_offline_reply = definition.stand_in is not NO_STAND_IN
        self._call_function = partial(definition.function, *args, **kwargs)

    async def run_async(self) -> Any:
        answer = self.resolve_or_abort()
        if answer is Origin.LIVE:
            self.set_live_sender(self._send_live)
        elif answer is Origin.OFFLINE:
            self.set_call(self._store_stand_in(await _await_result(self._bind_stand_in())))
        return self._return_result(await await_on_loop(self.gateway.loop, self.read_completion), answer)

    def run_blocking(self) -> Any:
        """The real function runs in the caller's thread, to which a database connection may be bound."""
        answer = self.resolve_or_abort()
        if answer is Origin.LIVE:
            call = self._call_real_function()
        elif answer is Origin.OFFLINE:
            call = self._store_stand_in(_capture_result(self._bind_stand_in()))
        else:
            call = answer
        self.set_call(call)
        if self.gateway.loop.threads.is_worker_thread():
            return self._return_result(block_on_loop(self.read_completion), answer)
        if self.delay_ns:  # this blocks the loop, as the function would
            time.sleep(self.delay_ns / SECOND_NS)
        return self._return_result(self.complete(call, False), answer)

    def build_format1_request(self) -> Request:
        return self._definition.build_request(self._args, self._kwargs, None)

    def is_transient(self, call: Call) -> bool:
        raised_error = call.reply.get("raised")
        return raised_error is not None and (
            is_transient_error(raised_error) or call.revision not in (None, "", self._definition.source_hash)
        )

    def build_error_reply(self, fault: ToolFault) -> tuple[int, Json] | None:
        if not isinstance(fault, ConnectionRefused | ConnectionReset | ReplyLost):
            return None
        code = ECONNREFUSED if isinstance(fault, ConnectionRefused) else ECONNRESET
        error = OSError(code, "Connection refused" if code == ECONNREFUSED else "Connection reset by peer")
        return 200, self._definition.encode_outcome(None, error, has_objects=True)

    def corrupt_reply(self, fault: ToolFault, reply: Json) -> Json | None:
        """A function cannot return a value that its annotation excludes."""
        value = corrupt_value(fault, reply.get("value"))
        is_changed = "raised" not in reply and value != reply.get("value")
        return {"value": value} if is_changed and self._definition.accepts_value(value) else None

    def _bind_stand_in(self) -> Callable[[], object]:
        stand_in = self._definition.stand_in
        if not callable(stand_in):
            return lambda: stand_in
        try:
            with suppress(ValueError):  # some built-in functions have no signature
                inspect.signature(stand_in).bind(*self._args, **self._kwargs)
        except TypeError as error:
            refuse_call(f"the `stand_in` of {self.name} must take the same arguments: {error}.")
        return partial(stand_in, *self._args, **self._kwargs)

    def _store_stand_in(self, result: _Result) -> Call:
        """A stand-in is evaluated in every run, so that a stored result is never served after an edit."""
        call = self._build_call(result, 0)
        call.key = self.stand_in_key
        if directories := self.request.directories:  # the journal has a hash of the reply
            call.reply = directories.hider.replace(call.reply)
        stored_call = self.gateway.source.find_call(call.key)
        if not stored_call or stored_call.reply != call.reply:
            self.store_or_abort(call, durable=False)
        return call

    def _call_real_function(self) -> Call:
        token = real_call_loop.set(self.gateway.loop)
        try:
            with suspend_simulation():
                start_ns = time.monotonic_ns()
                result = _capture_result(self._call_function)
                # Encoding an exception may read the rest of an HTTP response.
                call = self._build_call(result, time.monotonic_ns() - start_ns)
        finally:
            real_call_loop.reset(token)
        return self.store_or_abort(call, durable=True)

    async def _send_live(self, feed: LiveFeed) -> None:
        real_call_loop.set(self.gateway.loop)
        result = await _await_result(self._call_function)
        feed.complete(
            lambda latency_ns, _: self.store_or_abort(self._build_call(result, latency_ns), durable=True)
        )

    def _build_call(self, result: _Result, latency_ns: int) -> Call:
        try:
            reply = self._definition.encode_outcome(*result, has_objects=self._redactor is not None)
        except SimError as error:
            self.gateway.loop.abort(error)
        if "raised" in reply:
            self.keyed.revision = self._definition.source_hash
        stored_reply = self._redactor.redact(reply) if self._redactor else reply
        return self.keyed.build_call(stored_reply, latency_ns, original_reply=reply)

    def _return_result(self, call: object, answer: Call | Origin) -> Any:
        assert isinstance(call, Call)
        self.gateway.get_caller()
        current_cause.set(self.end_index)
        if answer is Origin.LIVE:
            self._refuse_mutation()
        return self._definition.decode_outcome(call)

    def _refuse_mutation(self) -> None:
        before = self.request.body
        after = self._definition.build_request(self._args, self._kwargs, self._redactor).body
        for part in ("arguments", "state"):
            for name, value in after.get(part, {}).items():
                if before[part].get(name) != value:
                    refuse_call(
                        f"`{name}` changed during the real call of {self.name}, and would not on replay. "
                        "Return what the caller needs, or if nothing depends on it, name it in `ignore=`."
                    )


def _capture_result(function: Callable[[], object]) -> _Result:
    try:
        return function(), None
    except Exception as error:
        return None, error


async def _await_result(function: Callable[[], object]) -> _Result:
    try:
        value = function()
        return await value if inspect.isawaitable(value) else value, None
    except Exception as error:
        return None, error
