"""The result of a recorded function as JSON: a value, or an exception."""

import errno
import re
from contextlib import suppress
from pathlib import PurePath
from traceback import walk_tb
from types import MemberDescriptorType
from typing import Any
lazy from urllib.error import HTTPError

import msgspec

from sim.codec import Json
from sim.exchange.registry import refuse_call
from sim.text import to_storable_text
from sim.tools.exception_objects import decode_object, encode_object, find_loaded_class, is_json_lossless

# Built-in exceptions keep these outside their `__dict__`.
_SLOT_NAMES = ("errno", "strerror", "filename", "encoding", "reason", "start", "end", "name", "msg", "lineno")
_MAX_CAUSE_DEPTH = 5
_TRANSIENT_CLASS = re.compile(
    "Timeout|Connect|Network|Transport|Unavailable|RateLimit|Operational|Temporary|URLError|SSL|gaierror|Incomplete"
)
_TRANSIENT_ERRNOS = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EAGAIN)


class _UnrecordedValue:
    """Replaces an attribute that could not be recorded, and ends the run if a handler reads from it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}, not recorded>"

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse_call(
            f"`{self._name}` cannot be recorded, and your code reads its `{name}`. Catch the exception "
            "inside the `recorded` function, and return or raise what you need as plain values."
        )


class Raised(
    msgspec.Struct, forbid_unknown_fields=True, rename={"location": "place", "non_json_names": "lost"}
):
    """An exception."""

    classes: list[tuple[str, str]]  # the module and name of its class, then of each base
    message: str
    args: list[Any]
    attributes: dict[str, Any]
    non_json_names: list[str] = []  # the public attributes that are not in `attributes`
    location: str = ""  # the name of the file that raised it, and the line
    members: list[Raised] = []  # of an exception group
    cause: Raised | None = None
    objects: dict[str, Json] | msgspec.UnsetType = msgspec.UNSET  # attributes that `encode_object` supports

    @classmethod
    def from_exception(cls, error: Exception, has_objects: bool = True, depth: int = 0) -> Raised:
        """Return the description of `error`, which is cause number `depth`. `has_objects` is false in format 1."""
        classes = [(base.__module__, base.__qualname__) for base in type(error).__mro__]
        slots = {name: getattr(error, name, None) for name in _SLOT_NAMES if _is_slot(error, name)}
        values = vars(error) | {name: value for name, value in slots.items() if value is not None}
        attributes = {name: value for name, value in values.items() if is_json_lossless(value)}
        non_json_names = [name for name in vars(error) if name not in attributes and not name.startswith("_")]
        message = to_storable_text(error)
        args = list(error.args) if all(map(is_json_lossless, error.args)) else [message]
        raised_error = cls(classes, message, args, attributes, non_json_names)
        for frame, line_number in walk_tb(error.__traceback__):
            raised_error.location = f"{PurePath(frame.f_code.co_filename).name}, line {line_number}"
        if isinstance(error, ExceptionGroup):
            raised_error.args = [to_storable_text(error.message)]
            raised_error.members = [
                cls.from_exception(member, has_objects, depth) for member in error.exceptions
            ]
        if isinstance(error.__cause__, Exception) and depth < _MAX_CAUSE_DEPTH:
            raised_error.cause = cls.from_exception(error.__cause__, has_objects, depth + 1)
        if has_objects:
            others = {name: value for name, value in values.items() if name not in attributes}
            objects = {
                name: encoded_object
                for name, value in others.items()
                if (encoded_object := encode_object(value))
            }
            raised_error.objects = objects or msgspec.UNSET
        return raised_error

    def to_exception(self) -> Exception:
        """Return an equivalent exception, without importing a module or running the exception's constructor."""
        error = self._create_exception()
        error.__cause__ = self.cause.to_exception() if self.cause else None
        return error

    def _create_exception(self) -> Exception:
        found_classes = (find_loaded_class(*name) for name in self.classes)
        loaded_classes = [each for each in found_classes if each and issubclass(each, Exception)]
        nearest = loaded_classes[0] if loaded_classes else Exception
        with suppress(Exception):
            error = self._instantiate(nearest)
            if str(error) == self.message and (nearest.__module__, nearest.__qualname__) == self.classes[0]:
                return error
        module, name = self.classes[0] if self.classes else ("builtins", "Exception")
        namespace = {"__module__": module, "__str__": lambda _: self.message}
        # Some classes, such as pydantic's errors, can be neither created empty nor subclassed.
        for base in loaded_classes:
            with suppress(Exception):
                return self._instantiate(type(name.rpartition(".")[2], (base,), namespace))
        return Exception(self.message)

    def _instantiate(self, error_type: type[Exception]) -> Exception:
        if self.members and issubclass(error_type, ExceptionGroup):
            members = [member.to_exception() for member in self.members]
            error: Exception = BaseExceptionGroup.__new__(error_type, self.args[0], members)
        else:
            error = error_type.__new__(error_type)
        error.args = tuple(self.args)
        values = {name: _UnrecordedValue(f"{error_type.__name__}.{name}") for name in self.non_json_names}
        values |= self.attributes
        for name, encoded_object in (self.objects or {}).items():
            with suppress(Exception):  # its library is not loaded, or its type has changed
                values[name] = decode_object(encoded_object)
        for name, value in values.items():
            if not name.startswith("__"):
                setattr(error, name, value)
        if "fp" in (self.objects or {}) and isinstance(error, HTTPError):  # `read` delegates to these
            HTTPError.__init__(error, error.filename, error.code, error.msg, error.hdrs, error.fp)
        return error


class Outcome(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    value: Any = None
    raised: Raised | None = None
    altered_as: str = ""  # a return type that would not decode the value as it was


def is_transient_status(status: int) -> bool:
    """Return True if the HTTP `status` reports a timeout, a rate limit or a server error."""
    return status in (408, 425, 429) or 500 <= status <= 599


def is_transient_error(raised: Json) -> bool:
    """Return True if the encoded exception `raised`, or its cause, is a network, timeout or overload error."""
    response = raised.get("objects", {}).get("response", {})
    attributes = raised["attributes"] | response
    statuses = [
        attributes[name] for name in ("status", "status_code", "code") if type(attributes.get(name)) is int
    ]
    if statuses:
        return is_transient_status(statuses[0])
    if raised["attributes"].get("errno") in _TRANSIENT_ERRNOS:
        return True
    related_errors = filter(None, [raised.get("cause"), *raised.get("members", ())])
    return any(_TRANSIENT_CLASS.search(name) for _, name in raised["classes"]) or any(
        map(is_transient_error, related_errors)
    )


def _is_slot(error: Exception, name: str) -> bool:
    return isinstance(getattr(type(error), name, None), MemberDescriptorType)
