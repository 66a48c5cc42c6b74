"""The CPU time of the first run and of one more run in a sweep, for programs that were not written as benchmarks.

Those of tests/frameworks use the scripted model. Those of benchmarks/bugs replay a rule-based one.
"""

import os
import shutil
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from run_timers import clear_environment, prepare_sweep, time_runs

from sim.workers.processes import WorkerProcesses

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "benchmarks/bugs"))
from run import PROGRAMS, Recording  # noqa: E402

FRAMEWORKS = (
    "anthropic",
    "openai_chat",
    "openai_responses",
    "gemini",
    "langgraph",
    "openai_agents",
    "fastapi",
)
BUGS = (
    "crash_resume",
    "incomplete_stream",
    "lost_update",
    "nested_retries",
    "orphaned_tool_call",
    "wiped_memory",
)
WARM_UP_COUNT, RUN_COUNT = 3, 10


def print_times(program, directory, cassette=None):
    initializer = partial(prepare_sweep, directory, ["python", program.name], cassette)
    with closing(WorkerProcesses(initializer)) as worker:
        seconds = worker.run_batch(time_runs, range(WARM_UP_COUNT + RUN_COUNT)).results
    print(
        f"| {program.name} | {seconds[0] * 1000:,.0f} ms | {median(seconds[WARM_UP_COUNT:]) * 1000:,.0f} ms |",
        flush=True,
    )


def main():
    print("| Program | First run | One more run |")
    with tempfile.TemporaryDirectory() as directory:
        clear_environment()
        for name in FRAMEWORKS:
            program = ROOT / f"tests/frameworks/programs/{name}_app.py"
            shutil.copy(program, directory)
            print_times(program, directory)
        # Like an Azure user's `load_dotenv()`, this sets a variable that the SDK reads on import.
        program = Path(directory, "openai_agents_dotenv.py")
        first_line = 'import os; os.environ["OPENAI_API_VERSION"] = "2024-10-21"\n'
        program.write_text(first_line + Path(directory, "openai_agents_app.py").read_text())
        print_times(program, directory)
        for name in BUGS:
            recording = Recording(PROGRAMS[name], [], Path(directory, name))
            os.environ.update(recording.environment)
            print_times(PROGRAMS[name], recording.directory, "calls.jsonl")


if __name__ == "__main__":
    main()
