import pytest
from sweep_helpers import read_files, read_rows, write_scenario

from sim.experiments.sweep.matrix import Matrix
from sim.experiments.sweep.planning import SweepRequest, plan_sweep

BODY = """
secrets = [settings["api_key"], settings["database"]["password"], settings["access_token"], settings["url"]]
run.check("received", all("dummy" in secret for secret in secrets))
assert run.seed != 2, secrets"""
SETTINGS = 'api_key = "dummy-in-file-1"\nurl = "postgres://user:dummy-in-url-2@localhost/orders"'


def test_runs_receive_credentials_that_output_omits(cli, tmp_path):
    write_scenario(tmp_path, BODY, SETTINGS)
    (tmp_path / "m.toml").write_text('[axes]\naccess_token = ["dummy-in-axis-3", "dummy-in-axis-4"]')
    arguments = ["sweep", "team.toml", "--seeds", "1-2", "--jobs", 1, "--matrix", "m.toml", "--out", "out"]
    arguments += ["--set", 'database={password = "dummy-in-set-5"}']
    result = cli(*arguments)
    expected = read_files("out")
    assert [row["checks"][0]["ok"] for row in read_rows("out") if row["seed"] == 1] == [True, True]
    assert result.code == 1 and "AssertionError" in result.err and "dummy" not in result.out + result.err
    assert [name for name, data in expected.items() if b"dummy" in data] == []

    (tmp_path / "out/runs.jsonl").write_bytes(expected["runs.jsonl"].splitlines(keepends=True)[0])
    assert "Resuming: 1 of 4" in cli(*arguments).err
    assert read_files("out") == expected


@pytest.mark.parametrize("scenario", ["event_bus", "hierarchy", "shared_file", "plan_tree"])
def test_redaction_leaves_shipped_scenarios_unchanged(scenario):
    plan = plan_sweep(SweepRequest(scenario, ((1, 1),), Matrix({}, "matrix")))
    assert plan.manifest.parts == plan.unredacted_manifest.parts[: len(plan.manifest.parts)]
