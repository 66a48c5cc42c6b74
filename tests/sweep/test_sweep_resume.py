import errno
import fcntl
import random
import resource
import shutil
import signal
from pathlib import Path

import pytest
from sweep_helpers import get_file_size, read_files, read_rows, start_sweep, wait_until, write_scenario

import sim

ARGUMENTS = ("event_bus", "--seeds", "1-150", "--jobs", 2, "--out", "out")


@pytest.fixture(scope="module")
def complete_sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("complete_sweep")
    sim.sweep("event_bus", seeds="1-150", out=out)
    return out


def test_resume_after_signals_gives_identical_files(complete_sweep, tmp_path, cli):
    rows, expected, generator = (
        tmp_path / "out/runs.jsonl",
        (complete_sweep / "runs.jsonl").read_bytes(),
        random.Random(0),
    )
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        target_size = min(get_file_size(rows) + generator.randrange(1, len(expected) // 8), len(expected))
        with start_sweep(*ARGUMENTS, cwd=tmp_path) as process:
            wait_until(lambda: get_file_size(rows) >= target_size)  # noqa: B023
            process.send_signal(signal_number)
            assert "Traceback" not in process.stderr.read()  # EOF means that the workers have exited too
        assert get_file_size(rows) >= target_size and expected.startswith(rows.read_bytes())
    assert "Resuming" in cli("sweep", *ARGUMENTS).err
    assert read_files("out") == read_files(complete_sweep)


@pytest.mark.parametrize("tail", [b"", b"\0" * 5000, b"}\n"])
def test_resume_recomputes_truncated_row(complete_sweep, tmp_path, cli, tail):
    shutil.copytree(complete_sweep, tmp_path / "out")
    (tmp_path / "out/runs.jsonl").write_bytes((complete_sweep / "runs.jsonl").read_bytes()[:-3000] + tail)
    cli("sweep", *ARGUMENTS)
    assert read_files("out") == read_files(complete_sweep)


def test_resume_after_full_disk_keeps_complete_rows(complete_sweep, tmp_path, cli):
    size_limit = get_file_size(complete_sweep / "runs.jsonl") * 2 // 3
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))  # noqa: E731
    with start_sweep(*ARGUMENTS, cwd=tmp_path, preexec_fn=limit) as process:
        error_message = process.stderr.read()
    assert process.returncode == 3 and f"The {len(read_rows('out'))} finished runs are kept" in error_message
    assert get_file_size("out/runs.jsonl") > size_limit - 3000
    cli("sweep", *ARGUMENTS)
    assert read_files("out") == read_files(complete_sweep)


def test_failed_summary_write_leaves_no_partial_file(complete_sweep, tmp_path, cli):
    shutil.copytree(complete_sweep, tmp_path / "out", ignore=shutil.ignore_patterns("summary.json"))

    def fail_on_summary(path, target, replace=Path.replace):
        if path.name == "summary.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", fail_on_summary)
        result = cli("sweep", *ARGUMENTS)
    assert result.code == 3 and "No space left" in result.err
    with pytest.raises(sim.BadInput, match="has not finished"):
        sim.read_sweep("out")
    cli("sweep", *ARGUMENTS)
    assert read_files("out") == read_files(complete_sweep)


PREAMBLE = "import os\nfrom pathlib import Path\nfrom sim.kernel import suspend_simulation\n"


@pytest.mark.parametrize("kills_worker", [False, True])
def test_worker_crash_is_retried(tmp_path, kills_worker):
    body = """
flag = Path(__file__).with_name("flag")
with suspend_simulation():
    if run.seed == 7 and flag.exists():
        flag.unlink()
        os.kill(os.getppid() if KILLS_WORKER else os.getpid(), 9)
        os._exit(1)
run.metric("seed", run.seed)"""
    scenario = write_scenario(tmp_path, body, preamble=f"{PREAMBLE}KILLS_WORKER = {kills_worker}")
    (tmp_path / "flag").touch()
    assert sim.sweep(scenario, seeds="1-20", out=tmp_path / "out", jobs=1).ok
    assert [row["metrics"]["seed"] for row in read_rows(tmp_path / "out")] == list(range(1, 21))
    assert not (tmp_path / "flag").exists()


def test_repeated_worker_crash_gives_error_row(tmp_path):
    scenario = write_scenario(tmp_path, "run.seed == 7 and os._exit(5)", preamble="import os")
    sim.sweep(scenario, seeds="1-20", out=tmp_path / "out", jobs=1)
    errors = {row["seed"]: row["error"] for row in read_rows(tmp_path / "out") if row["status"] != "done"}
    assert errors == {7: "RunFailed: the run ends its process, with exit code 5"}


@pytest.mark.parametrize(
    ("extra_arguments", "expected_message"),
    [
        (["--set", "bus.lease=9s"], "`bus` has changed"),
        (["--set", "roles.owner.prompt=Hm"], "`roles` has changed"),
        (["--faults", "none"], "`faults` has changed"),
        (["--seeds", "1-151"], "--seeds was 1-150"),
        (["--draws", 2], "--draws was not given"),
        (["--variant", "nobody"], "variants"),
        (["--predictions", "p.toml"], "were computed before these predictions"),
    ],
)
def test_resume_rejects_different_sweep(complete_sweep, tmp_path, cli, extra_arguments, expected_message):
    shutil.copytree(complete_sweep, tmp_path / "out")
    (tmp_path / "p.toml").write_text(
        '[[order]]\nclaim = ""\nmeasure = "fixed"\nascending = ["nobody", "steward"]'
    )
    result = cli("sweep", *ARGUMENTS, *extra_arguments)
    assert result.code == 2 and expected_message in result.err
    assert read_files("out") == read_files(complete_sweep)


@pytest.mark.parametrize(
    ("edited", "expected_message"), [("helper.py", "helper.py has changed"), ("data", "data has changed")]
)
def test_resume_rejects_edited_module_or_data(tmp_path, edited, expected_message):
    body = 'import helper\nrun.metric("x", helper.x + len(open(__file__[:-9] + "data").read()))'
    scenario = write_scenario(tmp_path, body)
    for name in ("helper.py", "data"):
        (tmp_path / name).write_text("x = 1")
    sim.sweep(scenario, seeds="1-2", out=tmp_path / "out", jobs=1)
    (tmp_path / edited).write_text("x = 22")
    with pytest.raises(sim.BadInput, match=expected_message):
        sim.sweep(scenario, seeds="1-2", out=tmp_path / "out", jobs=1)


def test_code_edit_during_sweep_affects_no_row(tmp_path):
    body = """
run.metric("x", 1)
with suspend_simulation():
    run.seed == 5 and me.write_text(me.read_text().replace("1", "2"))"""
    scenario = write_scenario(tmp_path, body, preamble=f"{PREAMBLE}me = Path(__file__)")
    with pytest.raises(sim.BadInput, match=r"agents\.py changed during the sweep"):
        sim.sweep(scenario, seeds="1-30", out=tmp_path / "out", jobs=1)
    assert {row["metrics"]["x"] for row in read_rows(tmp_path / "out")} == {1}


@pytest.mark.parametrize("name", ["runs.jsonl", "runs.csv", "summary.json", "sweep.json"])
def test_sweep_does_not_overwrite_unrelated_file(tmp_path, cli, name):
    (tmp_path / name).write_text("mine")
    assert cli("sweep", "event_bus", "--out", ".").code == 2
    assert read_files(tmp_path) == {name: b"mine"}


def test_sweep_rejects_locked_directory(tmp_path, cli):
    with (tmp_path / "runs.jsonl").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        result = cli("sweep", "event_bus", "--out", ".")
    assert result.code == 2 and "another sweep" in result.err
