"""Record each program, hunt its buggy and fixed versions, and compare with random fault injection."""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import servers

PROGRAMS = {path.stem: path for path in sorted(Path(__file__).resolve().parent.glob("*/*.py"))}
HUNTS = {"buggy": ("buggy", []), "random": ("buggy", ["--strategy=random"]), "fixed": ("fixed", [])}
COLUMNS = ["program", "hunt", "seed", "exit code", "failed check", "faults", "runs", "wall s", "CPU s"]


class Hunt(NamedTuple):
    exit_code: int
    check: str
    fault_kinds: str
    run_count: int  # until the first failure, if there is one
    wall_seconds: float
    cpu_seconds: float


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Recording:
    """One version of a program, recorded with `seed` in `directory` against a server that is then stopped."""

    def __init__(self, program, arguments, directory, seed=0):
        directory.mkdir(parents=True)
        shutil.copy(program, directory)
        self.directory, self.command = directory, [f"--seed={seed}", "--", "python", program.name, *arguments]
        with servers.serve_http() as url:
            # Only these variables are inherited, so no real credential or provider setting applies.
            self.environment = {name: os.environ[name] for name in ("PATH", "HOME")} | {
                "API_URL": url,
                "MCP_SCRIPT": servers.__file__,
                "ANTHROPIC_BASE_URL": url,
                "ANTHROPIC_API_KEY": "dummy-anthropic-key",
                "OPENAI_BASE_URL": f"{url}/v1",
                "OPENAI_API_KEY": "dummy-openai-key",
                "OPENAI_AGENTS_DISABLE_TRACING": "1",
            }
            process = self.run_sim("run", "--live", "--model-name=loopback-fake", "--record=calls.jsonl")
        if process.returncode:
            raise RuntimeError(f"recording {directory} failed:\n{process.stdout}{process.stderr}")

    def run_sim(self, *arguments):
        return subprocess.run(
            [sys.executable, "-m", "sim", *arguments, *self.command],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def run_hunt(self, name, *options):
        """Hunt with its own `--out` directory, so that it cannot start from another hunt's saved failure."""
        start_time, start_cpu_seconds = time.monotonic(), get_child_cpu_seconds()
        process = self.run_sim("hunt", "--cassette=calls.jsonl", "--json", f"--out={name}", *options)
        seconds = (
            round(time.monotonic() - start_time, 1),
            round(get_child_cpu_seconds() - start_cpu_seconds, 1),
        )
        (self.directory / f"{name}.json").write_text(process.stdout)
        if not process.stdout:
            raise RuntimeError(f"the hunt in {self.directory} exited {process.returncode}:\n{process.stderr}")
        report = json.loads(process.stdout)
        if not report["failures"]:
            return Hunt(process.returncode, "-", "-", report["hunts"][0]["runs"], *seconds)
        failure = min(report["failures"], key=lambda failure: failure["found_in_run"])
        kinds = ", ".join(failure["faults"])
        checks = ", ".join(each["check"] or "error" for each in report["failures"])
        return Hunt(process.returncode, checks, kinds, failure["found_in_run"], *seconds)


def measure_program(program, directory, seed, hunts, options):
    """Yield the name and the result of each of `hunts`. The hunts of the buggy version share a recording."""
    recordings = {}
    for name in hunts:
        version, strategy_options = HUNTS[name]
        if version not in recordings:
            recordings[version] = Recording(
                program, ["--fixed"] * (version == "fixed"), directory / version, seed
            )
        yield name, recordings[version].run_hunt(name, *strategy_options, *options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", choices=[*PROGRAMS, "development", "held_out"], metavar="NAME")
    add("--hunts", nargs="+", choices=HUNTS, default=list(HUNTS), help="the hunts to run (default: all)")
    add("--seeds", nargs="+", type=int, default=[0], help="repeat each hunt with these seeds (default: 0)")
    add("--jobs", type=int, help="the processes of each hunt (default: that of `sim hunt`)")
    add("--runs", type=int, help="the run limit of each hunt (default: that of `sim hunt`)")
    add("--out", type=Path, help="a new directory in which to keep cassettes and hunt reports")
    arguments = parser.parse_args()
    options = [f"--{name}={value}" for name in ("jobs", "runs") if (value := getattr(arguments, name))]
    print("Model: loopback-fake (rules, not a real model)\n")
    print("", *COLUMNS, "\n" + "|---" * len(COLUMNS) + "|", sep="|")
    exit_code = 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        for (name, program), seed in product(PROGRAMS.items(), arguments.seeds):
            if arguments.names and not {name, program.parent.name} & set(arguments.names):
                continue
            directory = Path(arguments.out or temporary_directory, name, str(seed))
            try:
                for hunt_name, hunt in measure_program(program, directory, seed, arguments.hunts, options):
                    print("", name, hunt_name, seed, *hunt, "", sep="|", flush=True)
            except RuntimeError as error:
                print(error, file=sys.stderr)
                exit_code = 1
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
