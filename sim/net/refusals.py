"""Ends a run whose traffic cannot be simulated or recorded."""

import asyncio
from typing import NoReturn

from sim.kernel import Refused, VirtualLoop
from sim.kernel.diagnosis import format_call_site, format_report
from sim.net.dns import get_host_name
from sim.net.streams import Address


def refuse(loop: VirtualLoop, reason: str) -> NoReturn:
    """End the run of `loop` with `Refused`, giving `reason` and the call site. Raise `Aborted`."""
    is_in_timer = not loop.threads.is_worker_thread() and asyncio.current_task(loop) is None
    site = format_report("The run was waiting:", loop) if is_in_timer else format_call_site(loop)
    loop.abort(
        Refused(
            f"{reason}:\n{site}\n"
            "Edit the program to make this call in a function decorated with sim.recorded, which records its "
            "result. The decorator does nothing outside a run."
        )
    )


def refuse_protocol(loop: VirtualLoop, protocol: str, address: Address) -> NoReturn:
    """End the run of `loop`, which used `protocol` to reach `address`. Raise `Aborted`."""
    target = f"{get_host_name(address[0])}:{address[1]}" if isinstance(address, tuple) else repr(address)
    refuse(loop, f"The run used {protocol} to reach {target}, and only HTTP/1.1 over TCP can be recorded")
