"""Pickles exceptions with their classes and tracebacks, without a reference to the user's modules."""

import io
import pickle
import sys
from collections.abc import Container
from contextlib import suppress
from functools import cache
from traceback import walk_tb
from types import FunctionType, TracebackType
from typing import Any

from sim.runtime.code import is_user_module

type _Frames = list[tuple[str, str, int]]
_GET_FRAME = compile("get_frame()", "", "eval")


def pickle_for_parent(value: object, parent_modules: Container[str]) -> bytes:
    """Return the pickle of `value` for a process that has only `parent_modules` of the user's modules.

    An exception class that it cannot import becomes one with the same name, bases and message. An attribute of
    an exception that cannot be pickled is omitted, and such an argument becomes its `repr`.
    """
    _Pickler(file := io.BytesIO(), parent_modules).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, parent_modules: Container[str], is_probe: bool = False) -> None:
        super().__init__(file)
        self._parent_modules = parent_modules
        self._is_probe = is_probe

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return (int, ()) if self._is_probe else self._reduce_exception(value)
        if isinstance(value, type | FunctionType) and not self._is_importable(value):
            if isinstance(value, type) and issubclass(value, BaseException):
                bases = tuple(base for base in value.__bases__ if issubclass(base, BaseException))
                return _create_class, (value.__module__, value.__qualname__, bases)
            raise pickle.PicklingError(f"{value.__qualname__} is defined in the user's code")
        return NotImplemented

    def _is_importable(self, value: type | FunctionType) -> bool:
        module = sys.modules.get(value.__module__)
        is_known = value.__module__ in self._parent_modules or not is_user_module(module)
        return module is not None and is_known and "<locals>" not in value.__qualname__

    def _is_picklable(self, value: object) -> bool:
        with suppress(Exception):
            _Pickler(file := io.BytesIO(), self._parent_modules, is_probe=True).dump(value)
            pickle.loads(file.getvalue())
            return True
        return False

    def _reduce_exception(self, error: BaseException) -> tuple[Any, ...]:
        message = "<exception str() failed>"
        with suppress(Exception):
            message = str(error)
        reduce_value: Any = error.__reduce__()
        # A class with its own `__reduce__` has chosen its attributes. `OSError` keeps its file name there.
        arguments = (
            reduce_value[1] if isinstance(error, OSError) and reduce_value[0] is type(error) else error.args
        )
        attributes = (
            reduce_value[2] if reduce_value[2:] and isinstance(reduce_value[2], dict) else vars(error)
        )
        if isinstance(error, BaseExceptionGroup):
            arguments = error.message, error.exceptions
        frames = [(f.f_code.co_filename, f.f_code.co_name, line) for f, line in walk_tb(error.__traceback__)]
        state = {name: value for name, value in attributes.items() if self._is_picklable(value)}
        state |= {name: getattr(error, name) for name in ("__cause__", "__context__", "__suppress_context__")}
        arguments = tuple(value if self._is_picklable(value) else repr(value) for value in arguments)
        return _create_exception, (type(error), arguments, frames), (state, message), None, None, _set_state


@cache
def _create_class(module: str, qualname: str, bases: tuple[type, ...]) -> type:
    def get_message(error: BaseException) -> str:
        return str(vars(error).get("_sim_message", ""))

    attributes = {"__module__": module, "__qualname__": qualname, "__str__": get_message}
    return type(qualname.rpartition(".")[2], bases, attributes)


def _create_exception(cls: type[BaseException], arguments: tuple[Any, ...], frames: _Frames) -> BaseException:
    """The constructor of `cls` is not called, because its parameters need not match `arguments`."""
    builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    try:
        error: BaseException = builtin.__new__(cls, *arguments)
        builtin.__init__(error, *arguments)
    except TypeError:  # a native class that only its library can create
        error = _create_class(cls.__module__, cls.__qualname__, (builtin,))(*arguments)
    trace = None
    for filename, name, line_number in reversed(frames):
        frame = eval(_GET_FRAME.replace(co_filename=filename, co_name=name), {"get_frame": sys._getframe})
        trace = TracebackType(trace, frame, -1, line_number or 0)
    return error.with_traceback(trace)


def _set_state(error: BaseException, state: tuple[dict[str, Any], str]) -> None:
    attributes, message = state
    for name, value in attributes.items():
        with suppress(AttributeError):
            BaseException.__setattr__(error, name, value)
    with suppress(Exception):
        if str(error) == message:
            return
    vars(error)["_sim_message"] = message
    cls: Any = type(error)
    with suppress(Exception):
        if str(error) == message:
            return
    with suppress(TypeError):  # the class of a built-in exception cannot be changed
        error.__class__ = _create_class(cls.__module__, cls.__qualname__, (cls,))
