"""Finds the cell that a prediction or a caller specifies."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from sim.config.files import format_suggestion
from sim.duration import Duration
from sim.errors import BadInput
from sim.experiments.sweep.assignments import format_value
from sim.experiments.sweep.manifest import Cell


def find_cell(
    cells: Sequence[Cell], variant: str, faults: Collection[str] | None, axes: Mapping[str, object]
) -> int:
    """Return the index of the one of `cells` that has `variant`, exactly `faults`, and the values in `axes`.

    If `faults` is None, select the cell with the most faults. Raises `BadInput` unless exactly one matches.
    """
    matches = [cell for cell in cells if cell.variant == variant]
    if not matches:
        raise BadInput(
            f"the sweep has no variant `{variant}`. {format_suggestion(variant, (c.variant for c in cells))}"
        )
    for key, value in axes.items():
        if key not in matches[0].axes:
            raise BadInput(f"the sweep has no axis `{key}`. {format_suggestion(key, matches[0].axes)}")
        known = [format_value(cell.axes[key]) for cell in matches]
        if not (matches := [cell for cell in matches if _is_equal(cell.axes[key], value)]):
            raise BadInput(
                f"`{key}` is never {format_value(value)}. {format_suggestion(format_value(value), known)}"
            )
    if faults is None:
        max_count = max(len(cell.faults) for cell in matches)
        matches = [cell for cell in matches if len(cell.faults) == max_count]
    elif not (matches := [cell for cell in matches if set(cell.faults) == set(faults)]):
        raise BadInput(
            f"no cell of the sweep has exactly these faults enabled: {', '.join(faults) or 'none'}."
        )
    if len(matches) > 1:
        raise BadInput(
            f"{len(matches)} cells of `{variant}` match, such as ({matches[0].label}) and ({matches[1].label}). "
            "Select one with `faults` or `axes`."
        )
    return matches[0].index


def _is_equal(left: object, right: object) -> bool:
    with suppress(ValueError):
        return left == right or Duration(str(left)) == Duration(str(right))
    return False
