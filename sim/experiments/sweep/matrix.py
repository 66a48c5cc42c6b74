"""A matrix file: which faults to combine, and which settings to vary."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain, combinations
from math import comb, prod
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec

from sim.codec import Rate, Settings
from sim.config.files import format_suggestion, locate_file, read_toml
from sim.config.validation import make_setting_error, validate
from sim.errors import BadInput
from sim.experiments.sweep.assignments import format_toml, make_relative

Combine = Literal["all", "each", "pairs", "subsets"]
_MAX_SET_SIZE = {"each": 1, "pairs": 2}
_PATH_KEYS = ("world", "topology", "scripted.playbook", "scripted.responder", "roles.*.use")


class MatrixFile(Settings, kw_only=True):
    version: Literal[1] = 1
    plan: str | None = None  # replaces the scenario's fault plan
    combine: Combine | Annotated[tuple[tuple[str, ...], ...], msgspec.Meta(min_length=1)] = "all"
    among: tuple[str, ...] | None = None  # the faults to toggle; the others are unchanged
    rates: tuple[Rate, ...] = ()
    axes: dict[str, Any] = {}


class Matrix:
    """The validated matrix `table`, read from `origin`. Raises `BadInput` if it is invalid."""

    def __init__(self, table: Mapping[str, Any], origin: Path | str) -> None:
        self.origin = origin
        if any(isinstance(value, dict) for value in table.values()) and not (
            {key.lower() for key in table} & {"axis", *MatrixFile.__struct_fields__}
        ):
            raise BadInput(
                f"{origin} is not a matrix: it has neither `combine` nor [axes]. "
                "If it is a fault plan, give it with --faults."
            )
        if isinstance(combine := table.get("combine"), str):
            table = {**table, "combine": combine.lower()}
        self._file = validate(table, MatrixFile, origin)
        self.rates = self._file.rates
        self.plan = self._file.plan and self._resolve_path(self._file.plan)
        self.axes = dict(self._flatten_axes(self._file.axes, ()))
        if len(set(self.rates)) < len(self.rates):
            raise make_setting_error(origin, ["rates"], "it lists a value twice.")
        if "faults" in self.axes:
            raise make_setting_error(origin, ["axes", "faults"], "a sweep has one plan. Name it with `plan`.")

    @classmethod
    def open(cls, name: str | os.PathLike[str]) -> Self:
        """Return the matrix in the file `name`, which may be a shipped one."""
        path = locate_file(os.fspath(name), "matrix", Path(), "faults")
        return cls(read_toml(path), path)

    def _flatten_axes(
        self, table: Mapping[str, Any], parent_keys: tuple[str, ...]
    ) -> Iterator[tuple[str, list[Any]]]:
        """Unquoted, `bus.lease = [...]` is a nested table, and is equivalent to the quoted key."""
        for name, values in table.items():
            key, key_path = ".".join([*parent_keys, name]), ["axes", *parent_keys, name]
            if isinstance(values, dict):
                yield from self._flatten_axes(values, (*parent_keys, name))
            elif not isinstance(values, list) or not values:
                raise make_setting_error(
                    self.origin, key_path, 'expected a list of values, such as ["10s", "30s"].'
                )
            elif len(set(map(format_toml, values))) < len(values):
                raise make_setting_error(self.origin, key_path, "it lists a value twice.")
            elif any(fnmatchcase(key, pattern) for pattern in _PATH_KEYS):
                yield (
                    key,
                    [self._resolve_path(value) if isinstance(value, str) else value for value in values],
                )
            else:
                yield key, values

    def _resolve_path(self, name: str) -> str:
        """Convert `name` from relative to the matrix file to relative to the working directory."""
        if isinstance(self.origin, Path):
            file = self.origin.parent / (name.rpartition(":")[0] if ".py:" in name else name)
            if os.path.exists(file) or os.path.exists(f"{file}.toml"):  # noqa: PTH110
                return make_relative((self.origin.parent / name).as_posix())
        return name

    def get_toggled_faults(self, plan: Mapping[str, bool]) -> list[str]:
        """Return the faults to toggle. `plan` maps each fault's name to whether it is enabled.

        Raises `BadInput` if the matrix names a fault that `plan` lacks.
        """
        file = self._file
        listed = [] if isinstance(file.combine, str) else [name for each in file.combine for name in each]
        for key, names, known in (("among", file.among or (), plan), ("combine", listed, file.among or plan)):
            for name in (name for name in names if name not in known):
                raise make_setting_error(
                    self.origin, [key], f"there is no fault `{name}`. {format_suggestion(name, known)}"
                )
        if file.among is not None:
            return [name for name in plan if name in file.among]
        return [name for name, enabled in plan.items() if enabled or name in listed]

    def count_points(self, toggled: Sequence[str]) -> int:
        """Return the number of grid rows for the faults `toggled`, without building them."""
        if isinstance(self._file.combine, str):
            set_count = sum(comb(len(toggled), size) for size in self._get_set_sizes(len(toggled)))
        else:
            set_count = len(self._file.combine)
        return set_count * (len(self.rates) or 1) * prod(map(len, self.axes.values()))

    def list_fault_sets(self, toggled: Sequence[str]) -> list[tuple[str, ...]]:
        """Return the combinations of the faults `toggled` to enable."""
        if isinstance(self._file.combine, str):
            return list(chain(*(combinations(toggled, size) for size in self._get_set_sizes(len(toggled)))))
        listed = (tuple(name for name in toggled if name in each) for each in self._file.combine)
        return list(dict.fromkeys(listed))

    def _get_set_sizes(self, fault_count: int) -> range:
        """Every mode except `all` includes size 0, as the baseline."""
        if self._file.combine == "all":
            return range(fault_count, fault_count + 1)
        return range(_MAX_SET_SIZE.get(str(self._file.combine), fault_count) + 1)

    @property
    def toggles_faults(self) -> bool:
        return self._file.combine != "all" or self._file.among is not None or bool(self.rates)
