import csv
import json
import shutil

import pytest
from sweep_helpers import read_files, read_rows, write_scenario

import sim
from sim.experiments.sweep import StoredSweep
from sim.experiments.sweep.spreadsheet import escape_text

MATRIX = {"combine": "each", "axes": {"bus.lease": ["4s", "30s"]}}


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep_directory")
    sim.sweep("event_bus", seeds="1-3", matrix=MATRIX, overrides={"owner_rounds": 2}, out=out, jobs=1)
    return out


def test_output_is_independent_of_job_count(sweep_directory, tmp_path):
    sim.sweep("event_bus", seeds="1-3", matrix=MATRIX, overrides={"owner_rounds": 2}, out=tmp_path, jobs=3)
    assert read_files(tmp_path) == read_files(sweep_directory)


def test_row_arguments_reproduce_run(sweep_directory, cli):
    for row in read_rows(sweep_directory)[::13]:
        (single,) = cli(*row["arguments"], "--json").json["runs"]
        assert single == {key: row[key] for key in single}


def test_estimate_and_worst_seed_match_rows(sweep_directory):
    rows = read_rows(sweep_directory)
    for cell in sim.read_sweep(sweep_directory).cells:
        fixed = {row["seed"]: row["metrics"]["fixed"] for row in rows if row["cell"] == cell.index}
        assert cell.estimates["fixed"].mean == pytest.approx(sum(fixed.values()) / 3)
        assert fixed[cell.worst_seed] == min(fixed.values())


def test_disabling_fault_keeps_other_targets(sweep_directory):
    targets = {
        fault.name: fault.target for fault in sim.simulate("event_bus", seed=2, variant="nobody").faults
    }
    single = [
        row["faults"] for row in read_rows(sweep_directory) if (row["seed"], row["variant"]) == (2, "nobody")
    ]
    assert {fault["name"]: fault["target"] for faults in single for fault in faults} == targets


def test_rerun_reproduces_digest(sweep_directory):
    row = read_rows(sweep_directory)[50]
    assert sim.rerun(sweep_directory, row["cell"], row["seed"]).digest == row["digest"]


def test_rerun_reads_worst_run_without_code(tmp_path):
    headline = 'headline = { measure = "late", better = "lower" }'
    scenario = write_scenario(tmp_path / "code", 'run.metric("late", run.seed % 4)', headline)
    (cell,) = sim.sweep(scenario, seeds="1-5", out=tmp_path / "out", jobs=1).cells
    shutil.rmtree(tmp_path / "code")
    assert (cell.worst_seed, sim.rerun(tmp_path / "out", cell, 3).metrics) == (3, {"late": 3})


def test_rerun_can_bypass_stored_journal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sim.sweep(write_scenario(tmp_path, 'print("ran")'), seeds=1, out="out", jobs=1)
    stored = StoredSweep("out")
    assert stored.rerun(0, 1).digest == stored.rerun(0, 1, force_execution=True).digest
    assert capsys.readouterr().out == "ran\n"


def test_output_has_no_absolute_path(cli, tmp_path):
    scenario = write_scenario(tmp_path / "code", "assert run.seed == 1, (__file__, object())")
    cli("sweep", scenario, "--seeds", "1-2", "--out", tmp_path / "out", "--jobs", 1)
    assert read_rows("out")[1]["error"] == "AssertionError: ('./agents.py', <object object>)"
    assert not [name for name, data in read_files("out").items() if tmp_path.name.encode() in data]


def test_exception_gives_error_row_without_metrics(cli, tmp_path):
    write_scenario(
        tmp_path, 'print("noise")\nrun.metric("score", 0)\nrun.metric("score", 10 // (run.seed != 2))'
    )
    result = cli("sweep", "team.toml", "--seeds", "1-3", "--out", "out", "--jobs", 1, "--json")
    (cell,) = result.json["cells"]
    assert [(row["status"], row["metrics"]) for row in read_rows("out")][1] == ("error", {})
    assert (result.code, cell["n"], cell["errors"], cell["estimates"]["score"]["mean"]) == (1, 2, 1, 10)
    assert "ZeroDivisionError" in result.err and "team.toml --variant default --seed 2" in result.err
    with (tmp_path / "out/runs.csv").open(encoding="utf-8-sig") as file:
        assert [row["score"] for row in csv.DictReader(file)] == ["10", "", "10"]


def test_failed_checks_exit_0_and_are_default_headline(cli, tmp_path):
    write_scenario(tmp_path, 'run.metric("score", 1.5)\nrun.check("even", run.seed % 2 == 0)')
    result = cli("sweep", "team.toml", "--seeds", "2-5", "--out", "out", "--jobs", 1)
    assert (result.code, sim.read_sweep("out").cells[0].worst_seed) == (0, 3)
    assert "all checks hold: mean" in result.out and "0.5 [0.0676, 0.932]" in result.out


def test_comparison_uses_seeds_finished_by_both_variants(tmp_path):
    body = 'assert (run.seed, settings["gain"]) != (3, 0)\nrun.metric("score", 100 * run.seed + settings["gain"])'
    scenario = write_scenario(tmp_path, body, "variants = { old = { gain = 0 }, new = { gain = 2 } }")
    pair = sim.sweep(scenario, seeds="1-9", out=tmp_path / "out", jobs=1).comparisons[0]
    assert (pair.measure, pair.difference, pair.n, pair.higher, pair.p) == ("score", 2, 8, 8, 2 / 2**8)
    assert 1 < pair.interval[0] < pair.interval[1] < 3


def test_interval_uses_independent_draws(cli):
    result = cli(
        "sweep", "event_bus", "--variant", "platform", "--seeds", "1-12", "--draws", 2, "--out", "out"
    )
    estimate = sim.read_sweep("out").cells[0].estimates["checks.processed_once"]
    assert (estimate.n, estimate.draws, estimate.interval) == (12, 2, pytest.approx((0.025**0.5, 1)))
    assert "Independent draws among them: 2" in result.out and "scripted" in result.out


def test_grid_flags_unmatched_fault(cli):
    result = cli(
        "sweep", "event_bus", "--seeds", "1-2", "--set", "faults.orphaned.target=none", "--out", "out"
    )
    assert "orphaned not hit in 2" in result.out


def test_user_text_is_escaped_in_csv_and_terminal(cli, tmp_path):
    settings = 'name = "@me"\n[variants."=1+1"]\n[variants."[red]é\\u001b[2J"]'
    write_scenario(tmp_path, 'run.metric("+x", -1)', settings)
    (tmp_path / "m.toml").write_text('[axes]\nnote = ["-2+3"]')
    result = cli("sweep", "team.toml", "--seeds", 1, "--matrix", "m.toml", "--out", "out", "--jobs", 1)
    with (tmp_path / "out/runs.csv").open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    assert [first[key] for key in ("scenario", "variant", "axes.note", "'+x")] == [
        "'@me",
        "'=1+1",
        "'-2+3",
        "-1",
    ]
    assert "[red]é\\x1b[2J" in result.out and "\x1b" not in result.out


@pytest.mark.parametrize("text", [" =A1", "\t1", "\r=1", "007", "1e3", "3-4", "1/2", "TRUE", "'a", "\uff1d1"])
def test_escape_text_prefixes_convertible_text(text):
    assert escape_text(text) == f"'{text}"


def test_set_order_is_equal_in_all_workers(tmp_path, command):
    scenario = write_scenario(tmp_path, 'run.note("order", names=list(set("abcdefgh")))')
    sim.sweep(scenario, seeds="1-8", out=tmp_path / "out", jobs=2)
    rows = read_rows(tmp_path / "out")
    assert {row["digest"] for row in rows} == {
        command(*rows[0]["arguments"], "--json").json["runs"][0]["digest"]
    }


def test_bad_input_in_run_aborts_sweep(cli, tmp_path):
    write_scenario(tmp_path, "run.world")
    result = cli("sweep", "team.toml", "--out", "out", "--jobs", 1)
    assert (result.code, read_rows("out")) == (2, []) and "needs a world" in result.err


def test_read_sweep_rejects_unknown_version(sweep_directory, tmp_path):
    summary = json.loads((sweep_directory / "summary.json").read_bytes())
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"version": 2}))
    with pytest.raises(sim.BadInput, match="version"):
        sim.read_sweep(tmp_path)


def test_run_without_checks_counts_as_passed(tmp_path):
    (tmp_path / "scenario.toml").write_text('topology = "agents.py:main"')
    (tmp_path / "agents.py").write_text('async def main(run):\n    if run.seed > 7: run.check("rare", False)')
    [cell] = sim.sweep(tmp_path / "scenario.toml", seeds="1-10", jobs=1, out=tmp_path / "out").cells
    assert cell.estimates["run.passed"].mean == pytest.approx(0.7)
