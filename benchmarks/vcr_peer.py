"""Runs a team under vcrpy: python vcr_peer.py CONFIGURATION TEAM [RECORD_MODE]"""

import asyncio
import sys
from importlib import import_module

import vcr


def assert_equal_bodies(left, right):
    assert left.body == right.body


def run_team(configuration, team, record_mode="none"):
    """Run `team` once. `stock` adds only the body matcher, without which concurrent calls get the wrong replies.

    `tuned` stores JSON, and replaces that matcher, which parses both bodies and builds a diff of them.
    """
    is_tuned = configuration == "tuned"
    recorder = vcr.VCR(serializer="json" if is_tuned else "yaml", match_on=["method", "uri", "body"])
    if is_tuned:
        recorder.register_matcher("body", assert_equal_bodies)
    main = import_module(team).main
    with recorder.use_cassette(f"{team}.{configuration}", record_mode=record_mode):
        asyncio.run(main())


if __name__ == "__main__":
    sys.path.insert(0, "")
    run_team(*sys.argv[1:])
