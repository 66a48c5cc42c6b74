import re
import shlex
import subprocess
import sys

import pytest

SUITE = """
import asyncio, time
import pytest

@pytest.fixture
def order():
    return []

@pytest.mark.sim(seeds=20)
async def test_race(order):
    async def step(name):
        await asyncio.sleep(3600)
        order.append(name)
    await asyncio.gather(step("write"), step("read"))
    assert order == ["write", "read"]

@pytest.mark.sim(seeds=[4, 9], schedule="fifo")
class TestVirtual:
    @pytest.mark.parametrize("seconds", [1, 86400])
    async def test_sleep(self, seconds, order, sim_seed):
        order.append(sim_seed)
        await asyncio.sleep(seconds)
        assert (time.monotonic(), order) in [(seconds, [4]), (seconds, [9])]

@pytest.mark.asyncio
async def test_real():
    assert isinstance(asyncio.get_running_loop(), asyncio.SelectorEventLoop)
"""


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    pytester.makeini("[pytest]\nasyncio_default_fixture_loop_scope = function")
    pytester.makepyfile(test_suite=SUITE)
    return lambda *args: pytester.runpytest("-p", "pytest_asyncio.plugin", "-p", "sim.pytest_plugin", *args)


@pytest.mark.parametrize("mode", ["strict", "auto"])
def test_plugin_coexists_with_pytest_asyncio(run_pytest, mode):
    run_pytest(f"--asyncio-mode={mode}", "-k", "not race").assert_outcomes(passed=5)


@pytest.mark.parametrize("in_subdirectory", [False, True])
def test_printed_command_repeats_failing_seed(run_pytest, pytester, monkeypatch, in_subdirectory):
    if in_subdirectory:
        monkeypatch.chdir(pytester.mkdir("below"))
    found = run_pytest("-k", "race", pytester.path)
    seed, command = re.search(r"Seed (\d+) failed. To repeat it: pytest (.*)", found.stdout.str()).groups()
    found.assert_outcomes(passed=int(seed), failed=1, skipped=19 - int(seed))
    run_pytest(*shlex.split(command)).assert_outcomes(failed=1)


def test_sim_seeds_option_overrides_marker(run_pytest):
    assert "14/" in run_pytest("--sim-seeds=7", "-k", "sleep", "--collect-only").stdout.str()


@pytest.mark.parametrize(
    ("mark", "message"), [("seed=3", "takes only seeds="), ("seeds=0", "at least one seed")]
)
def test_invalid_marker_arguments_fail(run_pytest, pytester, mark, message):
    pytester.makepyfile(test_suite=f"import pytest\n@pytest.mark.sim({mark})\nasync def test_it(): pass")
    assert message in run_pytest().stdout.str()


def test_plugin_imports_kernel_lazily():
    source = "import sys, sim.pytest_plugin; print('sim.kernel' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source], text=True, timeout=60) == "False\n"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("@pytest.mark.sim\ndef test_case(): pass", "not an async function"),
        ("pytestmark = pytest.mark.sim\ndef test_case(): pass", "not an async function"),
        (
            "@pytest.mark.parametrize('n', [pytest.param(1, marks=pytest.mark.sim)])\nasync def test_case(n): pass",
            "parameter set",
        ),
        (
            "@pytest.mark.sim\nclass TestCase(unittest.IsolatedAsyncioTestCase):\n async def test_case(self): pass",
            "unittest.TestCase",
        ),
        (
            "@pytest.fixture\ndef mark(request): request.applymarker('sim')\nasync def test_case(mark): pass",
            "after collection",
        ),
    ],
)
def test_inapplicable_marker_fails(run_pytest, pytester, source, reason):
    pytester.makepyfile(test_suite=f"import pytest, unittest\n{source}")
    result = run_pytest("--asyncio-mode=auto")
    result.assert_outcomes(failed=1)
    assert reason in result.stdout.str()


@pytest.mark.parametrize("hash_seed", ["random", "0"])
def test_summary_reports_random_hash_seed(run_pytest, pytester, monkeypatch, hash_seed):
    monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
    output = pytester.runpytest_subprocess("-p", "sim.pytest_plugin", "-k", "race").stdout.str()
    assert ("PYTHONHASHSEED is not set" in output) == (hash_seed == "random")
    assert ("To repeat it: PYTHONHASHSEED=0 pytest" in output) == (hash_seed == "0")
