"""A predictions file: ranges, orderings and decision rules, stated before the first run."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sim.codec import Count, Index, Settings
from sim.config.files import locate_file, read_text
from sim.config.keys import flatten
from sim.config.toml import parse_toml
from sim.config.validation import make_setting_error, validate
from sim.errors import BadInput
from sim.experiments.sweep.cell_lookup import find_cell
from sim.experiments.sweep.manifest import Manifest, PredictionsSnapshot

Statistic = Literal["mean", "least", "greatest", "total"]


class CellSelector(Settings, kw_only=True):
    """Selects a cell for which a variant's name alone is ambiguous."""

    variant: str
    faults: tuple[str, ...] | None = None
    axes: dict[str, Any] = {}


class Prediction(Settings, kw_only=True):
    claim: str
    measure: str
    runs: Count | None = None  # the seed count that its figures assume

    def get_selectors(self) -> tuple[str | CellSelector, ...]:
        """Return the selector of each cell that the prediction refers to."""
        raise NotImplementedError


class Range(Prediction, kw_only=True):
    cell: str | CellSelector
    statistic: Statistic = "mean"
    between: tuple[float, float]
    near: tuple[float, float] | None = None  # a wider range, within which the score is mixed

    def __post_init__(self) -> None:
        low, high = self.between
        if not low <= high:
            raise ValueError("`between` is [lowest, highest]: swap its two values")
        if self.near and not (self.near[0] <= low and high <= self.near[1]):
            raise ValueError("`near` is [lowest, highest], and must contain `between`")

    def get_selectors(self) -> tuple[str | CellSelector, ...]:
        return (self.cell,)


class Order(Prediction, kw_only=True):
    ascending: Annotated[tuple[str | CellSelector, ...], msgspec.Meta(min_length=2)]
    statistic: Statistic = "mean"

    def get_selectors(self) -> tuple[str | CellSelector, ...]:
        return self.ascending


class Rule(Prediction, kw_only=True):
    """The event occurs in `at_least` or more runs of `here`, and in `at_most` or fewer of `there`."""

    runs: Count
    here: str | CellSelector
    at_least: Index
    there: str | CellSelector
    at_most: Index
    below: float | None = None  # the event's threshold; by default, the measure is above 0
    above: float | None = None

    def __post_init__(self) -> None:
        if self.below is not None and self.above is not None:
            raise ValueError("give `below` or `above`, not both")

    def get_selectors(self) -> tuple[str | CellSelector, ...]:
        return self.here, self.there

    def is_event(self, value: float) -> bool:
        """Return True if the measure `value` is beyond the threshold."""
        return value > (self.above or 0) if self.below is None else value < self.below


class PredictionsFile(Settings, kw_only=True):
    version: Literal[1] = 1
    range: tuple[Range, ...] = ()
    order: tuple[Order, ...] = ()
    rule: tuple[Rule, ...] = ()


def read_predictions(name: str) -> tuple[PredictionsSnapshot, Path]:
    """Return the snapshot and the path of the predictions file `name`. Raises `BadInput` if it is unreadable."""
    path = locate_file(name, "predictions file", Path(), "scenarios/predictions")
    text = read_text(path)
    return PredictionsSnapshot(sha256(text.encode()).hexdigest(), text), path


def resolve_predictions(manifest: Manifest, origin: Path | str) -> list[tuple[Prediction, list[int]]]:
    """Return each prediction in `manifest` with the indexes of its cells.

    Raises `BadInput`, located in `origin`, if a prediction is invalid or matches no cell.
    """
    if manifest.predictions is None:
        return []
    file = validate(parse_toml(manifest.predictions.text, origin), PredictionsFile, origin)
    resolved: list[tuple[Prediction, list[int]]] = []
    for kind in ("range", "order", "rule"):
        for index, prediction in enumerate(getattr(file, kind)):
            try:
                resolved.append((prediction, list(_find_cells(prediction, manifest))))
            except BadInput as error:
                raise make_setting_error(origin, [kind, index], str(error)) from None
    if not resolved:
        raise BadInput(f"{origin} predicts nothing. Add a [[range]], an [[order]] or a [[rule]].")
    return resolved


def _find_cells(prediction: Prediction, manifest: Manifest) -> Iterator[int]:
    if prediction.runs not in (None, manifest.seed_count):
        raise BadInput(f"it assumes {prediction.runs} seeds, and the sweep has {manifest.seed_count}.")
    for entry in prediction.get_selectors():
        selector = CellSelector(variant=entry) if isinstance(entry, str) else entry
        axes = flatten(selector.axes, manifest.cells[0].axes)
        yield find_cell(manifest.cells, selector.variant, selector.faults, axes)
