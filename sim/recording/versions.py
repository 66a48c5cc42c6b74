"""The versions that a cassette stores outside its journals, so that a divergence can name what changed."""

import sys

_LIBRARIES = (
    "anthropic",
    "anyio",
    "langchain_anthropic",
    "langchain_core",
    "msgspec",
    "pydantic",
    "pydantic_ai",
)


def get_versions() -> dict[str, str]:
    """Return Python's minor version, and the version of each loaded library that can affect a request."""
    versions = {"python": "{}.{}".format(*sys.version_info)}
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    return versions
