"""JSON Schemas of the files that users write, for their editors, generated from the types that read them."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args
from unittest.mock import patch

import msgspec

from sim.codec import to_plain
from sim.experiments.sweep.matrix import MatrixFile
from sim.experiments.sweep.predictions import PredictionsFile
from sim.faults.kinds import AnyFault
from sim.scenario.loading import CORE_KEYS
from sim.scenario.spec import Scenario
from sim.world.spec import PlaybookFile, WorldFile

type Schema = dict[str, Any]

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_DURATION = {"type": ["number", "string"], "description": 'Seconds, or text such as "250ms", "30s" or "2m"'}
_NAME = {"type": "string", "description": "A path, or the name of a shipped one"}


def _generate_schema(file_type: type) -> Schema:
    # msgspec has no hook for encoding the default of a custom type.
    with patch("msgspec._json_schema.to_builtins", lambda default, **_: to_plain(default)):
        return _DIALECT | msgspec.json.schema(file_type, schema_hook=lambda custom: dict(_DURATION))


def _make_ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _build_scenario_schema(root_name: str = "Scenario") -> Schema:
    """In a file, a path may replace a nested table, and every key is optional because files are merged."""
    schema = _generate_schema(Scenario)
    types = schema["$defs"]
    for table in types.values():
        table.pop("required", None)
    by_kind = {kind.__struct_config__.tag: _make_ref(kind.__name__) for kind in get_args(AnyFault)}
    any_fault = {"anyOf": list(by_kind.values())}
    types["Plan"] = {
        "type": "object",
        "properties": {"candidates": _make_ref("Candidates")},
        "additionalProperties": any_fault,
    }
    for kind, reference in by_kind.items():
        types["Plan"]["properties"][kind] = {
            "if": {"required": ["kind"]},
            "then": any_fault,
            "else": reference,
        }
    types["Scripted"]["properties"]["playbook"] = {
        "anyOf": [_NAME, types["Scripted"]["properties"]["playbook"]]
    }
    scenario = types["Scenario"]
    scenario["description"] = (
        "A scenario, or a variant's overrides. Any other key is a setting of the topology."
    )
    scenario["additionalProperties"] = True
    scenario["properties"] = {
        key: value for key, value in scenario["properties"].items() if key in CORE_KEYS
    } | {
        "extends": _NAME,
        "world": {"anyOf": [_NAME, _make_ref("WorldSpec")]},
        "faults": {"anyOf": [_NAME, _make_ref("Plan")]},
        "variants": {"type": "object", "additionalProperties": _make_ref("Scenario")},
    }
    return _remove_unused_definitions(schema | _make_ref(root_name))


def _remove_unused_definitions(schema: Schema) -> Schema:
    used_definitions: dict[str, Schema] = {}
    references = str(schema["$ref"]) + "'"
    while referenced_definitions := {
        name: definition
        for name, definition in schema["$defs"].items()
        if name not in used_definitions and f"#/$defs/{name}'" in references
    }:
        used_definitions |= referenced_definitions
        references = str(referenced_definitions)
    return schema | {"$defs": used_definitions}


SCHEMAS: dict[str, Callable[[], Schema]] = {
    "scenario": _build_scenario_schema,
    "plan": partial(_build_scenario_schema, "Plan"),
    "world": partial(_generate_schema, WorldFile),
    "playbook": partial(_generate_schema, PlaybookFile),
    "matrix": partial(_generate_schema, MatrixFile),
    "predictions": partial(_generate_schema, PredictionsFile),
}
