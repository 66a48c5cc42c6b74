"""Prints what a program can observe of an SDK's modules: python describe_sdk.py MODULE [STOCK_OUTPUT]

With the output for a stock import, imports are deferred, and the same modules are reached in reverse order.
"""

import gc
import json
import sys
from contextlib import nullcontext
from functools import reduce
from pathlib import Path
from types import FunctionType, ModuleType

from sim.runtime.isolation.deferred_imports import DEFERRED_IMPORTS


def describe_value(value):
    if type(value) is ModuleType:
        return value.__name__
    if type(value) is FunctionType:
        return [value.__module__, value.__qualname__]
    if issubclass(type(value), type):
        return [repr(value.__mro__), list(vars(value).get("__pydantic_fields__", ()))]
    return type(value).__name__


def describe_path(name):
    return describe_value(
        reduce(lambda owner, part: getattr(owner, part, None), name.split(".")[1:], package)
    )


def describe_module(module):
    return {name: describe_value(getattr(module, name)) for name in list(vars(module)) if name[:2] != "__"}


def list_modules():
    return [name for name in sys.modules if name.partition(".")[0] == sdk]


gc.disable()
entry, *stock_output = sys.argv[1:]
sdk = entry.partition(".")[0]
with DEFERRED_IMPORTS if stock_output else nullcontext():
    package = __import__(entry)
    loaded_count = len(list_modules())
    names = json.loads(Path(*stock_output).read_text())["modules"] if stock_output else list_modules()
    paths = {name: describe_path(name) for name in sorted(names, reverse=True)}
    exported = dir(package)
    modules = {name: describe_module(sys.modules[name]) for name in list_modules()}
print(json.dumps({"loaded_count": loaded_count, "paths": paths, "dir": exported, "modules": modules}))
