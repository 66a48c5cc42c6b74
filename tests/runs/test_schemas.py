import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from sim.report.schemas import SCHEMAS

ROOT = Path(__file__).parents[2]
SHIPPED = {
    "scenario": ["scenarios/*.toml", "scenarios/incidents/*.toml", "scenarios/starter/scenario.toml"],
    "plan": ["faults/[!m]*.toml", "scenarios/starter/faults.toml"],
    "world": ["scenarios/*/world.toml"],
    "playbook": ["scenarios/*/playbook.toml"],
    "matrix": ["faults/matrix*.toml"],
    "predictions": ["scenarios/predictions/*.toml"],
}


def read_schema(kind):
    return json.loads((ROOT / "schemas" / f"{kind}.schema.json").read_text())


@pytest.mark.parametrize("kind", SCHEMAS)
def test_committed_schema_is_current(cli, kind):
    assert cli("schema", kind).json == read_schema(kind)


@pytest.mark.parametrize("kind", SCHEMAS)
def test_shipped_files_match_schema(kind):
    paths = [path for pattern in SHIPPED[kind] for path in ROOT.glob(pattern)]
    assert paths
    for path in paths:
        Draft202012Validator(read_schema(kind)).validate(tomllib.loads(path.read_text()))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("scenario", "bus.leese = 3"),
        ("scenario", "[variants.a.bus]\ndelivery = 'twice'"),
        ("plan", "[crash]\nkeep = []"),
        ("plan", "[mine]\nkind = 'meteor'"),
        ("matrix", "combine = 'triples'"),
    ],
)
def test_schema_rejects_invalid_file(kind, text):
    assert not Draft202012Validator(read_schema(kind)).is_valid(tomllib.loads(text))
