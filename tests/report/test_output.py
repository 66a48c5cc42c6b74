"""`sim report`, `sim trace` and `sim init` reject bad input, and never damage an existing file."""

import errno
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run.jsonl", "--out", "run.jsonl"], "would be lost"),
        (["event_bus_seed6", "--out", "run.jsonl"], "would be lost"),
        (["run.jsonl", "--out", "."], "is a directory"),
        (["run.jsonl", "--out", "run.jsonl/page.html"], "run.jsonl is a file"),
        (["run.jsonl", "--out", "page.html", "--seed", 9], "Try one of: 0"),
        (["none.jsonl", "--out", "page.html"], "none.jsonl"),
        ([".", "--out", "page.html"], "sweep"),
    ],
)
def test_bad_input_exits_2_and_preserves_files(cli, arguments, message):
    cli("refunds", "--record", "run.jsonl")
    before = Path("run.jsonl").read_bytes()
    result = cli("report", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert Path("run.jsonl").read_bytes() == before
    assert not Path("page.html").exists()


def test_page_is_deterministic(cli):
    for name in ("a.html", "b.html"):
        cli("report", "event_bus_seed6", "--out", name)
    assert Path("a.html").read_bytes() == Path("b.html").read_bytes()


@pytest.mark.parametrize("name", ["agents.py", "sweep/runs.jsonl"])
def test_source_files_and_other_sweeps_are_not_overwritten(cli, name):
    cli("sweep", "refunds", "--seeds", 1, "--jobs", 1, "--out", "sweep")
    Path("agents.py").write_text("mine")
    before = Path(name).read_bytes()
    assert cli("report", "event_bus_seed6", "--out", name).code == 2
    assert Path(name).read_bytes() == before


def fail_writes(monkeypatch, name):
    open_file = Path.open

    def write_partially(path, mode="r", *arguments, **options):
        file = open_file(path, mode, *arguments, **options)
        if (path.name, mode) != (name, "wb"):
            return file
        with file:
            file.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "open", write_partially)


@pytest.mark.parametrize(("subcommand", "name"), [("report", "page.html"), ("trace", "trace.json")])
def test_failed_write_preserves_existing_output(cli, monkeypatch, subcommand, name):
    if subcommand == "trace":
        pytest.importorskip("opentelemetry.proto")
    Path(name).write_text("previous output")
    fail_writes(monkeypatch, name)
    assert cli(subcommand, "event_bus_seed6", "--variant", "nobody", "--out", name).code == 3
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, "previous output")]


def test_failed_init_leaves_no_partial_project(cli, monkeypatch):
    fail_writes(monkeypatch, "faults.toml")
    assert cli("init", "project").code == 3
    assert list(Path("project").iterdir()) == []


def test_stopped_run_is_rerun_once(cli):
    Path("scenario.toml").write_text('topology = "agents.py:main"')
    Path("agents.py").write_text("async def main(run):\n    print('STARTED')\n    raise ValueError('failed')")
    cli("scenario.toml", "--record", "run.jsonl")
    result = cli("report", "run.jsonl", "--out", "page.html")
    assert (result.out + result.err).count("STARTED") == 1
    assert "ValueError: failed" in Path("page.html").read_text()


def test_sweep_report_never_calls_real_function(cli):
    """Only a rerun without the fault reaches `charge`, which has no stand-in."""
    Path("scenario.toml").write_text('topology = "agents.py:main"\n[faults.drop]\ntarget = "job"')
    Path("agents.py").write_text("""
import asyncio, sim

@sim.recorded
def charge():
    print("REAL EFFECT")

async def main(run):
    inbox = run.subscribe("jobs")
    run.publish("jobs", 1, correlation="job")
    done, _ = await asyncio.wait([asyncio.create_task(inbox.next())], timeout=1)
    is_dropped = not done
    if not is_dropped:
        print("RERUN")
        charge()
    run.check("delivered", not is_dropped, subjects=["job"])
""")
    assert cli("sweep", "scenario.toml", "--seeds", 1, "--jobs", 1, "--out", "sweep").code == 0
    result = cli("report", "sweep", "--out", "page.html")
    assert "RERUN" in result.err
    assert "REAL EFFECT" not in result.err


def test_hunt_refuses_html_path_of_other_file_before_searching(cli):
    Path("notes.txt").write_text("keep")
    result = cli("hunt", "refunds", "--html", "notes.txt")
    assert (result.code, result.out, Path("notes.txt").read_text()) == (2, "", "keep")
    assert "--html notes.txt is not an HTML page" in result.err


def test_hunt_page_omits_working_directory_and_report_points_to_it(cli):
    Path("own.toml").write_text('topology = "own.py:main"')
    Path("own.py").write_text("async def main(run):\n    raise ValueError('broken')\n")
    assert (
        cli("hunt", "own.toml", "--runs", 2, "--jobs", 1, "--out", "failures", "--html", "hunt.html").code
        == 1
    )
    page = Path("hunt.html").read_text()
    assert "own.py&#34;, line 2" in page and str(Path.cwd()) not in page
    result = cli("report", "failures", "--out", "page.html")
    assert result.code == 2 and "repeat the hunt with --html FILE" in result.err
