import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sweep_helpers import write_scenario

from sim.errors import BadInput
from sim.experiments.sweep.assignments import format_toml
from sim.experiments.sweep.matrix import Matrix
from sim.experiments.sweep.planning import SweepRequest, plan_sweep
from sim.experiments.sweep.seeds import format_seeds, parse_seeds

FAULT_NAMES = ("malformed", "misrouted", "crash", "duplicate", "orphaned")


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan_matrix(text, scenario="event_bus", seeds="1", variants=("nobody",), name="m.toml", **request):
        (tmp_path / name).write_bytes(text.encode())
        return plan_sweep(
            SweepRequest(scenario, parse_seeds(seeds), Matrix.open(name), variants, **request)
        ).manifest

    return plan_matrix


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1-10", "1-10"),
        ("3", "3"),
        ("1,4,7-9", "1,4,7-9"),
        ("9, 1 - 3,2-4", "1-4,9"),
        ("-2-1", "-2-1"),
        ([3, 1], "1,3"),
    ],
)
def test_parse_seeds_merges_ranges(text, expected):
    assert format_seeds(parse_seeds(text)) == expected


@pytest.mark.parametrize("text", ["", "1..10", "10-1", "1,,2", "a", "9" * 5000, []])
def test_parse_seeds_rejects_invalid_input(text):
    with pytest.raises(BadInput, match="seed"):
        parse_seeds(text)


def test_shipped_matrix_has_32_subsets():
    cells = plan_sweep(
        SweepRequest("event_bus", ((1, 10),), Matrix.open("faults/matrix.toml"))
    ).manifest.cells
    assert len(cells) == len({(cell.variant, cell.faults) for cell in cells}) == 32 * 3
    assert (cells[0].faults, cells[-1].faults) == ((), FAULT_NAMES)


@pytest.mark.parametrize(
    ("combine", "sizes"), [("all", [5]), ("each", [0] + [1] * 5), ("pairs", [0] + [1] * 5 + [2] * 10)]
)
def test_fault_sets_are_ordered_by_size(plan, combine, sizes):
    assert [len(cell.faults) for cell in plan(f'combine = "{combine}"').cells] == sizes


def test_explicit_fault_sets_keep_their_order(plan):
    cells = plan('combine = [["duplicate", "crash"], []]').cells
    assert [cell.faults for cell in cells] == [("crash", "duplicate"), ()]


def test_faults_not_in_among_stay_enabled(plan):
    cells = plan('combine = "subsets"\namong = ["crash"]').cells
    assert [cell.faults for cell in cells] == [
        tuple(name for name in FAULT_NAMES if name != "crash"),
        FAULT_NAMES,
    ]


def test_rates_and_axes_apply_to_cell_scenarios(plan):
    manifest = plan(
        'among = ["crash"]\nrates = [0.1, 0.5]\n[axes]\nbus.lease = ["5s", 20]\n"owner_rounds" = [2]'
    )
    scenarios = [manifest.get_scenario(cell.index) for cell in manifest.cells]
    found = [(s.faults["crash"].rate, s.bus.lease.seconds, s.settings["owner_rounds"]) for s in scenarios]
    assert found == [(0.1, 5, 2), (0.1, 20, 2), (0.5, 5, 2), (0.5, 20, 2)]


def test_set_overrides_axis_and_axis_overrides_variant(plan):
    axis = "[axes]\nbus.max_deliveries = [3, 4]"
    assert plan(axis, variants=["platform"]).get_scenario(1).bus.max_deliveries == 4
    pinned = plan(axis, variants=["platform"], overrides=["bus.max_deliveries=9"])
    assert [(cell.axes, pinned.get_scenario(cell.index).bus.max_deliveries) for cell in pinned.cells] == [
        ({}, 9)
    ]


def test_matrix_paths_are_relative_to_matrix_file(plan, tmp_path):
    write_scenario(tmp_path / "my é", "pass", preamble="async def other(run): pass")
    (tmp_path / "my é" / "two.toml").write_text('[drop]\n["late v1.2"]\nkind = "delay"')
    text = 'plan = "two.toml"\ncombine = "each"\n[axes]\ntopology = ["agents.py:other"]'
    manifest = plan(text, "my é/team.toml", variants=(), name="my é/m.toml")
    assert [cell.faults for cell in manifest.cells] == [(), ("drop",), ("late v1.2",)]
    assert manifest.get_scenario(0).topology == "agents.py:other"


def test_matrix_accepts_bom_crlf_and_mixed_case(plan):
    clean = plan('combine = "each"\n[axes]\n"bus.lease" = ["30s"]\n')
    saved = plan(
        '\ufeff# défauts\r\ncombine = "Each"\r\n[axes]\r\nbus.lease = [30.0]\r\n', name="ma matrice é.toml"
    )
    assert (saved.scenarios, saved.parts) == (clean.scenarios, clean.parts)


def test_get_run_index_inverts_get_run(plan):
    manifest = plan('combine = "each"', seeds="1,4,7-9", variants=())
    runs = [manifest.get_run(index) for index in range(manifest.run_count)]
    assert [manifest.get_run_index(cell.index, seed) for cell, seed in runs] == list(range(6 * 3 * 5))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('combine = "subset"', r"m.toml:1: combine: .*`subsets`"),
        ('\namong = ["crahs"]', r"m.toml:2: among: .*`crash`"),
        ('combine = [["crash", "drop"]]', "no fault `drop`"),
        ("[axis]\na = [1]", r"m.toml:1: axis: .*`axes`"),
        ('[axes]\n"bus.lease" = "5s"', "expected a list"),
        ("[axes]\nbus.prefetch = [1, 1]", "a value twice"),
        ("[axes]\nbus.laese = [1]", r"m.toml:2: axes.bus.laese: .*`lease`"),
        ('[axes]\nbus.lease = [5, "soon"]', r"m.toml:2: axes.bus.lease: .*not a duration"),
        ("[axes]\nowner_round = [1]", "`owner_rounds`"),
        ("rates = [5]", "rates"),
        ('plan = "none"\ncombine = "each"', "none is enabled"),
    ],
)
def test_matrix_error_names_key_and_line(plan, text, expected_message):
    with pytest.raises(BadInput, match=expected_message):
        plan(text)


def test_swapped_matrix_and_fault_plan_are_rejected(cli):
    as_plan, as_matrix = (
        cli("event_bus", "--faults", "matrix"),
        cli("sweep", "event_bus", "--matrix", "study"),
    )
    assert (as_plan.code, as_matrix.code) == (2, 2)
    assert "with --matrix" in as_plan.err and "with --faults" in as_matrix.err


def test_oversized_matrix_is_rejected_before_expansion(plan):
    with pytest.raises(BadInput, match="limit is 20,000"):
        plan("[axes]\n" + "".join(f"axis{n} = [1, 2, 3]\n" for n in range(80)))
    with pytest.raises(BadInput, match="limit is 10,000,000"):
        plan('combine = "each"', seeds="1-999999999999")


TEXT = st.text(st.characters(codec="utf-8"))
SCALARS = TEXT | st.booleans() | st.integers() | st.floats(allow_nan=False)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6))
def test_format_toml_round_trips(value):
    assert tomllib.loads(f"value = {format_toml(value)}")["value"] == value


@pytest.mark.parametrize(
    ("matrix", "override"),
    [
        ("rates = [0.1, 0.9]", "faults.crash.rate=0.5"),
        ('combine = "each"\namong = ["crash"]', "faults.crash.enabled=false"),
        ('[axes]\nbus = [{lease = "1s"}, {lease = "50s"}]', "bus.lease=10s"),
    ],
)
def test_override_of_varied_setting_is_rejected(plan, matrix, override):
    with pytest.raises(BadInput, match="would override"):
        plan(matrix, overrides=[override])
