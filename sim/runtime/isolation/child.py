"""Executes user code in a child of this process, and takes over what the child has spent and learned."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from sim.exchange.source import Source
from sim.filesystem import FILE_PATCHES
from sim.kernel import PATCHES
from sim.llm.sdk_hooks import block_live_calls
from sim.net.backstop import block_real_network
from sim.recording.redaction import Redactor
from sim.result_cache import merge_results, new_results
from sim.runtime.isolation.caches import add_calls, fill_caches, observe_caches
from sim.runtime.isolation.deferred_imports import DEFERRED_IMPORTS
from sim.runtime.isolation.fork import Send, call_in_child
from sim.runtime.isolation.import_observer import Imports
from sim.runtime.isolation.preload import (
    add_imports,
    observe_imports,
    preload_libraries,
    scan_host_modules,
)
from sim.runtime.library_caches import LIBRARY_CACHES
from sim.runtime.services.streams import Terminal


def call_isolated[T](
    function: Callable[[Send], T],
    source: Source,
    redactor: Redactor,
    terminal: Terminal,
    is_network_blocked: bool = False,
) -> T:
    """Return `function(send)`, called in a child of this process after it has preloaded the known libraries.

    The changes that the child makes to `source`, `redactor` and `terminal` are merged into them, even if it is
    interrupted. `send("output", ...)` calls `terminal.show_output`. With `is_network_blocked`, native code
    cannot connect, in the child or while preloading. Raise as `call_in_child` does.
    """
    imports: Imports = {}
    missed_calls: list[bytes] = []

    def call_function(send: Send) -> T:
        source._on_spend = partial(send, "spend")
        if is_network_blocked:
            block_real_network()
        with observe_imports(imports, partial(send, "exit", 1)), observe_caches(missed_calls):
            return function(send)

    def send_state(send: Send) -> None:
        source.stop_live_thread()
        send(
            "state",
            (
                source.get_child_state(),
                redactor.secrets,
                terminal.stdin,
                imports,
                missed_calls,
                new_results,
            ),
        )

    def merge_state(state: Any) -> None:
        source_state, secrets, terminal.stdin, child_imports, child_calls, results = state
        source.merge_child_state(source_state)
        redactor.redact({"secrets": secrets})  # so that no error message shows them
        add_imports(child_imports)
        add_calls(child_calls)
        merge_results(results)

    def merge_spend(spend: Any) -> None:
        source.spend = spend  # the child may die before it sends its state
        if source._on_spend:
            source._on_spend(spend)

    source.stop_live_thread()
    # A library binds the same patched functions here as it would in a run.
    with PATCHES, FILE_PATCHES, DEFERRED_IMPORTS, LIBRARY_CACHES, block_live_calls(source.is_live):
        preload_libraries(is_network_blocked)
        fill_caches()
        user_modules = scan_host_modules()
        handlers = {
            "state": merge_state,
            "spend": merge_spend,
            "output": terminal.show_output,
            "exit": sys.exit,
        }
        try:
            return call_in_child(
                call_function, handlers, send_state, user_modules, is_killable=not source.records
            )
        finally:
            source.merge_child_state(source.get_child_state())  # a child that died may have stored calls
