"""`sweep.json`: a sweep's cells, its seeds, and the resolved scenario of each cell."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import msgspec

from sim.codec import decode
from sim.experiments.sweep.assignments import format_value
from sim.experiments.sweep.seeds import SeedRanges, count_seeds
from sim.recording.call import get_draw
from sim.runtime.command_line import build_run_arguments
from sim.scenario.spec import Scenario

_FIELD_TYPES = {field.name: field.type for field in msgspec.structs.fields(Scenario)}
_DEFAULT_SCENARIO = Scenario(name="", topology="")


class Cell(msgspec.Struct, frozen=True, kw_only=True):
    """One variant at one point of the matrix."""

    index: int
    point: int  # its row in the grid, shared with the other variants
    variant: str
    faults: tuple[str, ...]  # the enabled faults
    axes: dict[str, Any]
    overrides: tuple[str, ...]  # the `--set` values that run it alone

    @property
    def label(self) -> str:
        """Its faults and axis values, as text."""
        axes = (f"{key}={format_value(value)}" for key, value in self.axes.items())
        return ", ".join([" + ".join(self.faults) or "no faults", *axes])


class PredictionsSnapshot(msgspec.Struct, frozen=True):
    """A predictions file, as read before the first run."""

    sha256: str
    text: str


class Manifest(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    dict=True,
    rename={"base_arguments": "words", "code_directory": "code_folder"},
):
    """The definition of a sweep. Runs are indexed by point, then by seed, then by variant."""

    format: Literal["topology-sim sweep"] = "topology-sim sweep"
    version: Literal[1, 2] = 2  # also the `format_version` of each `Source` that serves the sweep
    simulator: str  # the version of topology-sim that created it
    base_arguments: tuple[str, ...]  # `run`, the scenario and its fault plan
    model: str
    cassette: str | None  # None if the scripted model can compute every reply again
    draws: int | None
    seeds: SeedRanges
    variants: tuple[str, ...]
    predictions: PredictionsSnapshot | None
    code_directory: str
    code: dict[str, str]  # the hash of each user module, by its path in `code_directory`
    cells: tuple[Cell, ...]
    scenarios: tuple[tuple[int, ...], ...]  # for each cell, the index in `parts` of each of `fields`
    fields: tuple[str, ...]
    parts: tuple[msgspec.Raw, ...]  # each distinct value once, since most cells share a world and prompts
    command: tuple[str, ...] = ()  # of a program that was given in place of a scenario

    @property
    def has_user_code(self) -> bool:
        return bool(self.code or self.code_directory)

    @cached_property
    def seed_count(self) -> int:
        return count_seeds(self.seeds)

    @property
    def run_count(self) -> int:
        return len(self.cells) * self.seed_count

    def get_run(self, run_index: int) -> tuple[Cell, int]:
        """Return the cell and the seed of the run at `run_index`."""
        quotient, variant = divmod(run_index, len(self.variants))
        point, seed_index = divmod(quotient, self.seed_count)
        range_index = bisect_right(self._range_offsets, seed_index) - 1
        seed = self.seeds[range_index][0] + seed_index - self._range_offsets[range_index]
        return self.cells[point * len(self.variants) + variant], seed

    def get_run_index(self, cell_index: int, seed: int) -> int | None:
        """Return the index of the run of `cell_index` with `seed`, or None if there is none."""
        point, variant = divmod(cell_index, len(self.variants))
        for offset, (first, last) in zip(self._range_offsets, self.seeds, strict=False):
            if first <= seed <= last and 0 <= cell_index < len(self.cells):
                return (point * self.seed_count + offset + seed - first) * len(self.variants) + variant
        return None

    def list_draws(self) -> list[int] | None:
        """Return the draw of each seed in order, or None if every seed is an independent draw."""
        seeds = (seed for first, last in self.seeds for seed in range(first, last + 1))
        return [get_draw(seed, self.draws) for seed in seeds] if self.draws else None

    def get_scenario(self, cell_index: int) -> Scenario:
        """Return the scenario of `cell_index`, with code paths relative to `code_directory`."""
        parts = self.get_parts(cell_index)
        return Scenario(**{field: self.decode_part(field, part) for field, part in parts.items()})

    def get_parts(self, cell_index: int) -> dict[str, int]:
        """Return the index in `parts` of each scenario field of `cell_index`."""
        return dict(zip(self.fields, self.scenarios[cell_index], strict=True))

    def decode_part(self, field: str, part: int | None) -> Any:
        """Return the value of the scenario's `field` at index `part`, or its default if `part` is None."""
        if part is None:
            return getattr(_DEFAULT_SCENARIO, field)
        if (field, part) not in self._decoded_parts:
            self._decoded_parts[field, part] = decode(self.parts[part], _FIELD_TYPES[field])
        return self._decoded_parts[field, part]

    def get_run_arguments(self, cell: Cell, seed: int) -> list[str]:
        """Return the arguments of `python -m sim` that repeat the run of `cell` with `seed`."""
        if cell.index not in self._cell_options:  # redaction is too slow to repeat for each row
            self._cell_options[cell.index] = build_run_arguments(
                "", 0, assignments=cell.overrides, cassette=self.cassette, draws=self.draws
            )[3:]
        return [
            *self.base_arguments,
            "--variant",
            cell.variant,
            "--seed",
            str(seed),
            *self._cell_options[cell.index],
            *(["--", *self.command] if self.command else []),
        ]

    @cached_property
    def _range_offsets(self) -> list[int]:
        return [0, *accumulate(last - first + 1 for first, last in self.seeds)]

    @cached_property
    def _decoded_parts(self) -> dict[tuple[str, int], Any]:
        return {}

    @cached_property
    def _cell_options(self) -> dict[int, list[str]]:
        return {}
