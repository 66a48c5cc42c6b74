import importlib.util
import pickle
import shutil
import sqlite3
import tempfile
from pathlib import Path

import pytest

import sim
from sim.filesystem import Input, find_changed_input


@pytest.mark.parametrize(
    ("body", "edited"),
    [
        (lambda: Path("data/a.txt").read_text(), "data/a.txt"),
        (lambda: Path("data/a.txt").open("r+").close(), "data/a.txt"),
        (lambda: Path("data").rename("moved"), "data/a.txt"),
        (lambda: Path("data/new").exists(), "data/new"),
        (lambda: Path("missing/new").exists(), "missing/new"),
        (lambda: list(Path("data").glob("*.csv")), "data/new.csv"),
        (lambda: sqlite3.connect("data/a.db").close(), "data/a.db"),
        (lambda: importlib.import_module("layer_sample"), "layer_sample.py"),
        (lambda: importlib.util.find_spec("layer_sample_new"), "layer_sample_new.py"),
    ],
)
def test_find_changed_input_reports_edit(run_in_layer, body, edited):
    Path("layer_sample.py").write_text("x = 1")
    run_in_layer(body)  # the second import reads only the bytecode cache
    inputs = pickle.loads(pickle.dumps(run_in_layer(body)[0].inputs))
    Path("unrelated").touch()
    assert find_changed_input(inputs, Path()) is None
    Path(edited).parent.mkdir(exist_ok=True)
    Path(edited).write_text("x = 2222")
    assert edited.startswith(find_changed_input(inputs, Path()))


def test_find_changed_input_reports_new_link_target(run_in_layer):
    Path("link").symlink_to("data/a.txt")
    inputs = run_in_layer(lambda: Path("link").read_text())[0].inputs
    Path("link").unlink()
    Path("link").symlink_to("data/b.txt")
    assert find_changed_input(inputs, Path()) == "link"


def test_inputs_omit_written_files_and_move_with_code(run_in_layer, tmp_path, monkeypatch):
    def write_and_read_files():
        with tempfile.TemporaryDirectory(dir="."):
            Path("scratch").write_text((tmp_path / "data/a.txt").read_text())
        return Path("scratch").read_text(), Path("out/rows").exists(), Path("code.py").exists()

    inputs = run_in_layer(write_and_read_files, output_paths=[Path("out")], code_files=[Path("code.py")])[
        0
    ].inputs
    assert list(inputs) == [Input("content", "data/a.txt", "code")]
    Path("moved").mkdir()
    shutil.move("data", "moved")
    assert find_changed_input(inputs, Path("moved")) is None


def test_inputs_reject_edit_after_read(run_in_layer):
    layer, _ = run_in_layer(lambda: Path("data/a.txt").read_text())
    Path("data/a.txt").write_text("edited")
    with pytest.raises(sim.BadInput, match=r"a\.txt changed during the run"):
        _ = layer.inputs
