"""pyproject.toml declares every third-party package that `sim` imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def find_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_third_party_imports_are_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    # Only pytest loads the plugin that imports it.
    requirements = [*project["dependencies"], *extras["cluster"], *extras["otel"], "pytest"]
    declared = {canonicalize_name(Requirement(requirement).name) for requirement in requirements}
    # The packages of an extra may not be installed.
    distributions = packages_distributions() | {
        "google": ["protobuf"],
        "opentelemetry": ["opentelemetry-proto"],
    }
    undeclared = {
        package: path.relative_to(ROOT).as_posix()
        for path in ROOT.glob("sim/**/*.py")
        for package in find_imported_packages(path)
        if package not in {"sim", *sys.stdlib_module_names}
        and declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package])))
    }
    assert undeclared == {}
