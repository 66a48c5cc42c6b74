from pathlib import Path
from textwrap import dedent

import pytest


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Return a function that writes `app.py`, and other files by path, in a new working directory."""
    monkeypatch.chdir(tmp_path)

    def write(app="", files=frozendict()):
        for name, text in {"app.py": app, **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(dedent(text))

    return write


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.filterwarnings("ignore:PYTHONHASHSEED is not 0"))
