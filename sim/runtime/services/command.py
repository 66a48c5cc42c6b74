"""Parses a service's command as the Python interpreter would, and executes it as `__main__`."""

import builtins
import os
import re
import runpy
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from getopt import GetoptError, getopt
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Literal, NamedTuple, Self
lazy from importlib.metadata import entry_points
lazy from pkgutil import resolve_name

from sim.config.files import format_suggestion
from sim.errors import BadInput
from sim.runtime.services.portability import expand_directory
from sim.scenario.services import Service

_INTERPRETER = re.compile(r"python(3(\.\d+)?)?")
_SUPPORTED_FORMS = "`python FILE`, `python -m MODULE`, `python -c CODE` or a Python console script"
_SUPPORTED_FLAGS = "-u, -B, -q, -s, -E, -I, -P, -W FILTER and -X utf8"


class Command(NamedTuple):
    kind: Literal["file", "module", "code", "script"]
    target: str  # a path, a module name, source text, or the name of a console script
    arguments: tuple[str, ...]
    is_safe_path: bool = False  # `-P`: nothing is prepended to `sys.path`
    warning_filters: tuple[str, ...] = ()

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        """Return the command that `words` spell. Raise `BadInput` unless it is a Python program."""
        name, rest = Path(words[0]).name, list(words[1:])
        if not _INTERPRETER.fullmatch(name):
            if name.endswith(".py") or _find_console_script(name) is None:
                advice = f"Write `python {words[0]}`." if name.endswith(".py") else ""
                raise BadInput(
                    f"`{name}` is not a Python program of the environment that `sim` runs in. "
                    f"A command is {_SUPPORTED_FORMS}. {advice}".rstrip()
                )
            return cls("script", name, tuple(rest))
        if name.count(".") and name != "python{}.{}".format(*sys.version_info):
            raise BadInput(
                f"a program runs in the interpreter of `sim`, which is not {name}. Write `python`."
            )
        # Options end after the value of -c or -m, where getopt would continue.
        end = next((i for i, word in enumerate(rest) if re.match(r"-[uBqsEIP]*[cm]", word)), len(rest))
        end += 2 if rest[end:] and re.fullmatch(r"-[uBqsEIP]*[cm]", rest[end]) else 1
        try:
            pairs, operands = getopt(rest[:end], "uBqsEIPW:X:c:m:")
        except GetoptError as error:
            raise BadInput(f"python: {error.msg}. The supported flags are {_SUPPORTED_FLAGS}.") from None
        if any(flag == "-X" and value not in ("utf8", "utf8=1") for flag, value in pairs):
            raise BadInput(f"python: this -X option is not supported. The flags are {_SUPPORTED_FLAGS}.")
        flags, operands = dict(pairs), operands + rest[end:]
        settings = "-P" in flags or "-I" in flags, tuple(value for flag, value in pairs if flag == "-W")
        if "-m" in flags:
            return cls("module", flags["-m"], tuple(operands), *settings)
        if "-c" in flags:
            return cls("code", flags["-c"], tuple(operands), *settings)
        if not operands or operands[0] == "-":
            raise BadInput(f"`{name}` names no program. A command is {_SUPPORTED_FORMS}.")
        return cls("file", operands[0], tuple(operands[1:]), *settings)

    def validate(self, directory: Path, python_path: str) -> None:
        """Raise `BadInput` unless the program exists in `directory`, with `python_path` as PYTHONPATH."""
        if self.kind == "file" and not os.path.exists(path := directory / self.target):  # noqa: PTH110
            siblings = (file.name for file in path.parent.glob("*.py"))
            raise BadInput(f"no file {self.target}. {format_suggestion(path.name, siblings)}")
        if self.kind == "module":
            name, path_list = self.target.partition(".")[0], self.get_search_path(directory, python_path)
            finders = (
                finder for finder in sys.meta_path if finder is not PathFinder
            )  # as for editable installs
            if not (PathFinder.find_spec(name, path_list) or any(f.find_spec(name, None) for f in finders)):
                raise BadInput(f"no module named `{self.target}` in this directory or environment.")

    def get_search_path(self, directory: Path, python_path: str) -> list[str]:
        """Return the `sys.path` of a new interpreter in `directory`, with `python_path` as PYTHONPATH."""
        first = [] if self.is_safe_path or self.kind == "script" else [directory]
        if self.kind == "file" and (path := (directory / self.target).resolve()).is_dir():
            first = [path]
        elif self.kind == "file" and first:
            first = [path if path.suffix in (".pyz", ".zip") else path.parent]
        first += [directory / entry for entry in python_path.split(os.pathsep) if entry]
        # Entries before the standard library belong to the host, such as pytest's root directory.
        stdlib = str(Path(os.__file__).parent)
        return [
            *map(os.path.normpath, first),
            *sys.path[sys.path.index(stdlib) if stdlib in sys.path else 0 :],
        ]

    def execute(self) -> None:
        """Run the program as `__main__` in the working directory. Raise whatever it raises."""
        module = sys.modules["__main__"] = ModuleType("__main__")
        vars(module)["__builtins__"] = builtins
        sys.argv = [{"module": "-m", "code": "-c"}.get(self.kind, self.target), *self.arguments]
        warnings._processoptions(self.warning_filters)  # type: ignore[attr-defined]
        # `runpy.run_path` would restore `__main__` while threads and exit handlers still need it.
        run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
        if self.kind == "script":
            sys.exit(resolve_name(_find_console_script(self.target) or "")())
        elif self.kind == "module":
            run_as_main(self.target)
        elif self.kind == "code":
            exec(compile(self.target, "<string>", "exec", dont_inherit=True), vars(module))
        elif (path := Path(self.target).absolute()).is_dir() or path.suffix in (".pyz", ".zip"):
            run_as_main("__main__", False)
        else:
            vars(module).update(__file__=str(path), __loader__=SourceFileLoader("__main__", str(path)))
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))


def validate_service(service: Service) -> None:
    """Raise `BadInput` unless the command of `service` is a Python program that exists."""
    if service.builtin:
        return
    if not Path(service.directory).is_dir():
        raise BadInput(f"no directory {service.directory} for the service to run in.")
    service = expand_directory(service)
    python_path = service.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    Command.parse(service.command).validate(Path(service.directory), python_path)


@cache
def _find_console_script(name: str) -> str | None:
    scripts = entry_points(group="console_scripts", name=name)
    return next((f"{script.module}:{script.attr}" for script in scripts), None)
