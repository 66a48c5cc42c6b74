"""Measure the wall time of whole commands, as multiples of `python -c "import asyncio"`."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

REPEAT_COUNT = 15
SIM_COMMAND = [sys.executable, "-m", "sim"]
COMMANDS = {
    "import asyncio": [sys.executable, "-c", "import asyncio"],
    "sim event_bus --seed 6": [*SIM_COMMAND, "event_bus", "--seed", "6"],
    "sim event_bus --seed 6 --json": [*SIM_COMMAND, "event_bus", "--seed", "6", "--json"],
    "sim replay": [*SIM_COMMAND, "replay", "event_bus_seed6"],
}


def main() -> None:
    seconds = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as directory:
        # Compiled modules are cached, as they are after an install. The first round fills the cache.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": directory, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(REPEAT_COUNT + 1):
            for name, command in COMMANDS.items():
                start = time.perf_counter()
                subprocess.run(command, check=True, capture_output=True, cwd=directory, env=environment)
                seconds[name].append(time.perf_counter() - start)
    baseline_seconds = median(seconds["import asyncio"][1:])
    for name, samples in seconds.items():
        print(
            f"{name:<34}{median(samples[1:]) * 1000:7.0f} ms {median(samples[1:]) / baseline_seconds:6.1f}x"
        )


if __name__ == "__main__":
    main()
