"""The files, directory listings and missing paths of the real disk that a run depends on."""

import os
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import file_digest, sha256
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple

from sim.errors import BadInput
from sim.kernel import suspend_simulation

type AccessKind = Literal["content", "listing", "status", "link"]
_STDLIB, _PACKAGE = Path(os.__file__).parent, Path(__file__).parents[1]
_INSTALLATION_PREFIXES = (
    *(
        f"{prefix}/{name}/"
        for link in (sys.prefix, sys.base_prefix)
        for prefix in (link, os.path.realpath(link))
        for name in ("bin", "lib", "lib64")
    ),
    *(f"{prefix}/" for link in (_STDLIB, _PACKAGE) for prefix in (link, link.resolve())),
    *("<", "/dev/", "/proc/", "/sys/"),
    os.path.expanduser("~/.config/anthropic/"),  # the SDK's credentials, which rotate
)
_IMPORTLIB_PREFIXES = ("<frozen importlib", f"{_STDLIB}/importlib/")


class Input(NamedTuple):
    kind: AccessKind
    path: str
    base: Literal["code", "cwd"]  # the directory that a relative `path` starts from


type Inputs = dict[Input, str]  # fingerprints


def find_changed_input(
    inputs: Inputs, code_directory: Path, output_paths: Iterable[Path | None] = ()
) -> str | None:
    """Return the path of the first of `inputs` that differs on the real disk now, or None.

    `code_directory` and `output_paths` are as for `FileLayer`, at their current locations.
    """
    with suspend_simulation():
        bases = {"code": code_directory.resolve(), "cwd": Path.cwd()}
        excluded_paths = _resolve_paths(output_paths)
        for (kind, name, base), expected in inputs.items():
            path = os.path.normpath(bases[base] / name)
            if expected and _compute_fingerprint(kind, path, excluded_paths) != expected:
                return name
    return None


class InputTracker:
    """Collects the inputs of one run. The parameters are those of `FileLayer`."""

    def __init__(
        self, cwd: str, code_directory: Path, code_files: Iterable[Path], output_paths: Iterable[Path | None]
    ) -> None:
        self._cwd = cwd
        self._code_directory = os.path.realpath(code_directory)
        self._output_paths = _resolve_paths(output_paths)
        self._code_files = _resolve_paths(code_files)
        self._accessed: dict[tuple[AccessKind, str], tuple[bool, object] | None] = {}

    def record_access(self, kind: AccessKind, path: str, is_relative: bool) -> None:
        """Record an access of `kind` to the canonical `path`, which the program named by a relative path if
        `is_relative`.
        """
        if path.endswith(".pyc"):
            with suppress(ValueError):
                path = source_from_cache(path)
        if (kind, path) in self._accessed or _is_installed(path):
            return
        if kind != "content" and _is_path_search(sys._getframe(1)):
            return
        is_code = path in self._code_files or f"{self._code_directory}/".startswith(f"{path}/")
        is_output = any(f"{path}/".startswith(f"{output}/") for output in self._output_paths)
        is_skipped = is_output or (is_code and kind != "listing")
        self._accessed[kind, path] = (
            None if is_skipped else (is_relative, self._compute_signature(kind, path))
        )

    def compute_inputs(self) -> Inputs:
        """Return the fingerprint of each input. Raise `BadInput` if one has changed since it was accessed."""
        inputs: Inputs = {}
        for (kind, path), access in list(self._accessed.items()):
            if access is not None:
                is_relative, signature = access
                key = self._make_key(kind, path, is_relative)
                inputs[key] = _compute_fingerprint(kind, path, self._output_paths)
                if self._compute_signature(kind, path) != signature:
                    raise BadInput(f"{key.path} changed during the run that read it.")
        return inputs

    def _make_key(self, kind: AccessKind, path: str, is_relative: bool) -> Input:
        if is_relative:
            return Input(kind, os.path.relpath(path, self._cwd), "cwd")
        # A path near the code moves with it, and one such as /etc/hosts does not.
        is_near = os.path.commonpath([path, self._code_directory]) != "/"
        return Input(kind, os.path.relpath(path, self._code_directory) if is_near else path, "code")

    def _compute_signature(self, kind: AccessKind, path: str) -> object:
        """Return a value that changes when the fingerprint does, without reading the file."""
        if kind == "content":
            with suppress(OSError, ValueError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _compute_fingerprint(kind, path, self._output_paths)


class MissingModuleProbe:
    """The last finder of `sys.meta_path`. It tests each path at which a missing module could appear later, so
    that the layer records those paths as inputs.
    """

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Test the paths of the module `name` in the directories `path`. `target` is unused."""
        frame = sys._getframe(1)
        while frame.f_code.co_filename.startswith((*_IMPORTLIB_PREFIXES, f"{_PACKAGE}/")) and frame.f_back:
            frame = frame.f_back
        if not _is_installed(frame.f_code.co_filename):  # libraries probe for many optional modules
            for directory in path or sys.path:
                for suffix in (".py", "/__init__.py"):
                    os.path.exists(f"{directory or '.'}/{name.rpartition('.')[2]}{suffix}")


def _resolve_paths(paths: Iterable[Path | None]) -> set[str]:
    return {os.path.realpath(path) for path in paths if path}


def _compute_fingerprint(kind: AccessKind, path: str, output_paths: set[str]) -> str:
    try:
        if kind == "link":
            return os.readlink(path)
        status = os.stat(path)
        if kind == "listing":
            names = set(os.listdir(path)) - {"__pycache__"}
            input_names = sorted(name for name in names if f"{path}/{name}" not in output_paths)
            return sha256(os.fsencode("/".join(input_names))).hexdigest()
        if not stat.S_ISREG(status.st_mode):
            return "directory" if stat.S_ISDIR(status.st_mode) else "special file"
        if kind == "status":
            return f"{status.st_size} bytes"
        with open(path, "rb") as file:
            return file_digest(file, "sha256").hexdigest()
    except OSError, ValueError:
        return "missing"


def _is_path_search(frame: FrameType) -> bool:
    """Return True if the layer's caller, above `frame`, scans `sys.path` or resolves symbolic links, and so
    reads no data.
    """
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(_IMPORTLIB_PREFIXES) or frame.f_code.co_name == "realpath"


def _is_installed(path: str) -> bool:
    """Return True if `path` belongs to Python, a library, the simulator or the operating system."""
    path += "/"
    is_library = "/site-packages/" in path or "/dist-packages/" in path or "/__pycache__/" in path
    return is_library or path.startswith(_INSTALLATION_PREFIXES)
