import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sweep_helpers import read_files, read_rows, write_scenario

import sim

PREAMBLE = """
import glob, importlib, os, sqlite3, sys, tempfile
from pathlib import Path
DATA = Path(__file__).parents[1] / "data"
def import_optional(name):
    sys.path.append(str(DATA))
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
    finally:
        sys.path.pop()
"""


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/a.py").write_text("x = 1")
    with closing(sqlite3.connect("data/a.db")) as database:
        database.execute("create table prices (price)")


def run_sweep(out="out", jobs=1, **options):
    return sim.sweep("code/team.toml", seeds="1-3", out=out, jobs=jobs, **options)


def write_body(body):
    write_scenario(Path("code"), body, preamble=PREAMBLE)


@pytest.mark.parametrize(
    ("expression", "edited"),
    [
        ('(DATA / "a.py").read_text()', "a.py"),
        ('open("data/a.py", "r+").close()', "a.py"),
        ('import_optional("a")', "a.py"),
        ('import_optional("new")', "new.py"),
        ('(DATA / "new").exists()', "new"),
        ('list(DATA.glob("*.txt"))', "new.txt"),
        ('sqlite3.connect(DATA / "a.db").close()', "a.db"),
    ],
)
def test_resume_rejects_changed_input_of_middle_run(expression, edited):
    write_body(f"run.seed == 2 and {expression}")
    assert run_sweep().ok
    expected = read_files("out")
    assert run_sweep().ok
    Path("data", edited).write_text("x = 2")
    with pytest.raises(sim.BadInput, match=r"data\S* has changed"):
        run_sweep()
    assert read_files("out") == expected


def test_resume_accepts_files_that_runs_write():
    write_body("""
with tempfile.TemporaryDirectory() as directory:
    Path(directory, "a").write_text("a")
    run.metric("length", len(Path(directory, "a").read_text()))
(DATA / "scratch").write_text(str(run.seed))
run.metric("seed", int((DATA / "scratch").read_text()))
(DATA / "log").exists()
with (DATA / "log").open("a") as log:
    log.write("line")
os.listdir(".")""")
    assert run_sweep(record="calls.jsonl") == run_sweep(record="calls.jsonl")
    assert [row["metrics"]["seed"] for row in read_rows("out")] == [1, 2, 3]


def test_inputs_are_independent_of_job_count_and_location(tmp_path, monkeypatch):
    write_body('(DATA / f"{4 - run.seed}.txt").exists()\n(DATA / "a.py").read_text()')
    run_sweep("serial")
    run_sweep("out", jobs=2)
    assert read_files("out") == read_files("serial")
    assert tmp_path.name not in Path("out/inputs.jsonl").read_text()
    for name in ("code", "data", "out"):
        shutil.move(name, Path("moved", name))
    monkeypatch.chdir("moved")
    assert run_sweep().ok


def test_input_edit_during_sweep_affects_no_row():
    write_body("""
from sim.kernel import suspend_simulation
with suspend_simulation():  # as another process would
    run.seed == 3 and os.truncate(DATA / "a.py", 1)
run.metric("x", len((DATA / "a.py").read_text()))""")
    with pytest.raises(sim.BadInput, match=r"a\.py changed during the sweep"):
        run_sweep()
    assert {row["metrics"]["x"] for row in read_rows("out")} == {5}


def test_resume_of_format_1_repeats_every_run():
    write_body('run.metric("x", run.seed == 2 and len((DATA / "a.py").read_text()) or 0)')
    run_sweep()
    Path("out/inputs.jsonl").unlink()
    Path("out/sweep.json").write_text(
        json.dumps(json.loads(Path("out/sweep.json").read_text()) | {"version": 1})
    )
    Path("data/a.py").write_text("x = 22")
    with pytest.raises(sim.BadInput, match="seed 2 no longer gives the same run"):
        run_sweep()
