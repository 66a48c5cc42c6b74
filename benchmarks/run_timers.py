"""What the benchmarks' worker processes execute: one more run of a program, and its CPU time."""

import io
import os
import resource
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

lazy from vcr_peer import run_team

lazy from sim.codec import encode
lazy from sim.experiments.sweep.matrix import Matrix
lazy from sim.experiments.sweep.planning import SweepRequest, plan_sweep
lazy from sim.experiments.sweep.rows import decode_row
lazy from sim.experiments.sweep.runner import Job, SweepRunner
lazy from sim.runtime.sources import SourceOptions


def clear_environment():
    """Leave no credential, provider setting or tracing variable for a program to find."""
    for name in os.environ.keys() - {"PATH", "HOME", "PYTHONPYCACHEPREFIX"}:
        del os.environ[name]


def get_cpu_seconds():
    """Include the children that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def prepare_sweep(directory, scenario, cassette=None):
    """Return a function that executes one run of `sim sweep --draws 1`, as the worker of that sweep does."""
    os.chdir(directory)
    path = cassette and Path(cassette).absolute()
    options = SourceOptions(cassette=path, draws=1)
    plan = plan_sweep(SweepRequest(scenario, [(0, 999)], Matrix({}, ""), (), None, [], options, None))
    runner = Job(encode(plan.unredacted_manifest), plan.code_directory, path).create_runner()

    def execute_run(index):
        [(line, _)] = runner.run_worker_batch([index], SweepRunner.compute_row)
        row = decode_row(line)
        assert row.status == "done" and all(check.ok for check in row.checks), row

    return execute_run


def prepare_vcrpy(directory, configuration, team):
    os.chdir(directory)
    sys.path.insert(0, str(directory))
    return lambda index: run_team(configuration, team)


def time_runs(execute_run, indexes):
    return list(map(partial(_time_run, execute_run), indexes))


def _time_run(execute_run, index):
    start = get_cpu_seconds()
    with redirect_stdout(io.StringIO()):
        execute_run(index)
    return get_cpu_seconds() - start
