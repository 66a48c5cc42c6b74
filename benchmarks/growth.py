"""Each command and Python entry point, on an agent whose transcript grows, at a usual size and at ten times it.

    python benchmarks/growth.py [--layout line] [--only NAME] [TURNS ...]

Each cell is one new process: its CPU time with its children's, and the peak memory of the largest. Ten times the
turns send a hundred times the bytes. The model is scripted.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = "python transcript.py {turns} {layout}"
COMMANDS = {
    "run --record": f"run --record run.jsonl -- {PROGRAM}",
    "run": f"run -- {PROGRAM}",
    "run --cassette": f"run --cassette run.jsonl -- {PROGRAM}",
    "run --record, another seed": f"run --seed 1 --record other.jsonl -- {PROGRAM}",
    "replay": "replay run.jsonl",
    "sweep, 2 runs": f"sweep --seeds 1-2 --jobs 1 --draws 1 --cassette run.jsonl --out sweep -- {PROGRAM}",
    "hunt, 2 runs": f"hunt --runs 2 --jobs 1 --cassette run.jsonl -- {PROGRAM}",
    "explain": "explain run.jsonl",
    "diff": "diff run.jsonl other.jsonl",
    "report": "report run.jsonl --out run.html",
    "trace": "trace run.jsonl --out trace.json",
    "trace --content": "trace run.jsonl --content --out content.json",
    "cassette list": "cassette list run.jsonl",
    "cassette diff": "cassette diff run.jsonl other.jsonl",
    "cassette prune": "cassette prune run.jsonl",
    "sim.simulate": f"sim.simulate('{PROGRAM}'.split())",
    "sim.replay, calls": "sim.replay('run.jsonl')[0].calls()",
    "sim.explain": "sim.explain('run.jsonl')",
    "sim.read_sweep": "sim.read_sweep('sweep')",
}
OUTPUTS = ("run.jsonl", "run.html", "content.json")
RESULT_EXIT_CODES = (0, 1, 4)  # a difference, or a hunt that is inconclusive, is a result


def measure_command(command, directory):
    words = (
        ["-c", f"import sim; {command}"] if command.startswith("sim.") else ["-m", "sim", *command.split()]
    )
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, *words], cwd=directory, env=environment, text=True, **streams
    ) as child:
        stderr = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    exit_codes = RESULT_EXIT_CODES if {"diff", "hunt"} & {*words} else (0,)
    assert os.waitstatus_to_exitcode(status) in exit_codes and "Traceback" not in stderr, stderr
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss / 1024:.0f} MB"


def print_row(name, cells):
    print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("turns", type=int, nargs="*", default=[30, 300])
    parser.add_argument(
        "--layout", choices=["lines", "line"], default="lines", help="`line` has no line breaks"
    )
    parser.add_argument("--only", action="append", choices=COMMANDS, help="measure this after the recording")
    arguments = parser.parse_args()
    names = ["run --record", *arguments.only] if arguments.only else COMMANDS
    with tempfile.TemporaryDirectory() as root:
        directories = {turns: Path(root, str(turns)) for turns in arguments.turns}
        for directory in directories.values():
            shutil.copytree(Path(__file__).with_name("programs"), directory)
        print_row("Turns", map(str, directories))
        for name in names:
            commands = {
                path: COMMANDS[name].format(turns=turns, layout=arguments.layout)
                for turns, path in directories.items()
            }
            print_row(name, [measure_command(command, path) for path, command in commands.items()])
        for name in OUTPUTS:
            paths = [directory / name for directory in directories.values()]
            if all(map(Path.exists, paths)):
                print_row(f"Size of {name}", [f"{path.stat().st_size / 1e6:.2f} MB" for path in paths])


if __name__ == "__main__":
    main()
