"""Write the archives in `archives/` with the code of commit 3d867cf (release 0.1.0).

Run `python record_fixtures.py [GROUP...]` in an environment that has a checkout of that commit installed
with `pip install -e`. No archive holds a reply of a real model.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import tomli_w

import sim

RELEASE_COMMIT = "3d867cf"
CHECKOUT = Path(sim.__file__).parents[1]
DIRECTORY = Path(__file__).resolve().parent
MESSAGE_FAULTS = {
    "malformed": {},
    "misrouted": {},
    "duplicate": {},
    "broker_duplicate": {"kind": "duplicate", "by": "broker", "after": "3s"},
    "drop": {},
    "dropped_ack": {"kind": "drop", "what": "ack"},
    "delay": {},
    "crash": {},
    "crash_during_call": {"kind": "crash", "when": "during_call", "times": 2},
    "crash_after_work": {"kind": "crash", "when": "after_work"},
    "timed_crash": {"kind": "crash", "at": "4s", "agent": "*", "rate": 0.5},
    "orphaned": {"target": "risks.bookings-api"},
}
PROVIDER_FAULTS = {
    **{kind: {"rate": 0.4} for kind in ("rate_limited", "overloaded", "timeout", "stream_cut")},
    **{kind: {"rate": 0.4} for kind in ("truncated", "invalid_json", "refusal")},
    "outage": {"start": "0s", "until": "20s"},
    "shared_rate_limit": {"requests": 2, "per": "20s"},
}

LOOPBACK_OPTIONS = "--model anthropic --model-name loopback-fixture"
EXTRA_USAGE = {
    "cache write": {
        "cache_creation_input_tokens": 3000,
        "cache_read_input_tokens": 500,
        "cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000},
    },
    "server tool": {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 1}},
    "inference geo": {"inference_geo": "us"},
}


def run_cli(*arguments, exit_codes=(0, 1)):
    """Run `sim` with `arguments` and return its output. Exit if its exit code is not in `exit_codes`."""
    process = subprocess.run([sys.executable, "-m", "sim", *arguments], capture_output=True, text=True)
    if process.returncode not in exit_codes:
        sys.exit(f"sim {' '.join(arguments)} exited with {process.returncode}:\n{process.stderr}")
    return process.stdout


def record_case(name, command, **fields):
    """Record `command` to `name`.jsonl, and append its arguments, its runs and `fields` to `name`.json."""
    arguments = command.split()
    runs = json.loads(run_cli(*arguments, "--record", f"{name}.jsonl", "--json"))["runs"]
    case = {"arguments": arguments, "runs": runs, **fields}
    path = Path(f"{name}.json")
    cases = json.loads(path.read_text()) if path.exists() else []
    path.write_text(json.dumps([*cases, case]))


def record_scripted_streams(name, command):
    """Record `command` as `record_case` does, after its calls are already in the cassette.

    The release hashes a scripted stream's reply differently when it reads the reply from a cassette, so it
    cannot replay the run that first stores one. Only the second run is kept.
    """
    path = Path(f"{name}.jsonl")
    run_cli(*command.split(), "--record", path.name)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    record_case(name, command, scripted_runs=json.loads(run_cli(*command.split(), "--json"))["runs"])


def write_plans(faults):
    """Write one fault plan for each table in `faults`, and return the file names."""
    for name, table in faults.items():
        Path(f"{name}.toml").write_text(tomli_w.dumps({name: table}))
    return [f"{name}.toml" for name in faults]


def record_shipped():
    for path in sorted(CHECKOUT.glob("scenarios/*.toml")):
        record_case(path.stem, f"{path.stem} --seed 6")
    for path in sorted(CHECKOUT.glob("scenarios/incidents/*.toml")):
        record_case("incidents", f"incidents/{path.stem} --seed 6")
    run_cli("init", "starter")
    record_case("starter", "starter/scenario.toml --seed 6")
    record_case("hierarchy_blind", "hierarchy --seed 2 --set blind=true")
    for scenario, variants in {
        "hierarchy": ["by_team"],
        "plan_tree": ["flat_checked", "patch"],
        "shared_file": ["supervisor"],
    }.items():
        options = " ".join(f"--variant {variant}" for variant in variants)
        for path in sorted(CHECKOUT.glob(f"faults/{scenario}_*.toml")):
            record_case(f"{scenario}_plans", f"{scenario} --seed 1 {options} --faults {path.stem}")
    for name, faults in {"message_faults": MESSAGE_FAULTS, "provider_faults": PROVIDER_FAULTS}.items():
        for plan in write_plans(faults):
            record_case(name, f"event_bus --seed 3 --variant platform --faults {plan}")
    for seed in (1, 2):
        record_case("random_schedule", f"shared_file --seed {seed} --variant owner --set schedule=random")
    record_case("random_schedule", "event_bus --seed 1 --variant platform --set schedule=random")
    for seed in (1, 3, 4):
        record_case("draws", f"event_bus --seed {seed} --variant steward --draws 2")


@contextmanager
def serve_loopback():
    """Point the SDK at the release's test server, which answers with fixed text."""
    sys.path.insert(0, str(CHECKOUT / "tests"))
    import provider

    def build_reply(body):
        prompt = body["messages"][-1]["content"]
        if prompt in ("status 400", "status 413"):
            return provider.Rejection(int(prompt[-3:]), "prompt is too long")
        if "tools" in body and len(body["messages"]) == 1:
            thinking = {"type": "thinking", "thinking": "Read it first.", "signature": "dummy-signature"}
            return [thinking, {"type": "tool_use", "name": "read_file", "input": {"path": "a.txt"}}]
        return {"title": "fixture", "priority": 1} if "output_config" in body else "A loopback fixture reply."

    def build_message(reply, body, number, build_original=provider._message):
        message = build_original(reply, body, number)
        message["usage"] |= EXTRA_USAGE.get(str(body["messages"][-1]["content"]), {})
        return message

    with (
        mock.patch.object(provider, "_message", build_message),
        provider.Provider(build_reply, latency=0.01, gap=0.001) as server,
        server.in_environment(),
    ):
        yield


def copy_programs():
    shutil.copytree(DIRECTORY / "programs", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*"))


def record_programs():
    copy_programs()
    record_scripted_streams("sdk_calls", "sdk_calls.toml --seed 1")
    record_scripted_streams("sdk_calls", "sdk_calls.toml --seed 2 --set schedule=random")
    for plan in write_plans(PROVIDER_FAULTS):
        record_scripted_streams("stream_faults", f"streams.toml --seed 1 --faults {plan}")
    record_case("effects", "effects.toml --seed 1")
    for plan in write_plans({name: MESSAGE_FAULTS[name] for name in ("duplicate", "crash_after_work")}):
        record_case("repeated_effects", f"effects.toml --seed 1 --faults {plan}")
    record_case("credentials", "credentials.toml --seed 1")
    run_cli("error.toml", "--record", "error.jsonl", exit_codes=[1])
    with serve_loopback():
        record_case("loopback", f"sdk_calls.toml --seed 1 {LOOPBACK_OPTIONS}")
        record_case("loopback", f"streams.toml --seed 1 --faults stream_cut.toml {LOOPBACK_OPTIONS}")
        record_case("loopback_usage", f"usage.toml --seed 1 {LOOPBACK_OPTIONS}")
    Path("effects.log").unlink()


def record_sweeps():
    copy_programs()
    write_plans({"duplicate": {}})
    commands = {
        "matrix": "event_bus --variant nobody --variant platform --matrix matrix.toml "
        "--predictions predictions.toml",
        "user_code": "sdk_calls.toml",
        "stand_ins": "effects.toml --faults duplicate.toml",
        "credentials": "credentials.toml",
        "scripted_cassette": "refunds --draws 2 --record scripted_calls.jsonl",
        "real_effects": "effects.toml --record effect_calls.jsonl",
        "loopback_cassette": f"usage.toml --record loopback_calls.jsonl {LOOPBACK_OPTIONS}",
    }
    arguments = {
        name: f"sweep {text} --seeds 1-3 --jobs 1 --out {name}".split() for name, text in commands.items()
    }
    with serve_loopback():
        for sweep_arguments in arguments.values():
            run_cli(*sweep_arguments, exit_codes=[0])
    Path("sweeps.json").write_text(json.dumps(arguments))
    Path("effects.log").unlink()


def clear_metadata(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_archive(group):
    """Pack the working directory into the archive of `group`. Exit if a file has an absolute local path."""
    paths = sorted(path for path in Path().rglob("*") if path.is_file())
    for path in paths:
        if any(str(directory) in path.read_text() for directory in (Path.cwd(), CHECKOUT, sys.prefix)):
            sys.exit(f"{path} contains a local path")
    with tarfile.open(DIRECTORY / "archives" / f"{group}.tar.xz", "w:xz") as archive:
        for path in paths:
            archive.add(path, filter=clear_metadata)


GROUPS = {"shipped": record_shipped, "programs": record_programs, "sweeps": record_sweeps}


def main():
    if not (CHECKOUT / "sim" / "lab").is_dir():  # later commits have no such package
        sys.exit(f"the installed `sim` must be commit {RELEASE_COMMIT}, got {CHECKOUT}")
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")):
            del os.environ[name]
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    for group in sys.argv[1:] or GROUPS:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            GROUPS[group]()
            write_archive(group)


if __name__ == "__main__":
    main()
