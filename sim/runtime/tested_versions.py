"""The releases of libraries whose internals may be deferred or cached. Any other release is left unchanged."""

from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path

# By package, the release series for which tests compare the results with those of the stock library.
TESTED_VERSIONS = {"anthropic": "2", "openai": "3", "langsmith": "0.18", "httpx2": "2"}


def is_tested_library(spec: ModuleSpec) -> bool:
    """Return True if `spec` locates a module of an installed package whose version is in `TESTED_VERSIONS`."""
    package = spec.name.partition(".")[0]
    return package in TESTED_VERSIONS and _is_tested_version(
        package, (spec.origin or "").rpartition(f"site-packages/{package}/")[0]
    )


@cache
def _is_tested_version(package: str, prefix: str) -> bool:
    """`prefix` precedes `site-packages`, and is empty for a checkout or for a user's module named `package`."""
    pattern = f"{package}-{TESTED_VERSIONS[package]}.*.dist-info"
    return bool(prefix) and any(Path(prefix, "site-packages").glob(pattern))
