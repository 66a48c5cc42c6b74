"""Runs the async tests that are marked `@pytest.mark.sim` under the simulator, once for each seed.

pytest loads this into every suite of an environment, so the kernel is imported only when a test needs it.
"""

import functools
import inspect
import os
import shlex
from collections.abc import Callable, Generator, Iterable
from typing import Any
from unittest import TestCase

import pytest

lazy from sim.kernel import run
lazy from sim.kernel.hash_seed import HASH_SEED_WARNING, is_hash_seed_random

DEFAULT_SEEDS = 25
_OPTIONS = ("seeds", "schedule", "time_limit_s")
_SEED = pytest.StashKey[int]()
_FAILED_SEEDS = pytest.StashKey[dict[object, int]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("sim", "tests under the simulator")
    group.addoption("--sim-seed", type=int, metavar="N", help="run each sim test with this seed alone")
    group.addoption("--sim-seeds", type=int, metavar="N", help="run each sim test with seeds 0 to N-1")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f'sim(seeds={DEFAULT_SEEDS}, schedule="random", time_limit_s=None): run this async test on virtual '
        "time, once for each seed (a count, or the seeds themselves)",
    )
    config.stash[_FAILED_SEEDS] = {}


@pytest.fixture
def sim_seed(request: pytest.FixtureRequest) -> int:
    """Return the seed of the current run of a test that is marked `sim`."""
    if not hasattr(request, "param"):
        pytest.fail("sim_seed is for async tests that are marked @pytest.mark.sim", pytrace=False)
    return int(request.param)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Make each seed of `metafunc` a separate test, so that it gets fresh fixtures and can run alone."""
    marker = metafunc.definition.get_closest_marker("sim")
    if marker is None or not inspect.iscoroutinefunction(metafunc.function):
        return
    if marker.args or marker.kwargs.keys() - _OPTIONS:
        pytest.fail(
            f"{metafunc.definition.nodeid}: mark.sim takes only {'=, '.join(_OPTIONS)}=", pytrace=False
        )
    seeds = _select_seeds(metafunc.config, marker.kwargs.get("seeds", DEFAULT_SEEDS))
    if not seeds:
        pytest.fail(f"{metafunc.definition.nodeid}: a sim test needs at least one seed", pytrace=False)
    if "sim_seed" not in metafunc.fixturenames:
        metafunc.fixturenames.append("sim_seed")
    metafunc.parametrize("sim_seed", seeds, ids="seed{}".format, indirect=True)


def _select_seeds(config: pytest.Config, marker_seeds: int | Iterable[int]) -> list[int]:
    if (seed := config.getoption("sim_seed")) is not None:
        return [seed]
    requested_seeds = marker_seeds if (count := config.getoption("sim_seeds")) is None else count
    return list(range(requested_seeds) if isinstance(requested_seeds, int) else requested_seeds)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_pycollect_makeitem() -> Generator[None, Any, Any]:
    """Make the tests synchronous before pytest-asyncio or anyio, in their automatic modes, can claim them."""
    collection_result = yield
    for item in collection_result if isinstance(collection_result, list) else []:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if (
            "sim_seed" in parameters
            and item.get_closest_marker("sim")
            and inspect.iscoroutinefunction(item.obj)
        ):
            item.stash[_SEED] = parameters["sim_seed"]
            item.obj = _wrap_test(item, item.obj)
    return collection_result


def _get_seed(item: pytest.Item) -> int | None:
    return item.stash.get(_SEED, None)


def _get_case_id(item: Any) -> object:
    """Return the part of the id of `item` that all seeds of its test share."""
    return item.nodeid.rpartition(f"seed{_get_seed(item)}")[0]


def _wrap_test(item: Any, test: Callable[..., Any]) -> Callable[..., Any]:
    options = {"schedule": "random", **item.get_closest_marker("sim").kwargs, "seed": _get_seed(item)}
    options.pop("seeds", None)

    @functools.wraps(test)
    def run_test(*args: object, **kwargs: object) -> Any:
        return run(lambda: test(*args, **kwargs), **options)

    return run_test


def _check_marker(item: pytest.Item) -> None:
    """Fail `item` if it has a `sim` marker that cannot take effect."""
    if item.get_closest_marker("sim") is None:
        return
    if hasattr(item, "callspec") and any(mark.name == "sim" for mark in item.callspec.marks):
        reason = "it is on a parameter set. Mark the test function instead"
    elif _get_seed(item) is not None:
        return
    elif issubclass(getattr(item, "cls", None) or object, TestCase):
        reason = "pytest cannot parametrize a unittest.TestCase by seed. Use a plain class, or call sim.run"
    elif not inspect.iscoroutinefunction(getattr(item, "function", None)):
        reason = "the test is not an async function. Make it async, or remove the marker and call sim.run"
    else:
        reason = "it was added after collection. Use a decorator or pytestmark"
    pytest.fail(f"{item.nodeid}: mark.sim cannot be applied, because {reason}.", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    _check_marker(item)  # A fixture can add the marker.
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    failed_seeds = item.config.stash[_FAILED_SEEDS]
    if _get_seed(item) is not None and _get_case_id(item) in failed_seeds:
        pytest.skip(f"seed {failed_seeds[_get_case_id(item)]} has already failed")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (seed := _get_seed(item)) is None:
        return report
    report.sim_hash_warning = is_hash_seed_random() and HASH_SEED_WARNING  # type: ignore[attr-defined]
    if report.failed:
        item.config.stash[_FAILED_SEEDS][_get_case_id(item)] = seed
        path = os.path.relpath(item.path, item.config.invocation_params.dir)
        arguments = ["pytest", f"{path}::{item.nodeid.partition('::')[2]}", f"--sim-seed={seed}"]
        if not is_hash_seed_random():
            arguments.insert(0, f"PYTHONHASHSEED={os.environ.get('PYTHONHASHSEED', 0)}")
        report.sim_repeat = f"Seed {seed} failed. To repeat it: {shlex.join(arguments)}"  # type: ignore[attr-defined]
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [report for key in ("failed", "error", "passed") for report in terminalreporter.getreports(key)]
    for name in ("sim_repeat", "sim_hash_warning"):
        for line in dict.fromkeys(filter(None, (getattr(report, name, None) for report in reports))):
            terminalreporter.write_line(line)
