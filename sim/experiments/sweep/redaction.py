"""Derives the manifest that is stored, which holds no credential and no budget."""

from itertools import chain

import msgspec
from msgspec.structs import replace

from sim.codec import encode
from sim.config.keys import get_nested
from sim.experiments.sweep.assignments import format_assignment
from sim.experiments.sweep.manifest import Manifest
from sim.recording.redaction import Redactor
from sim.runtime.services.portability import redact_service
from sim.scenario.loading import parse_assignment


def redact_manifest(manifest: Manifest) -> Manifest:
    """Return `manifest` with credentials redacted, and without `budget`, which must be its last field.

    The budget is omitted so that it can be raised to resume a sweep.
    """
    scenarios = tuple(parts[:-1] for parts in manifest.scenarios)
    parts = list(manifest.parts[: max(chain(*scenarios)) + 1])
    redactor = Redactor()
    for index in {manifest.get_parts(cell.index)["services"] for cell in manifest.cells}:
        services = manifest.decode_part("services", index).items()
        parts[index] = msgspec.Raw(encode({name: redact_service(each, redactor) for name, each in services}))
    values = [msgspec.json.decode(part) for part in parts]
    overrides = dict.fromkeys(chain(*(cell.overrides for cell in manifest.cells)))
    tables = {assignment: parse_assignment(assignment).table for assignment in overrides}
    snapshot = manifest.predictions
    # In one call, a credential that is found by its name is also replaced under any other name.
    redacted_values, redacted_tables, axes, text = redactor.redact(
        [values, list(tables.values()), [cell.axes for cell in manifest.cells], snapshot and snapshot.text]
    )
    assignments = {}
    for (assignment, table), redacted in zip(tables.items(), redacted_tables, strict=True):
        if redacted != table:
            key = assignment.partition("=")[0].strip()
            assignments[assignment] = format_assignment(key, get_nested(redacted, key.split(".")))
    return replace(
        manifest,
        predictions=snapshot and replace(snapshot, text=text),
        cells=tuple(
            replace(
                cell, axes=cell_axes, overrides=tuple(assignments.get(each, each) for each in cell.overrides)
            )
            for cell, cell_axes in zip(manifest.cells, axes, strict=True)
        ),
        scenarios=scenarios,
        fields=manifest.fields[:-1],
        parts=tuple(
            part if new == old else msgspec.Raw(encode(new))
            for part, old, new in zip(parts, values, redacted_values, strict=True)
        ),
    )
