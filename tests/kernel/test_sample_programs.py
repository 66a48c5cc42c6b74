import json
import os
import subprocess
import sys

import pytest
import sample_programs

ENVIRONMENTS = [
    {"PYTHONHASHSEED": "1", "TZ": "UTC"},
    {"PYTHONHASHSEED": "2", "TZ": "JST-9", "PYTHONMALLOC": "malloc"},
    {"PYTHONHASHSEED": "3", "TZ": "EST5EDT"},
]


@pytest.fixture(scope="module")
def results():
    processes = [
        subprocess.Popen(
            [sys.executable, sample_programs.__file__, str(layout)],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
        )
        for layout, environment in enumerate(ENVIRONMENTS)
    ]
    try:
        return [json.loads(process.communicate(timeout=120)[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("name", sample_programs.PROGRAMS)
def test_result_is_reproducible_across_processes(results, name):
    first, *others = [result for process in results for result in process[name]]
    _, is_expected = sample_programs.PROGRAMS[name]
    assert is_expected(first), first
    assert others == [first] * 5
