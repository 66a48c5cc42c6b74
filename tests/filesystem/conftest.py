import inspect
import sys
from pathlib import Path

import pytest

import sim
from sim.filesystem import FileLayer


def read_files(root):
    return {
        path: (path.lstat().st_mode, path.is_file() and (path.lstat().st_mtime_ns, path.read_bytes()))
        for path in root.rglob("*")
        if "__pycache__" not in path.parts and not path.is_dir()
    }


@pytest.fixture
def run_in_layer(tmp_path, tmp_path_factory, monkeypatch):
    """Return a function that calls `body` in a run under a new layer, and checks that no real file changed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("data").mkdir()
    Path("data/a.txt").write_text("original")

    def run_with_layer(body, seed=0, **options):
        async def main():
            result = body()
            return await result if inspect.isawaitable(result) else result

        before = read_files(tmp_path)
        with FileLayer(tmp_path_factory.mktemp("layer"), **options) as layer:
            result = sim.run(main, seed=seed)
        for name in [name for name in sys.modules if name.startswith("layer_sample")]:
            del sys.modules[name]
        assert read_files(tmp_path) == before
        return layer, result

    return run_with_layer
