"""What a parent builds for its children gives the runs that they would have had without it."""

import json
import subprocess
import sys

import pytest

# With `stock`, the parent repeats no call and keeps no result, so each child builds what it needs.
RUNS = """
import contextlib, json, sys, sim
from sim.runtime import simulation
from sim.runtime.isolation import child
if sys.argv[1] == "stock":
    child.fill_caches = child.merge_results = lambda *_: None
    child.LIBRARY_CACHES = simulation.LIBRARY_CACHES = contextlib.nullcontext()
for faults in json.loads(sys.argv[2]):
    result = sim.simulate(["python", "app.py"], faults=faults)
    print(json.dumps([result.digest, result.services["main"].stdout, result.stderr]))
"""
# It reports on stderr, which is not in the digest, whether this run had to build schemas.
CLIENTS = """
import sys, anthropic, openai
from anthropic._models import _CachedTypeAdapter as adapters
from openai.types.chat import ChatCompletion

miss_count = adapters.cache_info().misses
print(ChatCompletion.__pydantic_complete__, file=sys.stderr)
options = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}
calls = [
    lambda: anthropic.Anthropic().messages.create(max_tokens=99, **options),
    lambda: list(anthropic.Anthropic().messages.create(max_tokens=99, stream=True, **options))[0],
    lambda: openai.OpenAI().chat.completions.create(**options),
    lambda: list(openai.OpenAI().responses.create(model="any", input="Hello", stream=True))[-1],
]
for call in calls:
    try:
        print(repr(reply := call()), reply.model_dump_json())
    except Exception as error:
        print(repr(error))
print(adapters.cache_info().misses == miss_count, file=sys.stderr)
"""
FAULT_KINDS = ["rate_limited", "overloaded", "stream_cut", "refusal", "truncated"]


def run_in_order(mode, plans):
    command = [sys.executable, "-W", "ignore", "-c", RUNS, mode, json.dumps(plans)]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(autouse=True)
def fix_hash_seed(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")


def test_prebuilt_schemas_give_stock_results_under_faults(write_files):
    write_files(CLIENTS)
    plans = [{}, {}, {}, *({kind: {"rate": 0.6}} for kind in FAULT_KINDS)]
    stock, warm = run_in_order("stock", plans), run_in_order("warm", plans)
    assert [run[:2] for run in warm] == [run[:2] for run in stock]
    assert len({digest for digest, _, _ in warm}) == 1 + len(FAULT_KINDS)
    assert (stock[2][2].split(), warm[2][2].split()) == (["False", "False"], ["True", "True"])


def test_third_run_copies_reply_that_earlier_runs_constructed(write_files):
    write_files("""
        import anthropic
        construct = anthropic.types.Message.construct
        anthropic.types.Message.construct = lambda **fields: print("constructed") or construct(**fields)
        anthropic.Anthropic().messages.create(model="any", max_tokens=9, messages=[{"role": "user", "content": "Hi"}])
    """)
    assert [stdout for _, stdout, _ in run_in_order("warm", [{}] * 3)] == ["constructed\n"] * 2 + [""]


def test_pattern_that_warns_does_so_in_every_run(write_files):
    write_files("""
        import re, warnings
        print([key[1] for key in re._cache if key[1] in ("a+b", "[[a]")])
        with warnings.catch_warnings(record=True) as caught:
            re.compile("a+b"), re.compile("[[a]")
        print(len(caught))
    """)
    assert [stdout for _, stdout, _ in run_in_order("warm", [{}, {}])] == ["[]\n1\n", "['a+b']\n1\n"]


def test_deferred_model_of_user_is_not_imported_by_parent(write_files):
    model = """
        import pydantic
        print("imported")
        class Order(pydantic.BaseModel, defer_build=True):
            count: int
    """
    write_files(
        "import orders; print(orders.Order.__pydantic_complete__, orders.Order(count=1))",
        {"orders.py": model},
    )
    assert [stdout for _, stdout, _ in run_in_order("warm", [{}] * 3)] == ["imported\nFalse count=1\n"] * 3


def test_untested_pydantic_version_is_not_prebuilt(write_files):
    write_files("""
        import sys, pydantic.version
        pydantic.version.VERSION = "3.0"
        from anthropic.types import Usage
        print(Usage.__pydantic_complete__)
        Usage(input_tokens=1, output_tokens=1)
    """)
    assert [stdout for _, stdout, _ in run_in_order("warm", [{}] * 2)] == ["False\n"] * 2


def test_deferred_types_are_preloaded_after_unsafe_library(write_files):
    library = "import threading, time; threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    app = """
        import sys, anthropic
        sys.path.append("site-packages")
        print("threaded" in sys.modules, "anthropic.types.model_info" in sys.modules)
        import threaded
        anthropic.types.ModelInfo
    """
    write_files(app, {"site-packages/threaded.py": library})
    assert [stdout for _, stdout, _ in run_in_order("warm", [{}] * 2)] == ["False False\n", "False True\n"]
