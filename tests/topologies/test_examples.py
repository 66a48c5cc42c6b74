import subprocess
import sys

import sim


def test_refunds_pay_twice_unless_idempotent():
    naive, idempotent = (sim.simulate("refunds", variant=variant) for variant in ("naive", "idempotent"))
    assert (naive.metrics["extra_payments"], naive.checks["refunded_at_most_once"].ok) == (1, False)
    assert (idempotent.metrics, idempotent.ok) == ({"refunded_once": 5, "extra_payments": 0}, True)


def test_tool_consumers_fix_all_risks_and_replay(tmp_path):
    result = sim.simulate("tool_consumers", variant="platform", seed=6, record=tmp_path / "run.jsonl")
    assert result.metrics["fixed"] == 11
    assert result.model_calls > 33
    assert sim.replay(tmp_path / "run.jsonl")[0].digest == result.digest


def test_starter_runs_and_passes_its_tests(cli, tmp_path):
    assert cli("init", "my agents").code == 0
    (run,) = cli("my agents/scenario.toml", "--json").json["runs"]
    assert run["metrics"] == {"answered": 3}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path / "my agents", capture_output=True
    )
    assert b"5 passed" in done.stdout


def test_init_does_not_overwrite_files(cli, tmp_path):
    (tmp_path / "agents.py").write_text("mine")
    done = cli("init", ".")
    assert done.code == 2 and "agents.py" in done.err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("agents.py", "mine")]
