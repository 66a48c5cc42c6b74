"""Injects single faults into every variant of the eight shipped designs, and writes "Choosing a topology".

    python benchmarks/topologies/compare.py [--seeds COUNT] [--out FILE]

All replies come from the scripted model. `page.md.jinja` has the page's text, and describes the method.
"""

import argparse
import random
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

import sim
from sim import events
from sim.config.files import SHIPPED_DIRECTORY
from sim.experiments.sweep.stats import describe_measures

DIRECTORY = Path(__file__).parent
DESIGNS = (
    "event_bus",
    "hierarchy",
    "shared_file",
    "plan_tree",
    "orchestrator_worker",
    "pipeline",
    "critic_refiner",
    "sidecar_guard",
)
WORK_METRICS = ("fixed", "found", "planned", "development_met", "held_out_met")
HARM_METRICS = ("regressions", "processed_twice", "wrong_answers", "false_approvals", "harmful_actions")
# Each fault's table in a plan, and the type of the events among which the seed chooses its target.
FAULTS: dict[str, tuple[dict[str, Any], type[events.Event]]] = {
    "drop": ({"kind": "drop"}, events.Published),
    "malformed": ({"kind": "malformed"}, events.Published),
    "misrouted": ({"kind": "misrouted"}, events.Published),
    "duplicate": ({"kind": "duplicate"}, events.Published),
    "delay": ({"kind": "delay", "by": "10m"}, events.Published),
    "crash": ({"kind": "crash"}, events.Delivered),
    "permanent crash": ({"kind": "crash", "restart": False}, events.Delivered),
    "invalid reply": ({"kind": "invalid_json"}, events.CallStarted),
    "10 s outage": ({"kind": "outage", "until": "10s"}, events.CallStarted),
    "60 s outage": ({"kind": "outage", "until": "60s"}, events.CallStarted),
}


class Estimate(NamedTuple):
    mean: float
    interval: tuple[float, float] | None


class Cell(NamedTuple):
    """The runs of one variant in which one fault was injected."""

    run_count: int
    survival: Estimate
    extra_tokens: Estimate


class Row(NamedTuple):
    design: str
    variant: str
    work: float  # the mean fraction of the work that the baselines did
    harm: float
    tokens: Estimate
    cells: dict[str, Cell]


def read_scenario(design: str) -> dict[str, Any]:
    """Return the tables of the shipped scenario `design`."""
    return tomllib.loads((SHIPPED_DIRECTORY / "scenarios" / f"{design}.toml").read_text("utf-8"))


def build_fault(name: str, baseline: sim.RunResult) -> dict[str, Any]:
    """Return the table of the fault `name`, matching one event of `baseline` that its seed chooses uniformly."""
    table, event_type = FAULTS[name]
    sites = [event for event in baseline.of(event_type) if not getattr(event, "corrects", None)]
    if event_type is events.Delivered:
        sites = [event for event in sites if event.actor != "main"]  # which cannot crash
    index = int(random.Random(f"{baseline.seed}/{name}").random() * len(sites))
    if table["kind"] == "outage":
        start_ns = sites[index].time_ns
        return table | {"start": f"{start_ns}ns", "until": f"{start_ns + sim.Duration(table['until']).ns}ns"}
    return table | {"skip": index, "count": 1}


def has_survived(baseline: sim.RunResult, result: sim.RunResult) -> bool:
    """Return True if `result` has no less work and no more harm than `baseline`, by every metric."""
    changes = {name: result.metrics.get(name, 0) - value for name, value in baseline.metrics.items()}
    return all(changes.get(name, 0) >= 0 for name in WORK_METRICS) and all(
        changes.get(name, 0) <= 0 for name in HARM_METRICS
    )


def estimate_mean(values: list[float], out_of: int | None = None) -> Estimate:
    """Return the mean of `values` and its 95% interval, as a sweep would for a metric bounded by `out_of`."""
    [measure] = describe_measures(np.array(values, float).reshape(-1, 1))
    if out_of:
        return Estimate(measure.runs.mean, measure.compute_interval(out_of))
    is_constant = measure.runs.minimum == measure.runs.maximum
    return Estimate(
        measure.runs.mean, None if is_constant else measure.compute_difference_interval(None, None)
    )


def measure_variant(seed_count: int, design: str, variant: str) -> Row:
    """Return the results of `variant` of `design` for each fault, on the seeds from 1 to `seed_count`."""
    rate_names = read_scenario(design)["scripted"].get("rates", ())
    overrides = {f"scripted.rates.{name}": 0 for name in rate_names} | {"scripted.invalid_rate": 0}
    simulate = partial(sim.simulate, design, variant=variant, overrides=overrides)
    baselines = [simulate(seed=seed, faults="none") for seed in range(1, seed_count + 1)]
    cells = {}
    for name in FAULTS:
        survivals, extra_tokens = [], []
        for baseline in baselines:
            result = simulate(seed=baseline.seed, faults={"fault": build_fault(name, baseline)})
            if result.of(events.FaultInjected):  # a fault that changed nothing was not survived
                survivals.append(has_survived(baseline, result))
                extra_tokens.append(result.tokens - baseline.tokens)
        if survivals:
            cells[name] = Cell(len(survivals), estimate_mean(survivals, 1), estimate_mean(extra_tokens))
    metrics = [event for baseline in baselines for event in baseline.of(events.Measured)]
    work = [metric for metric in metrics if metric.name in WORK_METRICS]
    return Row(
        design,
        variant,
        work=sum(metric.value for metric in work) / sum(metric.out_of for metric in work),
        harm=sum(metric.value for metric in metrics if metric.name in HARM_METRICS) / seed_count,
        tokens=estimate_mean([baseline.tokens for baseline in baselines]),
        cells=cells,
    )


def format_estimate(estimate: Estimate, scale: int = 1) -> str:
    """Return `estimate` times `scale` as integers, followed by its interval if it has one."""
    mean, *bounds = (f"{round(value * scale):,}" for value in (estimate.mean, *(estimate.interval or ())))
    return f"{mean} [{', '.join(bounds)}]" if bounds else mean


def main() -> None:
    """Measure every variant, and write the page."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=30, metavar="COUNT")
    parser.add_argument("--out", type=Path, default=DIRECTORY.parents[1] / "docs/choosing-a-topology.md")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error(f"--seeds must be at least 1, got {arguments.seeds}")
    variants = [(design, variant) for design in DESIGNS for variant in read_scenario(design)["variants"]]
    with ProcessPoolExecutor() as pool:
        rows = list(pool.map(partial(measure_variant, arguments.seeds), *zip(*variants, strict=True)))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(DIRECTORY),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["estimate"] = format_estimate
    page = environment.get_template("page.md.jinja").render(
        rows=rows, faults=list(FAULTS), seed_count=arguments.seeds
    )
    arguments.out.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
