from pathlib import Path
from textwrap import dedent

import pytest

import sim


@pytest.fixture
def simulate_services(tmp_path, monkeypatch):
    """Return a function that writes `s.toml` and NAME.py for each keyword, runs them, and returns the result.

    Each file is a service, unless its name starts with an underscore or `tables` declares it.
    """
    monkeypatch.chdir(tmp_path)

    def simulate(tables="", **sources):
        tables = dedent(tables)
        for name, source in sources.items():
            Path(f"{name}.py").write_text(dedent(source))
            header, command = f"[services.{name}]\n", f'command = ["python", "{name}.py"]\n'
            if not name.startswith("_"):
                tables = (tables if header in tables else f"{tables}\n{header}").replace(
                    header, header + command
                )
        Path("s.toml").write_text(tables)
        result = sim.simulate("s.toml")
        assert result.error is None, result.error
        return result

    return simulate


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.filterwarnings("ignore:PYTHONHASHSEED is not 0"))
