"""A library that reads a variable which the program sets is preloaded only where it gives the same module."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest

import sim

LIBRARY = """
import os
REGION, IMPORTER = os.environ.get("REGION"), os.readlink("/proc/self")
os.environ["EXPORTED"] = f"from {REGION}"
"""
# The exit code is 0 if the run imported the library itself, and 7 if it was preloaded.
APP = """
import os, random, sys
{first}
assert "EXPORTED" not in os.environ and "{module}" not in sys.modules
region = os.environ["REGION"] = {region}
{statement}
assert (library.REGION, os.environ["EXPORTED"]) == (region, f"from {{region}}")
sys.exit(7 * (library.IMPORTER != os.readlink("/proc/self")))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and seccomp")


@pytest.fixture
def write_program(write_files, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site-packages")])

    def write(region, module="regional", statement="import regional as library", first="", library=LIBRARY):
        files = {
            "site-packages/cloud/__init__.py": "",
            f"site-packages/{module.replace('.', '/')}.py": library,
        }
        write_files(APP.format(region=region, module=module, statement=statement, first=first), files)

    return write


def list_sweep_outcomes(scenario=("python", "app.py"), seeds="1-4", jobs=1):
    sim.sweep(scenario, out="out", seeds=seeds, jobs=jobs)
    rows = map(json.loads, Path("out/runs.jsonl").read_text().splitlines())
    details = [check["detail"] for row in rows for check in row["checks"] if check["name"] == "exit_code"]
    return [{"": "imported", "main exited with code 7": "preloaded"}.get(each, each) for each in details]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"statement": "import importlib; library = importlib.import_module('regional')"},
        {
            "module": "cloud.regional",
            "first": "import cloud",
            "statement": "from cloud import regional as library",
        },
    ],
    ids=["statement", "function", "submodule of a visible package"],
)
def test_worker_preloads_library_with_value_of_program(write_program, options):
    write_program("'north'", **options)
    assert list_sweep_outcomes() == ["imported", "preloaded", "preloaded", "preloaded"]


@pytest.mark.parametrize("jobs", [1, 4])
def test_run_with_other_value_is_repeated_by_new_worker(write_program, jobs):
    write_program("str(random.random())")
    assert list_sweep_outcomes(seeds="1-12", jobs=jobs) == ["imported"] * 12


LATE_APP = """
import os, random
os.environ["REGION"] = "north"
import regional
assert "BACKEND" not in os.environ
if random.random() < 0.5:
    os.environ["ZONE"] = "fallback"
import late
assert late.ZONE == os.environ.get("ZONE")
"""


@pytest.mark.parametrize(
    "library",
    ["ZONE = os.environ.get('ZONE')", "ZONE = os.environ.get('ZONE'); os.environ['BACKEND'] = 'c'"],
    ids=["reads", "exports"],
)
def test_later_library_behaves_as_in_first_run(write_program, write_files, library):
    write_program("'north'")
    write_files(LATE_APP, {"site-packages/late.py": f"import os; {library}"})
    assert list_sweep_outcomes(seeds="1-8") == ["imported"] * 8


@pytest.mark.parametrize("region", ["'north'", "os.environ['REGION']"], ids=["conditional", "unconditional"])
@pytest.mark.parametrize(
    "statement",
    [
        "import logging; logging.basicConfig()",
        "import decimal; decimal.getcontext().prec = 6",
        "import contextvars; variable = contextvars.ContextVar('variable'); variable.set(1)",
        "import threading; state = threading.local(); state.value = 1",
    ],
)
def test_library_that_changes_state_of_service_is_not_preloaded(
    write_program, monkeypatch, region, statement
):
    monkeypatch.setenv("REGION", "south")
    write_program(region, library=LIBRARY + statement)
    assert list_sweep_outcomes(seeds="1-2") == ["imported"] * 2


def test_module_of_user_shadows_preloaded_library(write_program, write_files):
    write_program("'north'")
    write_files(
        Path("app.py").read_text(), {"other/app.py": Path("app.py").read_text(), "other/regional.py": LIBRARY}
    )
    Path("scenario.toml").write_text(
        'variants.library.services.main.command = ["python", "app.py"]\n'
        'variants.own.services.main.command = ["python", "other/app.py"]\n'
    )
    assert list_sweep_outcomes("scenario.toml", "1-2") == ["imported"] * 4


def test_process_of_caller_does_not_preload(write_program):
    write_program("'north'")
    assert [sim.simulate(["python", "app.py"]).ok for _ in range(3)] == [True] * 3
    assert "regional" not in sys.modules and "EXPORTED" not in os.environ


def test_preloading_cannot_reach_real_listener(write_program):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = (
            "import ctypes, struct\n"
            f"address = struct.pack('H', 2) + struct.pack('!H4B8x', {listener.getsockname()[1]}, 127, 0, 0, 1)\n"
            "ctypes.CDLL(None).connect(ctypes.CDLL(None).socket(2, 1, 0), address, 16)\n"
        )
        write_program("'north'", library=LIBRARY + connect)
        assert list_sweep_outcomes(seeds="1-2") == ["imported", "preloaded"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
