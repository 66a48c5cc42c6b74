"""Compares a requested sweep with the one that an output directory holds."""

from functools import cache

from sim.codec import encode
from sim.config.files import SHIPPED_DIRECTORY
from sim.experiments.sweep.manifest import Manifest
from sim.experiments.sweep.seeds import format_seeds
from sim.runtime.code import hash_code


def find_manifest_change(stored: Manifest, requested: Manifest) -> str | None:
    """Describe the first difference between `stored` and `requested` that affects results, or return None."""
    if requested.predictions and not stored.predictions:
        return "they were computed before these predictions"
    if requested.predictions and stored.predictions and requested.predictions != stored.predictions:
        return (
            f"the predictions have changed since they were stored (sha256 {stored.predictions.sha256[:12]})"
        )
    # This version reproduces the runs of format 1.
    simulator = stored.simulator if stored.version == 1 else requested.simulator
    for name, old, new in (
        ("topology-sim", stored.simulator, simulator),
        ("the model", stored.model, requested.model),
        ("--draws", stored.draws or "not given", requested.draws or "not given"),
        ("--seeds", format_seeds(stored.seeds), format_seeds(requested.seeds)),
        ("the list of variants", ", ".join(stored.variants), ", ".join(requested.variants)),
        ("the number of cells", len(stored.cells), len(requested.cells)),
        ("a cassette", *("used" if each.cassette else "not used" for each in (stored, requested))),
    ):
        if old != new:
            return f"{name} was {old}, and is now {new}"
    for name in sorted({*stored.code, *requested.code}):
        if stored.code.get(name) != requested.code.get(name) and not _is_upgraded_example(
            stored, requested, name
        ):
            return f"{name} has changed"

    @cache
    def is_equal(field: str, old_part: int | None, new_part: int | None) -> bool:
        # Decoding fills in the defaults of keys that were added after the sweep was stored.
        return encode(stored.decode_part(field, old_part)) == encode(requested.decode_part(field, new_part))

    for old_cell, new_cell in zip(stored.cells, requested.cells, strict=True):
        old_parts, new_parts = stored.get_parts(old_cell.index), requested.get_parts(new_cell.index)
        for field in old_parts | new_parts:
            if field != "budget" and not is_equal(field, old_parts.get(field), new_parts.get(field)):
                return f"`{field}` has changed in the scenario of {new_cell.variant} ({new_cell.label})"
        if old_cell.label != new_cell.label:
            return f"the cell ({old_cell.label}) is now ({new_cell.label})"
    return None


def _is_upgraded_example(stored: Manifest, requested: Manifest, name: str) -> bool:
    """A shipped example keeps its digests between releases, although its text changes."""
    paths = (SHIPPED_DIRECTORY / "scenarios").rglob(name) if stored.version < requested.version else ()
    return requested.code.get(name, "") in map(hash_code, paths)
