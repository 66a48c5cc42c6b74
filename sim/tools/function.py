"""Converts the arguments and results of a recorded function to and from JSON."""

import inspect
import os
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from sim.codec import Json, decode, encode_canonical, hash_bytes, to_json
from sim.errors import BadInput, RunFailed, SimError
from sim.exchange.registry import refuse_call
from sim.recording.call import OUTSIDE, Call, Request
from sim.recording.redaction import Redactor, replace_secrets
from sim.tools.captured_state import get_captured_names, split_captured_state
from sim.tools.exception_objects import is_json_lossless
from sim.tools.outcome import Outcome, Raised

NO_STAND_IN: Any = object()
_ENCODE_ERRORS = (TypeError, ValueError, RecursionError)


class RecordedFunction:
    """A `function` with the `name`, `stand_in` and `ignore` that `sim.recorded` was given."""

    def __init__(self, function: Any, name: str | None, stand_in: object, ignore: Collection[str]) -> None:
        self.function = function
        self.name: str = name or function.__qualname__
        self.stand_in = stand_in
        self._identity = {"function": self.name} | ({} if name else {"module": _get_module_name(function)})
        self._signature = inspect.signature(function)
        self._ignored = frozenset(ignore)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self.name} is a generator, which cannot be recorded. Return a list.")
        known_names = {*self._signature.parameters, *get_captured_names(function)}
        if unknown_names := sorted(name for name in ignore if name.partition(".")[0] not in known_names):
            raise TypeError(f"`ignore` names {unknown_names}, and {self.name} has no such parameter")

    @cached_property
    def source_hash(self) -> str:
        """A hash of the function's source code, or "" if that is not available."""
        try:
            return hash_bytes(inspect.getsource(self.function).encode())[:12]
        except OSError, TypeError:
            return ""

    @cached_property
    def _return_type(self) -> Any:
        if self._signature.return_annotation is inspect.Signature.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"result": self._signature.return_annotation}})
        try:
            return get_type_hints(holder, inspect.unwrap(self.function).__globals__)["result"]
        except NameError as error:
            refuse_call(f"the return type of {self.name} is needed to replay it, but {error}")

    def build_request(self, args: tuple[Any, ...], kwargs: Json, redactor: Redactor | None) -> Request:
        """Return the request for a call with `args` and `kwargs`. With no `redactor`, as format 1 built it."""
        bound_arguments = self._signature.bind(*args, **kwargs)
        bound_arguments.apply_defaults()
        arguments, state = map(
            self._encode_values, split_captured_state(self.function, bound_arguments.arguments, self._ignored)
        )
        if redactor:
            state = redactor.redact(
                redactor.directories.hider.replace(state) if redactor.directories else state
            )
        else:
            keys = [
                os.environ.get(name, "").strip() for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
            ]
            arguments, state = replace_secrets([arguments, state], [key for key in keys if len(key) >= 12])
        body: Json = {**self._identity, "arguments": arguments}
        if state:  # hashed, since an object may hold a secret under any name
            body["state"] = {name: hash_bytes(encode_canonical(value)) for name, value in state.items()}
        return Request(OUTSIDE, body, redactor=redactor)

    def _encode_values(self, values: Json) -> Json:
        encoded_arguments = {}
        for name, value in values.items():
            try:
                encoded_arguments[name] = msgspec.json.decode(to_json(value))
            except _ENCODE_ERRORS as error:
                refuse_call(
                    f"{self.name}: `{name}` cannot be recorded: {error}. "
                    "If the result does not depend on it, name it in `ignore=`."
                )
        return encoded_arguments

    def encode_outcome(self, value: object, error: Exception | None, has_objects: bool) -> Json:
        """Return the reply for a call that returned `value` or raised `error`.

        `has_objects` is false in format 1. Raise `RunFailed` if `value` cannot be encoded.
        """
        if isinstance(error, SimError):
            raise error
        try:
            outcome = Outcome(msgspec.json.decode(to_json(value, sort=False)))
        except _ENCODE_ERRORS as reason:
            raise RunFailed(f"the result of {self.name} cannot be recorded: {reason}") from None
        if error is not None:
            outcome.raised = Raised.from_exception(error, has_objects)
        elif not is_json_lossless(value, self._return_type):
            outcome.altered_as = str(self._return_type)
        return msgspec.json.decode(msgspec.json.encode(outcome), type=Json)

    def accepts_value(self, value: object) -> bool:
        """Return True if the JSON `value` decodes as the function's return type."""
        try:
            decode(msgspec.json.encode(value), self._return_type)
        except msgspec.ValidationError, TypeError:
            return False
        return True

    def decode_outcome(self, call: Call) -> Any:
        """Return the value in `call`, or raise its exception. Recording uses this too, so it matches replay."""
        try:
            outcome = msgspec.convert(call.visible_reply, Outcome)
        except msgspec.ValidationError as damage:
            refuse_call(f"line {call.line_number}: damaged cassette: {damage}. Restore the file.", BadInput)
        if outcome.raised:
            error = outcome.raised.to_exception()
            error.add_note(f"Raised inside {self.name}, at {outcome.raised.location} (call {call.key[:12]}).")
            raise error
        message = (
            f"the result of {self.name} would not come back from JSON as it was. "
            "Annotate its return type in full, as in `-> list[tuple[int, Order]]`."
        )
        if outcome.altered_as == str(self._return_type):
            refuse_call(message)
        try:
            return decode(msgspec.json.encode(outcome.value), self._return_type)
        except msgspec.ValidationError, TypeError:
            refuse_call(message)


def _get_module_name(function: Any) -> str:
    """The name is the same whether the file is run, imported, or loaded with a `_` suffix."""
    module_name = str(function.__module__)
    if module_name == "__main__":
        return Path(inspect.getfile(inspect.unwrap(function))).stem
    return module_name.rstrip("_")
