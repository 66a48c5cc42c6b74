"""Fixes the hash seed of strings, on which the order of a set in user code depends."""

import os
import sys


def restart_with_fixed_hash_seed() -> None:
    """Replace this process with the same command under PYTHONHASHSEED=0, unless it has that seed."""
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.environ["PYTHONHASHSEED"] = "0"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
