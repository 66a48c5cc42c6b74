"""Detects string hashing that differs between processes, which no run can fix after startup."""

import os
import sys

HASH_SEED_WARNING = (
    "PYTHONHASHSEED is not set, so the order of a set of strings differs between processes, and a seed may "
    "not repeat. Start Python with PYTHONHASHSEED=0."
)


def is_hash_seed_random() -> bool:
    """Return True if this process chose its string hash seed at random."""
    is_fixed = os.environ.get("PYTHONHASHSEED", "").isdecimal() and not sys.flags.ignore_environment
    # With 0 in the environment, randomization is on only if the variable was set after startup.
    return bool(sys.flags.hash_randomization) and (not is_fixed or int(os.environ["PYTHONHASHSEED"]) == 0)
