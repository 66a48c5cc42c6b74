"""Each command and the Python API, on generated companies of 8 to 8,000 services.

    python benchmarks/scale.py [SERVICES ...]

Each cell is one fresh process, start to finish: its CPU time and its peak memory. The run is the event bus's
`platform` variant under the study's faults, with the scripted model.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

RUN = "event_bus --seed 6 --variant platform --set world=world/world.toml"
SIMULATE = "sim.simulate('event_bus', seed=6, variant='platform', overrides={'world': 'world/world.toml'})"
COMMANDS = {
    "sim.simulate": ["-c", f"import sim; {SIMULATE}"],
    "run": RUN,
    "run --record": f"{RUN} --record run.jsonl",
    "run --cassette": f"{RUN} --cassette run.jsonl",
    "run --record, no faults": f"{RUN} --faults none --record no_faults.jsonl",
    "replay": "replay run.jsonl",
    "explain": "explain run.jsonl",
    "diff": "diff run.jsonl no_faults.jsonl",
    "report": "report run.jsonl --out run.html",
    "trace": "trace run.jsonl --out run.otlp.json",
    "cassette list": "cassette list run.jsonl",
}


def measure_command(command, directory):
    arguments = ["-m", "sim", *command.split()] if isinstance(command, str) else command
    child = subprocess.Popen(
        [sys.executable, *arguments], cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    stderr = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == (1 if "diff" in arguments else 0), stderr.decode()
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {megabytes:.0f} MB"


def main():
    sizes = [int(argument) for argument in sys.argv[1:]] or [8, 80, 800, 8000]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directories = [Path(temporary_directory, str(size)) for size in sizes]
        for size, directory in zip(sizes, directories, strict=True):
            # In a child, because a forked process starts with its parent's peak memory.
            script = (
                f"import sim, pathlib; sim.write_world(sim.generate_world({size}), pathlib.Path('world'))"
            )
            directory.mkdir()
            measure_command(["-c", script], directory)
        print(f"{'services':<24}" + "".join(f"{size:>20,}" for size in sizes))
        for name, command in COMMANDS.items():
            print(
                f"{name:<24}"
                + "".join(f"{measure_command(command, directory):>20}" for directory in directories),
                flush=True,
            )


if __name__ == "__main__":
    main()
