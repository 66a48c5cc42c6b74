"""Run CPython's asyncio tests on the simulator's loop, and count those that pass.

    python benchmarks/cpython_asyncio.py [--stock] [--tests DIRECTORY]

Many Python builds omit the tests. DIRECTORY is then `Lib/test` of the same release's source, or the `test`
directory of Debian's libpython3.15-testsuite. A test counts only if it calls `asyncio.new_event_loop`: the
others use a mock loop. Modules that test sockets, pipes and subprocesses are left out, since a run refuses them.
"""

import argparse
import asyncio
import sys
import unittest
from collections import Counter
from unittest import mock

import test

import sim

MODULES = """context eager_task_factory futures futures2 graph locks pep492 queues staggered taskgroups tasks
    threads timeouts waitfor"""


def iter_tests(suite):
    for item in suite:
        yield from iter_tests(item) if isinstance(item, unittest.TestSuite) else [item]


def run_test(case, loop_factory):
    """Return the outcome of `case` with loops from `loop_factory`, or None if it creates no such loop."""
    result, factory = unittest.TestResult(), mock.Mock(side_effect=loop_factory)
    with (
        mock.patch.object(asyncio, "new_event_loop", factory),
        mock.patch.object(asyncio.events, "new_event_loop", factory),
        mock.patch.object(asyncio, "EventLoop", factory),
    ):
        if getattr(case, "loop_factory", None):
            case.loop_factory = factory
        unittest.TestSuite([case]).run(result)
    if not factory.called:
        return None
    for _, traceback in result.errors + result.failures:
        print(f"{case.id()}: {traceback.strip().splitlines()[-1]}")
    return "skipped" if result.skipped else "passed" if result.wasSuccessful() else "failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stock", action="store_true", help="use asyncio's own loop, for comparison")
    parser.add_argument("--tests", metavar="DIRECTORY", help="the directory that contains test_asyncio")
    options = parser.parse_args()
    if options.tests:
        test.__path__.append(options.tests)
    loader = unittest.TestLoader()
    suite = loader.loadTestsFromNames([f"test.test_asyncio.test_{name}" for name in MODULES.split()])
    if loader.errors:
        sys.exit(f"Cannot load CPython's tests. Pass --tests.\n{loader.errors[0]}")
    loop_factory = asyncio.EventLoop if options.stock else sim.new_event_loop
    counts = Counter(run_test(case, loop_factory) for case in iter_tests(suite))
    print(
        f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped; "
        f"{counts[None]} did not use the loop (Python {sys.version.split()[0]})"
    )
    sys.exit(1 if counts["failed"] else 0)


if __name__ == "__main__":
    main()
