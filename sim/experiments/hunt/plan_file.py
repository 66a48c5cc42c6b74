"""Writes the fault plan of a counterexample."""

import re
from itertools import count
from pathlib import Path

import tomli_w

from sim.experiments.hunt.result import Counterexample
from sim.storage import write_atomically

_MAX_STEM_LENGTH = 120


def build_file_stem(failure: Counterexample) -> str:
    """Return the start of the names of the files that hold `failure`."""
    stem = f"hunt-{failure.result.scenario.name}-{failure.variant}-{failure.check or failure.error}"
    return re.sub(r"[^\w-]+", "_", stem, flags=re.ASCII)[:_MAX_STEM_LENGTH]


def write_plan(failure: Counterexample, output_directory: Path) -> Path:
    """Write the plan of `failure` in `output_directory` and return its path, or raise `OSError`.

    A file with the same content is reused, and no other file is overwritten.
    """
    scenario, name = failure.result.scenario.name, failure.check or failure.error
    effect = f"breaks the check {name}" if failure.check else f"stops the run with {name}"
    settings = "".join(f", {key} = {value}" for key, value in failure.overrides.items())
    heading = (
        f"Found by `sim hunt`. In {scenario} ({failure.variant}, seed {failure.seed}{settings}) it {effect}."
    )
    comment = "".join(character if character.isprintable() else " " for character in heading)
    content = f"# {comment}\n\n{tomli_w.dumps(failure.faults)}".encode()
    output_directory.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        path = output_directory / f"{build_file_stem(failure)}{'' if number == 1 else f'-{number}'}.toml"
        if not path.exists(follow_symlinks=False):
            write_atomically(path, content)
        elif not path.is_file() or path.read_bytes() != content:
            continue
        break
    return path
