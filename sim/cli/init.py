"""`sim init DIR`"""

import argparse
import os
import shlex
from contextlib import ExitStack
from pathlib import Path

from sim.config.files import SHIPPED_DIRECTORY
from sim.errors import BadInput
from sim.storage import write_atomically
from sim.text import escape_controls

_FILES = ("app.py", "scenario.toml", "agents.py", "faults.toml", "test_agents.py")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "directory", type=Path, metavar="DIR", help="where to write it; created if it is missing"
    )


def execute(arguments: argparse.Namespace) -> int:
    """Write all the starter files to `arguments.directory` or none, and return 0. Raise `BadInput` if one exists."""
    directory: Path = arguments.directory
    if existing := [name for name in _FILES if os.path.lexists(directory / name)]:
        raise BadInput(
            f"{directory} already has {', '.join(existing)}. Nothing was written: choose another directory."
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except FileExistsError, NotADirectoryError:
        raise BadInput(f"{directory} cannot be created: it, or a parent of it, is a file.") from None
    with ExitStack() as rollback:
        for name in _FILES:
            path = directory / name
            path.touch(exist_ok=False)  # fails if another process created it after the check
            rollback.callback(path.unlink)
            write_atomically(path, (SHIPPED_DIRECTORY / "scenarios" / "starter" / name).read_bytes())
        rollback.pop_all()
    steps = [
        f"cd {shlex.quote(str(directory))}",
        "python -m sim run --record app.jsonl -- python app.py",
        "python -m sim replay app.jsonl",
        "python -m sim hunt -- python app.py",
        "python -m sim scenario.toml  # a team of agents on the simulator's own bus",
        "python -m sim hunt scenario.toml",
    ]
    print(
        escape_controls(
            f"Wrote {', '.join(_FILES)} in {directory}.\n\nNext: " + "\n      ".join([*steps, "pytest"])
        )
    )
    return 0
