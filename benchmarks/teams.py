"""Time three teams of agents under topology-sim and under vcrpy, each as a program and as a topology.

    python benchmarks/teams.py cold   # a replay in a new process
    python benchmarks/teams.py runs   # one more run in a sweep
    python benchmarks/teams.py jobs   # wall time of a sweep and a hunt, with one job and with two

The teams are recorded against a rule-based model on loopback, so the replies are scripted.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from run_timers import clear_environment, get_cpu_seconds, prepare_sweep, prepare_vcrpy, time_runs

from sim.experiments.hunt.options import DEFAULT_RUNS
from sim.workers.processes import WorkerProcesses

BENCHMARKS = Path(__file__).resolve().parent
sys.path.insert(0, str(BENCHMARKS.parent / "tests"))
from provider import Provider  # noqa: E402

TEAMS = ("sdk_team", "langgraph_team", "pydantic_ai_team")
FORMS = ("program", "topology")
CONFIGURATIONS = ("stock", "tuned")
TOOL_CALL_COUNT = 6  # for each agent
WARM_UP_COUNT = 3
SIM = [sys.executable, "-m", "sim"]
VCRPY = [sys.executable, str(BENCHMARKS / "vcr_peer.py")]


def build_reply(body):
    """Call the tools in turn, and then write a report."""
    turn, task = len(body["messages"]) // 2, str(body["messages"][0]["content"])
    if not body.get("tools") or turn == TOOL_CALL_COUNT:
        return "The errors began two minutes after a deployment that changed the connection pool. " * 8
    service = task.partition("rate of ")[2].split()[0]
    name = body["tools"][turn % len(body["tools"])]["name"]
    return [
        {"type": "text", "text": f"I will call {name}, and compare its result with what I have read."},
        {
            "type": "tool_use",
            "id": f"toolu_{service}_{turn}",
            "name": name,
            "input": {"service": service, "page": turn},
        },
    ]


def run_command(*words):
    process = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if process.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{process.stdout}{process.stderr}")


def get_scenario(form, team):
    return ["python", f"{team}.py"] if form == "program" else f"{team}.toml"


def get_scenario_arguments(form, team):
    return ["--", *get_scenario(form, team)] if form == "program" else [get_scenario(form, team)]


def record_teams(teams, forms, configurations, gap_s=0.0):
    """Write the cassettes in the working directory, and leave the closed server's address in the environment."""
    shutil.copytree(BENCHMARKS / "programs", ".", dirs_exist_ok=True)
    with Provider(build_reply, gap=gap_s) as provider:
        os.environ.update(provider.environment)
        for team in teams:
            Path(f"{team}.toml").write_text(f'topology = "{team}.py:main"\n')
            for form in forms:
                cassette = f"{team}.{form}.jsonl"
                run_command(*SIM, "run", "--live", "--record", cassette, *get_scenario_arguments(form, team))
            for configuration in configurations:
                run_command(*VCRPY, configuration, team, "all")


class Seconds(NamedTuple):
    wall: float
    cpu: float


def time_command(*words):
    start = Seconds(time.perf_counter(), get_cpu_seconds())
    run_command(*words)
    return Seconds(time.perf_counter() - start.wall, get_cpu_seconds() - start.cpu)


def measure_cold_replays(team, round_count):
    commands = {form: [*SIM, "replay", f"{team}.{form}.jsonl"] for form in FORMS}
    commands |= {name: [*VCRPY, name, team] for name in CONFIGURATIONS}
    return [{name: time_command(*words).cpu for name, words in commands.items()} for _ in range(round_count)]


def measure_runs(team, round_count):
    initializers = {
        form: partial(prepare_sweep, Path.cwd(), get_scenario(form, team), f"{team}.{form}.jsonl")
        for form in FORMS
    } | {name: partial(prepare_vcrpy, Path.cwd(), name, team) for name in CONFIGURATIONS}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(WorkerProcesses(each))) for name, each in initializers.items()
        }
        return [
            {name: worker.run_batch(time_runs, [index]).results[0] for name, worker in workers.items()}
            for index in range(WARM_UP_COUNT + round_count)
        ][WARM_UP_COUNT:]


def print_comparison(rounds_by_team):
    """Each ratio is the median of the rounds' own ratios, which cancels slow changes in the machine's speed."""
    print("| CPU time |", " | ".join(rounds_by_team), "| Geometric mean |")
    for name in (*FORMS, *CONFIGURATIONS):
        times = [median(each[name] for each in rounds) for rounds in rounds_by_team.values()]
        label = f"sim, {name}" if name in FORMS else f"vcrpy, {name}"
        print(f"| {label} |", " | ".join(f"{seconds * 1000:,.0f} ms" for seconds in times), "| |")
    for peer in CONFIGURATIONS:
        for form in FORMS:
            ratios = [
                median(each[peer] / each[form] for each in rounds) for rounds in rounds_by_team.values()
            ]
            cells = " | ".join(f"{ratio:.2f}" for ratio in [*ratios, geometric_mean(ratios)])
            print(f"| {peer} vcrpy ÷ {form} | {cells} |")


def print_job_speedups(team, run_count):
    for command, size in (
        ("sweep", ["--seeds", f"1-{run_count}", "--draws", "1"]),
        (
            "hunt",
            ["--runs", str(run_count), "--check", "no_duplicate_write"],
        ),  # it holds, so no hunt ends early
    ):
        times = []
        for jobs in "12":
            options = [*size, "--jobs", jobs, "--cassette", f"{team}.program.jsonl"]
            output = ["--out", f"{team}-{command}-{jobs}"]
            times.append(
                time_command(*SIM, command, *options, *output, *get_scenario_arguments("program", team))
            )
        cells = [f"{each.wall:.1f} s, {each.cpu:.1f} s" for each in times]
        print(
            f"| {team}, {command} |",
            " | ".join(cells),
            f"| {times[0].wall / times[1].wall:.2f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measurement", choices=["cold", "runs", "jobs"])
    parser.add_argument("--team", action="append", choices=TEAMS)
    parser.add_argument("--count", type=int, help="rounds, or for `jobs` the runs of each command")
    parser.add_argument("--gap", type=float, default=0.0, help="seconds between the events of a stream")
    arguments = parser.parse_args()
    clear_environment()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if arguments.measurement == "jobs":
            record_teams(teams := arguments.team or TEAMS[:1], ["program"], [])
            print("| Wall time, CPU time | `--jobs 1` | `--jobs 2` | Ratio of wall times |")
            for team in teams:
                print_job_speedups(team, arguments.count or DEFAULT_RUNS)
            return
        record_teams(teams := arguments.team or TEAMS, FORMS, CONFIGURATIONS, arguments.gap)
        measure, count = (measure_cold_replays, 3) if arguments.measurement == "cold" else (measure_runs, 11)
        print_comparison({team: measure(team, arguments.count or count) for team in teams})


if __name__ == "__main__":
    main()
