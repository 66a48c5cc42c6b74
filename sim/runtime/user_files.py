"""Finds and hashes the user modules that a scenario may import."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple, Self

from sim.config.files import read_text
from sim.runtime.code import hash_code, is_user_spec
from sim.runtime.services.command import Command
from sim.runtime.services.portability import expand_directory
from sim.scenario.services import Service


class UserCode(NamedTuple):
    directory: Path  # the common ancestor of the files
    hashes: dict[str, str]  # by path in `directory`

    @classmethod
    def find(
        cls, entries: Iterable[Path], imported: Iterable[Path], services: Iterable[Service] = ()
    ) -> Self:
        """Return the files `entries` and `imported`, the programs of `services`, and the modules that they import."""
        files, directories = set(entries), set()
        for service in (each for each in services if each.command):
            command, directory = Command.parse(expand_directory(service).command), Path(service.directory)
            directories.add(directory)
            if command.kind == "module":
                imported = [*imported, *_find_module_files(directory, command.target)]
            elif (path := Path(os.path.normpath(directory / command.target))).is_relative_to(directory):
                files.update([path] if command.kind == "file" and path.suffix == ".py" else [])
        directories |= {file.parent for file in files}
        files.update(imported)
        pending_files = list(files)
        while pending_files:
            for name in _iter_imports(pending_files.pop()):
                found_files = {
                    file for directory in directories for file in _find_module_files(directory, name)
                } - files
                files |= found_files
                pending_files += found_files
        directory = Path(os.path.commonpath(directories) if directories else "")
        return cls(
            directory, {file.relative_to(directory).as_posix(): hash_code(file) for file in sorted(files)}
        )


def find_leading_libraries(entry: Path) -> Iterator[str]:
    """Yield the installed modules that the file `entry` imports before any of the user's statements can run."""
    try:
        statements = ast.parse(read_text(entry)).body
    except SyntaxError:
        return
    for node in statements:
        match node:
            case ast.Expr(ast.Constant()):
                continue
            case ast.Import(names=aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(name), level=0):
                names = [name]
            case _:
                return
        for name in names:
            package = name.partition(".")[0]
            spec = PathFinder.find_spec(package, [str(entry.parent), *sys.path])
            if is_user_spec(spec) if spec else package not in ("sim", *sys.builtin_module_names):
                return
            yield from dict.fromkeys([package, name])


def _iter_imports(file: Path) -> Iterator[str]:
    """Include imports inside functions, which only some runs may execute."""
    try:
        tree = ast.parse(read_text(file))
    except SyntaxError:
        return  # the run that imports it reports the error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _find_module_files(directory: Path, module: str) -> list[Path]:
    """Return the file of `module`, or its whole package. The simulator may be in `directory` too."""
    package = module.partition(".")[0]
    if package == "sim":
        return []
    return [
        file for file in (directory / f"{package}.py", *(directory / package).rglob("*.py")) if file.is_file()
    ]
