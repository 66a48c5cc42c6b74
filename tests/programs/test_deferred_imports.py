"""An SDK whose generated modules are imported on first use is the same as after a stock import."""

import ast
import json
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from sim.runtime.isolation.deferred_imports import DEFERRED_MODULES, DEFERRED_SDKS
from sim.runtime.tested_versions import TESTED_VERSIONS

SCRIPT = Path(__file__).with_name("describe_sdk.py")
PROGRAM = """
import sys, anthropic
print(sum(name.startswith("anthropic.") for name in sys.modules) < 1500)
print(anthropic.RateLimitError.__module__, anthropic.types.beta.BetaMessage.__name__)
print(hasattr(anthropic.types, "missing"))
"""


def describe_sdk(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], stdout=subprocess.PIPE, check=True).stdout


def run_program(code, directory):
    command = [sys.executable, "-m", "sim", "run", "--json", "--", "python", "-c", code]
    [run] = json.loads(subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, check=True).stdout)[
        "runs"
    ]
    return run["services"]["main"]["stdout"].split()


def is_definition(statement):
    match statement:
        case ast.Assign(targets):
            return all(isinstance(target, ast.Name) for target in targets)
        case ast.If(test, _, otherwise):
            return "TYPE_CHECKING" in ast.unparse(test) and all(map(is_definition, otherwise))
        case ast.Expr(
            ast.Constant() | ast.Call(ast.Name("set_pydantic_config"))
        ):  # of a class in that module
            return True
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef | ast.FunctionDef | ast.AnnAssign)


@pytest.mark.parametrize("entry", ["anthropic", "openai", "langsmith.run_trees"])
def test_deferred_import_equals_stock_import(entry, tmp_path):
    (path := tmp_path / "stock.json").write_bytes(describe_sdk(entry))
    stock, deferred = json.loads(path.read_bytes()), json.loads(describe_sdk(entry, path))
    sdk = entry.partition(".")[0]
    is_tested = version(sdk).startswith(f"{TESTED_VERSIONS[sdk]}.")
    assert (deferred.pop("loaded_count") < stock.pop("loaded_count")) == is_tested
    assert deferred == stock


@pytest.mark.parametrize("sdk", DEFERRED_SDKS)
def test_deferred_modules_only_define_names(sdk):
    directory = Path(find_spec(sdk).origin).parent
    files = [file for name in DEFERRED_MODULES for file in (directory / name).rglob("*.py")]
    files += [file for name in DEFERRED_MODULES for file in directory.glob(f"{name}.py")]
    assert files
    assert [file for file in files if not all(map(is_definition, ast.parse(file.read_bytes()).body))] == []


def test_program_loads_only_used_types(tmp_path):
    assert run_program(PROGRAM, tmp_path) == ["True", "anthropic", "BetaMessage", "False"]


def test_other_version_is_imported_in_full(tmp_path):
    package = tmp_path / "site-packages/langsmith"
    (package / "types").mkdir(parents=True)
    (tmp_path / "site-packages/langsmith-99.0.dist-info").mkdir()
    (package / "__init__.py").write_text("from . import types")
    (package / "types/__init__.py").write_text("from .run import Run")
    (package / "types/run.py").write_text("import sys; sys.was_imported = Run = True")
    code = (
        f"import sys; sys.path.insert(0, {str(package.parent)!r}); import langsmith; print(sys.was_imported)"
    )
    assert run_program(code, tmp_path) == ["True"]
