"""Estimates the cost of recording a sweep, without a live call or a write."""

import tempfile
from math import fsum
from pathlib import Path
from typing import NamedTuple

from sim.codec import encode
from sim.errors import BadInput
from sim.experiments.sweep.driver import WorkerOptions
from sim.experiments.sweep.planning import SweepPlan
from sim.experiments.sweep.runner import CallEstimate, Job, SweepRunner, map_runs
from sim.recording.cassette import Cassette


class Forecast(NamedTuple):
    runs: int
    runs_not_covered: int
    calls_at_least: int  # a run stops at its first missing call, so later ones are unknown
    calls_estimated: int  # the distinct scripted calls of the uncovered runs that no covered run makes
    dollars_estimated: float | None  # from estimated tokens; None if a model has no price


def compute_forecast(plan: SweepPlan, worker_options: WorkerOptions) -> Forecast:
    """Return the calls that the cassette of `plan` lacks, found on the workers of `worker_options`.

    Raises `BadInput` if the cassette was recorded from another source.
    """
    manifest, path = plan.unredacted_manifest, plan.source_options.get_cassette_path(plan.first_scenario)
    not_covered_count = 0
    missing_keys: set[str] = set()
    covered_keys: set[str] = set()
    required_costs: dict[str, float | None] = {}
    with tempfile.TemporaryDirectory() as directory:
        if path is None or not path.is_file() or not path.stat().st_size:
            path = Path(directory, "empty.jsonl")
            cassette = Cassette.open_for_writing(path, manifest.model)
        else:
            cassette = Cassette.open(path)
        job = Job(encode(manifest), plan.code_directory, path.absolute(), plan.source_options.records)
        with cassette, worker_options.open_pool(job, manifest) as pool:
            if cassette.source != manifest.model:
                raise BadInput(
                    f"{path} is recorded from `{cassette.source}`, so `{manifest.model}` may not add to it."
                )
            for _, estimate in map_runs(pool, SweepRunner.estimate_calls, range(manifest.run_count)):
                if isinstance(estimate, CallEstimate) and estimate.missing_key:
                    not_covered_count += 1
                    missing_keys.add(estimate.missing_key)
                    required_costs |= estimate.costs
                elif isinstance(estimate, CallEstimate):
                    covered_keys.update(estimate.costs)
    # A real model's replies lead to other requests, so all the scripted calls may appear to be covered.
    new_costs = [cost for key, cost in required_costs.items() if key not in covered_keys]
    call_count = max(len(new_costs), len(missing_keys))
    costs = new_costs or list(required_costs.values())
    dollars = None if None in costs else fsum(filter(None, costs)) * call_count / (len(costs) or 1)
    return Forecast(manifest.run_count, not_covered_count, len(missing_keys), call_count, dollars)
