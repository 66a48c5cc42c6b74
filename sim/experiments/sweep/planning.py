"""Crosses a scenario with a matrix, and validates every cell before the first run."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sim.codec import decode, encode
from sim.config.keys import get_nested
from sim.errors import BadInput
from sim.experiments.sweep.assignments import format_assignment, format_fault_assignment, make_relative
from sim.experiments.sweep.manifest import Cell, Manifest
from sim.experiments.sweep.matrix import Matrix
from sim.experiments.sweep.predictions import read_predictions, resolve_predictions
from sim.experiments.sweep.redaction import redact_manifest
from sim.experiments.sweep.seeds import SeedRanges, count_seeds
from sim.recording.redaction import redact_assignment
from sim.runtime.command_line import redact_command
from sim.runtime.program import Program
from sim.runtime.sources import SourceOptions
from sim.runtime.stored_runs import relocate_scenario, to_portable_path
from sim.runtime.user_files import UserCode
from sim.scenario.loading import Layer, ScenarioFile, make_layer, parse_assignment
from sim.scenario.spec import Scenario

MAX_CELLS = 20_000
MAX_RUNS = 10_000_000
_FIELDS = tuple(field for field in Scenario.__struct_fields__ if field != "budget")


class SweepRequest(NamedTuple):
    """The options of a sweep."""

    scenario: str | Sequence[str]  # a name, or a command
    seeds: SeedRanges
    matrix: Matrix
    variants: Sequence[str] = ()
    faults: str | None = None
    overrides: Sequence[str] = ()  # as for `--set`
    source_options: SourceOptions = SourceOptions()
    predictions: str | None = None


class SweepPlan(NamedTuple):
    manifest: Manifest  # as stored
    unredacted_manifest: Manifest  # with the credentials and budgets that runs need
    code_directory: Path
    source_options: SourceOptions
    first_scenario: Scenario


def plan_sweep(request: SweepRequest) -> SweepPlan:
    """Return the resolved cells of `request`. Raises `BadInput`, or `RunFailed` if user code does not load."""
    file = ScenarioFile.open(request.scenario)
    variants = tuple(dict.fromkeys(request.variants or file.variants))
    fault_plan = request.faults or request.matrix.plan
    cells: list[Cell] = []
    scenarios: list[Scenario] = []
    imported: set[Path] = set()
    worlds: dict[bytes, Any] = {}
    for cell, program in _iter_cells(request, file, variants, fault_plan):
        cells.append(cell)
        world = worlds.setdefault(encode(program.scenario.world), program.scenario.world)
        scenarios.append(msgspec.structs.replace(program.scenario, world=world))
        imported.update(program.files)

    entry_files = {
        reference.rpartition(":")[0] for scenario in scenarios for reference in scenario.get_code_references()
    }
    services = {encode(each): each for scenario in scenarios for each in scenario.services.values()}
    code = UserCode.find(map(Path, entry_files), imported, services.values())
    has_user_code = bool(entry_files or services)
    names, command = ([request.scenario], ()) if isinstance(request.scenario, str) else ([], request.scenario)
    parts: dict[bytes, int] = {}
    part_indexes = []
    for scenario in scenarios:
        relocated = relocate_scenario(
            scenario, lambda path: Path(path).relative_to(code.directory).as_posix()
        )
        part_indexes.append(
            tuple(parts.setdefault(encode(getattr(relocated, name)), len(parts)) for name in _FIELDS)
        )
    # Budgets come last, so that the stored parts do not depend on them.
    budgets = [parts.setdefault(encode(scenario.budget), len(parts)) for scenario in scenarios]

    source_options = request.source_options
    cassette, model = source_options.get_cassette_path(scenarios[0]), source_options.get_source_name()
    snapshot, predictions_file = read_predictions(request.predictions) if request.predictions else (None, "")
    manifest = Manifest(
        simulator=version("topology-sim"),
        base_arguments=(
            "run",
            *map(make_relative, names),
            *(["--faults", make_relative(fault_plan)] if fault_plan else []),
        ),
        model=model,
        cassette=make_relative(str(cassette))
        if cassette and (has_user_code or model != "scripted")
        else None,
        draws=source_options.draws,
        seeds=request.seeds,
        variants=variants,
        predictions=snapshot,
        code_directory=to_portable_path(str(code.directory)) if has_user_code else "",
        code=code.hashes,
        cells=tuple(cells),
        scenarios=tuple((*indexes, budget) for indexes, budget in zip(part_indexes, budgets, strict=True)),
        fields=(*_FIELDS, "budget"),
        parts=tuple(map(msgspec.Raw, parts)),
        command=redact_command([make_relative(word) for word in command]) if command else (),
    )
    manifest = decode(encode(manifest), Manifest)  # normalized, as every other process decodes it
    redacted = redact_manifest(manifest)
    resolve_predictions(redacted, predictions_file)
    return SweepPlan(redacted, manifest, code.directory, source_options, scenarios[0])


def _iter_cells(
    request: SweepRequest, file: ScenarioFile, variants: Sequence[str], fault_plan: str | None
) -> Iterator[tuple[Cell, Program]]:
    matrix = request.matrix
    origin = "--faults" if request.faults else f"{matrix.origin}: plan"
    plan_layers = [make_layer({"faults": fault_plan}, origin)] if fault_plan else []
    override_layers = [parse_assignment(assignment) for assignment in request.overrides]
    stored_overrides = [
        assignment
        for assignment, each in zip(request.overrides, override_layers, strict=True)
        if "budget" not in each.table
    ]
    plans = {
        variant: {
            name: fault.enabled
            for name, fault in file.resolve(variant, plan_layers + override_layers).faults.items()
        }
        for variant in variants
    }
    names = {name: any(plan.get(name) for plan in plans.values()) for each in plans.values() for name in each}
    toggled = matrix.get_toggled_faults(names) if matrix.toggles_faults else []
    if matrix.toggles_faults and not toggled:
        raise BadInput(
            f"{matrix.origin} combines faults, and none is enabled. Name a fault plan with --faults."
        )
    _check_size_limits(matrix.count_points(toggled) * len(variants), count_seeds(request.seeds), matrix)

    @cache
    def parse_axis_layer(assignment: str) -> Layer:
        varied = parse_assignment(assignment, f"{matrix.origin}")
        for override, fixed in zip(request.overrides, override_layers, strict=True):
            if _has_overlap(varied.table, fixed.table):
                raise BadInput(
                    f"--set {redact_assignment(override)} would override `{redact_assignment(assignment)}`, "
                    f"which {matrix.origin} varies. Remove one of them."
                )
        return varied._replace(origin=matrix.origin, under=["axes"])

    axes = {
        key: values
        for key, values in matrix.axes.items()
        if not any(_is_overridden(each, key) for each in override_layers)
    }
    points = product(matrix.list_fault_sets(toggled), matrix.rates or [None], *axes.values())
    for point, (enabled, rate, *values) in enumerate(points):
        settings = dict(zip(axes, values, strict=True))
        for column, variant in enumerate(variants):
            assignments = _build_fault_assignments(plans[variant], toggled, enabled, rate)
            assignments += [format_assignment(key, value) for key, value in settings.items()]
            program = Program.from_file(
                file, variant, [*plan_layers, *map(parse_axis_layer, assignments), *override_layers]
            )
            cell = Cell(
                index=point * len(variants) + column,
                point=point,
                variant=variant,
                faults=tuple(name for name, fault in program.scenario.faults.items() if fault.enabled),
                axes=settings if rate is None else {"rate": rate, **settings},
                overrides=(*assignments, *stored_overrides),
            )
            yield cell, program


def _build_fault_assignments(
    plan: Mapping[str, bool], toggled: Sequence[str], enabled: Sequence[str], rate: float | None
) -> list[str]:
    present = [name for name in toggled if name in plan]
    assignments = [
        format_fault_assignment(name, "enabled", name in enabled)
        for name in present
        if plan[name] != (name in enabled)
    ]
    # Disabled faults get the rate too: a fault with a rate takes no target slot, which shifts the others.
    return assignments + [format_fault_assignment(name, "rate", rate) for name in present if rate is not None]


def _is_overridden(override: Layer, key: str) -> bool:
    """Return True if `override` sets the dotted `key`. An axis for `key` would then have false labels."""
    value = get_nested(override.table, key.split("."))
    return value is not None and type(value) is not dict


def _has_overlap(first: object, second: object) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return any(_has_overlap(first[key], second[key]) for key in first.keys() & second.keys())
    return True


def _check_size_limits(cell_count: int, seed_count: int, matrix: Matrix) -> None:
    if cell_count > MAX_CELLS:
        count = f"{cell_count:,}" if cell_count < 10**15 else "far too many"
        raise BadInput(
            f"{matrix.origin} makes {count} cells, and the limit is {MAX_CELLS:,}. "
            'Use fewer axes, combine = "pairs", or `among`.'
        )
    if cell_count * seed_count > MAX_RUNS:
        raise BadInput(
            f"{cell_count:,} cells of {seed_count:,} seeds make {cell_count * seed_count:,} runs, "
            f"and the limit is {MAX_RUNS:,}. Use fewer seeds."
        )
