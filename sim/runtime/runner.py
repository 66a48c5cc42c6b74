"""Executes one run, isolated from the others: scenario + seed + recorded replies -> journal."""

import copy
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
lazy from tempfile import TemporaryDirectory

from msgspec.structs import replace

from sim.errors import BadInput
from sim.exchange.gateway import SaltAdded
from sim.exchange.source import Source
from sim.llm.api_keys import PLACEHOLDER_KEY
from sim.recording.redaction import Redactor
from sim.recording.versions import get_versions
from sim.runtime.packed_result import PackedResult
from sim.runtime.program import Program
from sim.runtime.result import RunResult
from sim.runtime.simulation import simulate_run
lazy from sim.filesystem import FileLayer, flush_open_files
lazy from sim.runtime.isolation.child import call_isolated
lazy from sim.runtime.isolation.fork import ChildExited, Send
lazy from sim.runtime.isolation.preload import unload_stale_modules
lazy from sim.runtime.key_variables import track_key_variables
lazy from sim.runtime.services.exit_handlers import install_exit_proxies
lazy from sim.runtime.services.streams import Terminal, install_stream_proxies
lazy from sim.runtime.services.supervisor import ServiceSupervisor

# A tracer draws random ids and runs `git`, so a run would depend on these, although its uploads are discarded.
# An empty variable counts as unset for LangSmith, and as set for `load_dotenv`.
_TRACING_VARIABLES = (
    "LANGSMITH_TRACING",
    "LANGSMITH_TRACING_V2",
    "LANGCHAIN_TRACING",
    "LANGCHAIN_TRACING_V2",
)


class FileOptions(NamedTuple):
    """What to do with the files that a run reads and writes. See `FileLayer` for the other fields."""

    save_directory: Path | None = None  # receives the files that the run wrote
    requires_inputs: bool = False  # it is an error if an input changes during the run
    code_directory: Path | None = None
    code_files: tuple[Path, ...] = ()
    output_paths: tuple[Path | None, ...] = ()


def execute_run(
    program: Program,
    seed: int,
    source: Source,
    terminal: Terminal | None = None,
    files: FileOptions | None = None,
) -> RunResult:
    """Run `program` with `seed`, with external calls answered by `source`, and return its result.

    Services use the streams of `terminal`. `files` applies to code from the user's files, which writes to a
    private layer. Whatever stops the run early is the result's `error`, except `BadInput`, `GaveOut` and
    `KeyboardInterrupt`, which are raised.
    """
    source.unstored_run_count += 1
    while True:
        if program.has_user_files:
            result = _execute_user_files(
                program, seed, source, terminal or Terminal(), files or FileOptions()
            )
        else:
            result = simulate_run(
                program, seed, source, Redactor("" if program.has_user_code else PLACEHOLDER_KEY)
            )
        if not isinstance(result.error, SaltAdded):
            return result
        if terminal:
            terminal.skip_shown_output()


def _execute_user_files(
    program: Program, seed: int, source: Source, terminal: Terminal, files: FileOptions
) -> RunResult:
    redactor = Redactor()
    is_network_blocked = bool(program.scenario.services) and not source.is_live and source.effects == "never"

    def execute_on_layer(send: Send | None) -> RunResult:
        with (
            track_key_variables(source) as key_variables,
            FileLayer(
                directory,
                code_directory=files.code_directory,
                code_files=files.code_files,
                output_paths=[*files.output_paths, source.cassette.path if source.cassette else None],
            ) as layer,
        ):
            if send and program.scenario.services:
                result = _execute_services(program, seed, source, redactor, terminal, send)
            else:
                result = simulate_run(program, seed, source, redactor)
        if send:
            flush_open_files()
        if files.save_directory and not isinstance(result.error, SaltAdded):
            layer.save(files.save_directory)
        result = copy.replace(
            result,
            written_files=layer.written_paths,
            versions=get_versions(),
            key_variables=tuple(sorted(key_variables)),
        )
        if files.requires_inputs or source.records:
            # Outside a sweep, a real effect may change a file that the run has read.
            with suppress(*[BadInput] * (not files.requires_inputs)):
                result = copy.replace(result, inputs=layer.inputs)
        return result

    def execute_in_child(send: Send) -> PackedResult:
        os.environ.update(dict.fromkeys(_TRACING_VARIABLES, ""))
        return PackedResult.pack(execute_on_layer(send))

    terminal.start_run()
    with TemporaryDirectory(prefix="sim-", ignore_cleanup_errors=True) as directory:
        if not program.is_forked:
            return execute_on_layer(None)
        try:
            packed_result = call_isolated(execute_in_child, source, redactor, terminal, is_network_blocked)
        except ChildExited as error:
            return RunResult(program.scenario, seed, source.name, [], error=error)
    return packed_result.unpack(source)


def _execute_services(
    program: Program, seed: int, source: Source, redactor: Redactor, terminal: Terminal, send: Send
) -> RunResult:
    services = ServiceSupervisor(program.scenario, terminal, partial(send, "output"), redactor)
    os.dup2(2, 1)  # what native code prints must not corrupt the results of `sim`
    services.prepare_imports(unload_stale_modules)
    with install_stream_proxies(), install_exit_proxies():
        result = simulate_run(program, seed, source, redactor, services)
    scenario = replace(result.scenario, services=services.get_settings())
    return copy.replace(result, scenario=scenario, stderr=redactor.redact("".join(services.console.stderr)))
