"""`sim cassette list|show|prune|update|diff`"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import msgspec

from sim.cli import options
from sim.duration import SECOND_NS
from sim.errors import BadInput
from sim.llm.providers import find_provider
from sim.recording.call import Call
from sim.recording.cassette import Cassette, RunLine
from sim.recording.cassette.prune import find_used_keys, plan_pruning, prune_cassette
from sim.recording.redaction import Redactor
from sim.recording.request_diff import format_body, format_outline
from sim.report.text import format_source_label
from sim.text import escape_controls
lazy from sim.cli.cassette_diff import execute as execute_diff
lazy from sim.cli.cassette_update import execute as execute_update

_SHORT_HASH_LENGTH = 12
_TARGET_WIDTH = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions of this command, and their options, to `parser`."""
    actions = parser.add_subparsers(required=True, dest="action_name", metavar="ACTION")
    parsers = {}
    for name, action, description in [
        ("list", _list_calls, "list the runs and the calls"),
        ("show", _show_call, "print one call's request and reply"),
        ("prune", _prune_calls, "list the calls that only superseded runs used, and with --yes delete them"),
    ]:
        parsers[name] = actions.add_parser(
            name, help=description, description=description, allow_abbrev=False
        )
        parsers[name].add_argument(
            "file", type=options.resolve_cassette_path, metavar="FILE", help="a cassette"
        )
        parsers[name].set_defaults(action=action)
    parsers["show"].add_argument(
        "call", metavar="CALL", help="its number in the list, or a prefix of its key"
    )
    parsers["show"].add_argument("--json", action="store_true", help="print them as JSON")
    add = parsers["prune"].add_argument
    add("--yes", action="store_true", help="delete them")
    add("--drop-run", type=int, action="append", default=[], metavar="N", help="also delete this run")
    add(
        "--drop-unused",
        action="store_true",
        help="also delete the calls of sweeps, hunts and interrupted recordings",
    )
    for name, add_options, description in [
        (
            "update",
            _add_update_options,
            "record the runs again on today's code, asking only for missing calls",
        ),
        ("diff", _add_diff_options, "show the changed prompts, replies, tool calls, tokens and cost"),
    ]:
        add_options(actions.add_parser(name, help=description, description=description, allow_abbrev=False))


def _add_update_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a cassette")
    options.add_model_options(parser)
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a setting, such as the budget",
    )
    add("--scenario", metavar="FILE", help="take the settings from this file (default: the recorded one)")
    add("--dry-run", action="store_true", help="only say how many calls are expected")
    add("--accept-failures", action="store_true", help="also record a run with a new error or failed check")


def _add_diff_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", type=options.resolve_cassette_path, nargs="?", metavar="A", help="the old cassette")
    add("b", type=options.resolve_cassette_path, nargs="?", metavar="B", help="the new cassette")
    add("--json", action="store_true", help="print each changed text in full, as JSON")
    add("--git", nargs=argparse.REMAINDER, help="take the arguments that git gives an external diff driver")


def execute(arguments: argparse.Namespace) -> int:
    """Perform the action in `arguments`, and return the exit code."""
    if arguments.action_name == "update":
        return execute_update(arguments)
    if arguments.action_name == "diff":
        return execute_diff(arguments)
    arguments.action(Cassette.open(arguments.file), arguments)
    return 0


def _list_calls(cassette: Cassette, arguments: argparse.Namespace) -> None:
    runs = list(cassette.iter_runs())
    _print_line(f"Model: {format_source_label(cassette.label)}")
    for number, (_, run) in enumerate(runs, 1):
        _print_line(f"run {number}: {_describe_run(run)}")
    used_keys = find_used_keys(cassette, runs).intersection(cassette.keys())
    _print_calls(cassette, cassette.keys(), used_keys)
    _print_line(f"Calls: {len(cassette):,}, of which a recorded run used {len(used_keys):,}.")


def _show_call(cassette: Cassette, arguments: argparse.Namespace) -> None:
    call = _find_call(cassette, arguments.call)
    request, reply = Redactor().redact([call.request, call.reply])  # format 1 may hold credentials
    if arguments.json:
        fields = {name: getattr(call, name) for name in ("key", "agent", "latency_ns")}
        options.print_json({"model": cassette.label, **fields, "request": request, "reply": reply})
        return
    _print_line(f"Model: {format_source_label(cassette.label)}")
    _print_line(f"Call {call.key}: {call.agent}, draw {call.draw}, {' '.join((call.endpoint, *call.betas))}")
    _print_line(f"\n--- request\n{format_body(request, format_outline)}")
    _print_line(
        f"\n--- reply, after {call.latency_ns / SECOND_NS:.2f} s\n{format_body(reply, format_outline)}"
    )


def _prune_calls(cassette: Cassette, arguments: argparse.Namespace) -> None:
    drop_runs = set(arguments.drop_run)
    plan = plan_pruning(cassette, drop_runs, arguments.drop_unused)
    if not (plan.dropped_keys or plan.dropped_run_count):
        _print_line(
            "Nothing to prune." if plan.retained_keys else "Nothing to prune: a recorded run used every call."
        )
    elif arguments.yes:
        plan = prune_cassette(cassette.path, drop_runs, arguments.drop_unused)
        _print_line(f"Calls deleted: {len(plan.dropped_keys):,}. Runs deleted: {plan.dropped_run_count}.")
    else:
        _print_line(f"Model: {format_source_label(cassette.label)}")
        _print_calls(cassette, plan.dropped_keys, set())
        _print_line(
            f"Calls to delete: {len(plan.dropped_keys):,} of {len(cassette):,}. Runs: {plan.dropped_run_count}."
        )
        _print_line("Nothing has changed. Add --yes to delete them.")
    if plan.retained_keys:
        _print_line(
            f"Calls kept because a sweep, a hunt or an interrupted recording may need them: "
            f"{len(plan.retained_keys):,}. --drop-unused deletes them too."
        )


def _find_call(cassette: Cassette, name: str) -> Call:
    keys = cassette.keys()
    is_number = name.isdecimal() and len(name) < 8 and 0 < int(name) <= len(keys)
    matches = [keys[int(name) - 1]] if is_number else [key for key in keys if key.startswith(name.lower())]
    if len(matches) != 1 or (call := cassette.find_call(matches[0])) is None:
        raise BadInput(f"{cassette.path}: {len(matches)} calls match `{name}`. See `sim cassette list`.")
    return call


def _describe_run(run: RunLine) -> str:
    scenario = msgspec.json.decode(run.scenario)
    names = [str(scenario.get(key)) for key in ("name", "variant")] if isinstance(scenario, dict) else []
    error = [f"ended with {run.error}"] if run.error else []
    return ", ".join([*names, f"seed {run.seed}", f"digest {run.digest[:_SHORT_HASH_LENGTH]}", *error])


def _format_target(method: str, name: str) -> str:
    """A `name` that does not fit beside `method` keeps its end, which has a URL's path."""
    width = max(_TARGET_WIDTH - len(f"{method} ".lstrip()), 4)
    return f"{method} {name if len(name) <= width else '...' + name[3 - width :]}".strip()


def _print_calls(cassette: Cassette, keys: Iterable[str], used_keys: set[str]) -> None:
    """The columns have fixed widths, so that a long list starts at once and suits `grep`."""
    format_row = "{:>6}  {:<12}  {:<18}  {:<32}  {:>4}  {:>8}  {:>7}  {}".format
    numbers = {key: number for number, key in enumerate(cassette.keys(), 1)}
    _print_line(format_row("call", "key", "agent", "asked", "draw", "seconds", "tokens", "in a run"))
    for call in filter(None, map(cassette.find_call, keys)):
        request, provider = call.request, find_provider(call.endpoint)
        names = [str(request[field]) for field in ("model", "function", "url") if field in request]
        target = _format_target(str(request.get("method", "")), " ".join(names)) or call.endpoint
        tokens = (
            sum(usage.tokens for usage in call.usage or [provider.get_usage(call.reply)]) if provider else 0
        )
        cells = [
            call.key[:_SHORT_HASH_LENGTH],
            call.agent,
            target,
            call.draw,
            f"{call.latency_ns / SECOND_NS:.2f}",
            f"{tokens:,}",
        ]
        _print_line(
            format_row(numbers[call.key], *cells, "yes" if call.key in used_keys else "no").replace("\n", " ")
        )


def _print_line(text: str) -> None:
    print(escape_controls(text))
