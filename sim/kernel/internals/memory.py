"""Modifies built-in functions and types in memory, which Python has no API for."""

import ctypes
import gc
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from types import BuiltinFunctionType, ModuleType
from typing import Any

_WORD_SIZE = ctypes.sizeof(ctypes.c_void_p)
_HEADER_SIZE = object.__basicsize__
_TP_FLAGS = _HEADER_SIZE + 19 * _WORD_SIZE
_IMMUTABLE_TYPE = 1 << 8
_METH_CLASS = 0x10
_METH_KEYWORDS, _METH_FASTCALL = 0x02, 0x80
_VECTORCALL = _HEADER_SIZE + 4 * _WORD_SIZE  # In a built-in function.

# For each calling convention, the C API function with that signature which calls its first argument.
_CALLERS = {
    0x01: "PyObject_CallObject",  # METH_VARARGS
    0x03: "PyObject_Call",  # METH_VARARGS | METH_KEYWORDS
    0x04: "PyObject_CallObject",  # METH_NOARGS
    0x08: "PyObject_CallOneArg",  # METH_O
    0x82: "PyObject_Vectorcall",  # METH_FASTCALL | METH_KEYWORDS
}

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_type_modified = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))
_increment_refcount = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_void_p),
    )


class Redirect:
    """Redirects calls of `builtin` to `wrap(original)` by modifying the function object itself.

    Replacing `time.time` would miss `from time import time`, default arguments and `default_factory=`. A
    built-in is a C function and its `self`. They become a C function that calls `self`, and a Python
    callable.
    """

    def __init__(self, builtin: BuiltinFunctionType, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        fields = (ctypes.c_size_t * 2).from_address(id(builtin) + _HEADER_SIZE)
        if fields[1] != id(builtin.__self__):
            raise RuntimeError("unsupported interpreter: unexpected memory layout of built-in functions")
        original = _MethodDef.from_address(fields[0])
        # No C API function has the signature of a plain `METH_FASTCALL`, so that gains keywords.
        flags = original.flags | (_METH_KEYWORDS if original.flags == _METH_FASTCALL else 0)
        caller = getattr(ctypes.pythonapi, _CALLERS[flags & ~_METH_CLASS])
        definition = _MethodDef(original.name, ctypes.cast(caller, ctypes.c_void_p), flags, original.doc)
        target = staticmethod(wrap(_new_builtin(fields[0], fields[1], None)))
        # With a module as `self`, the function still prints and pickles under its own name.
        replacement = type("Replacement", (ModuleType,), {"__call__": target})(__name__)
        _increment_refcount((builtin, definition))
        _increment_refcount(replacement)
        # These run for every redirect in every run, so they are C callables.
        write_fields = partial(memoryview(fields).cast("B").__setitem__, slice(None))
        redirected_fields = (ctypes.c_size_t * 2)(ctypes.addressof(definition), id(replacement))
        self.enable: Callable[[], None] = partial(write_fields, bytes(redirected_fields))
        self.disable: Callable[[], None] = partial(write_fields, bytes(fields))
        if flags != original.flags:  # The object caches the entry point for its calling convention.
            entry = ctypes.c_size_t.from_address(id(builtin) + _VECTORCALL)
            with_keywords = ctypes.c_size_t.from_address(id(sorted) + _VECTORCALL)
            self.enable = partial(_set_entry_point, entry, with_keywords.value, self.enable)
            self.disable = partial(_set_entry_point, entry, entry.value, self.disable)


def _set_entry_point(entry: ctypes.c_size_t, address: int, write_fields: Callable[[], None]) -> None:
    # One C call makes both writes, so that no other thread runs between them.
    list(map(methodcaller("__call__"), (partial(setattr, entry, "value", address), write_fields)))


def update_builtin_type(cls: type, attributes: dict[str, Any]) -> None:
    """Set `attributes` on the C type `cls`. Type slots are not updated."""
    gc.get_referents(vars(cls))[0].update(attributes)
    _type_modified(cls)


def set_on_builtin_type(cls: type, name: str, value: object) -> None:
    """Set `name` of the C type `cls` to `value`. Only `setattr` updates slots, so `cls` is briefly mutable."""
    flags = ctypes.c_ulong.from_address(id(cls) + _TP_FLAGS)
    if flags.value != cls.__flags__:
        raise RuntimeError("unsupported interpreter: unexpected memory layout of types")
    immutable = flags.value & _IMMUTABLE_TYPE
    flags.value ^= immutable
    setattr(cls, name, value)
    flags.value |= immutable
