"""What a process is started with, as a key that is the same on every machine, and as real arguments."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sim.codec import Json
from sim.kernel import suspend_simulation
from sim.recording.redaction import REDACTED, Redactor
from sim.tools.process.private_files import PrivateFiles, find_private_path
from sim.tools.process.workspace import Workspace

_WORD = re.compile(r"[^\s'\"<>|;&=(),]+")
_TEMPORARY_NAME = re.compile(r"(?<=\$TMPDIR/)tmp[a-z0-9_]{8}")


class Command:
    """The `args`, `shell`, `executable`, `cwd` and `env` that `subprocess.Popen` was given."""

    def __init__(
        self, args: Any, shell: Any, executable: Any, cwd: Any, env: Mapping[Any, Any] | None
    ) -> None:
        is_single = isinstance(args, str | bytes | os.PathLike)
        self.arguments = [os.fsdecode(argument) for argument in ([args] if is_single else args)]
        self.is_shell = shell
        self.executable = os.fsdecode(executable or ("/bin/sh" if shell else self.arguments[0]))
        self.directory = Path(os.fsdecode(cwd or ".")).absolute()
        self._inherited = dict(os.environ)
        self.environment = (
            self._inherited if env is None else {os.fsdecode(name): os.fsdecode(env[name]) for name in env}
        )
        self.workspace: Workspace | None = None  # set if a real process is about to start
        # By word of the arguments, the real path of what the run wrote there.
        self.private_paths = dict(self._find_private_paths())
        self._private_directory = find_private_path(self.directory)
        roots = [self._private_directory, *map(Path, self.private_paths.values())]
        self.private_files = PrivateFiles(filter(None, roots))
        with suspend_simulation():  # the first call in a process draws random names
            temporary_directory = tempfile.gettempdir()
        prefixes = {
            str(Path.home()): "~",
            temporary_directory: "$TMPDIR",
            sys.prefix: "$PREFIX",
            str(Path.cwd()): ".",
            **{str(Path(sys.executable).with_name(name)): "python" for name in ("python", "python3")},
            sys.executable: "python",
        }
        self._placeholders = {path: name for path, name in prefixes.items() if len(path) > 1}
        paths = "|".join(map(re.escape, sorted(self._placeholders, key=len, reverse=True)))
        self._path_pattern = re.compile(rf"(?<![\w.~-])(?:{paths})(?![\w.-])")

    @property
    def name(self) -> str:
        """The file name of the program, for the journal."""
        words = _WORD.findall(self.arguments[0]) if self.is_shell else self.arguments
        return next((Path(self.normalize(word)).name for word in words[:1]), "sh")

    def normalize(self, value: Any) -> Any:
        """Return `value` (text, or JSON types) with placeholders for the directories of this machine."""
        match value:
            case str():
                text = self._path_pattern.sub(lambda match: self._placeholders[match[0]], value)
                return _TEMPORARY_NAME.sub("*", text).encode(errors="backslashreplace").decode()
            case dict():
                return {self.normalize(name): self.normalize(item) for name, item in value.items()}
            case list():
                return [self.normalize(item) for item in value]
        return value

    def describe(self, redactor: Redactor) -> Json:
        """Return what identifies the command, with the values of secret options removed by `redactor`."""
        variables = {}
        for name, value in self.environment.items():
            inherited = self._inherited.get(name)
            # A credential may be inherited on one machine, and a dummy or empty on another.
            if value not in (inherited, "") and redactor.redact({name: value}) != {name: REDACTED}:
                variables[name] = value.replace(inherited, f"${name}") if inherited else value
        # The redactor remembers each value that it finds under a secret name, and removes it everywhere.
        text = " ".join(self.arguments)
        for name, value in re.findall(
            r"(?:(?<!\S)--|\b(?=\w+=))([\w-]+)[= ]['\"]?([^\s'\"-][^\s'\"]*)", text
        ):
            redactor.redact({name: value})
        description: Json = {"shell" if self.is_shell else "command": self.arguments}
        if self.executable not in ("/bin/sh", self.arguments[0]):
            description["executable"] = self.executable
        if self.directory != Path.cwd():
            description["directory"] = str(self.directory)
        if variables:
            description["environment"] = variables
        return description

    @property
    def real_options(self) -> Json:
        """The options with which a real process sees the files in `workspace` and `private_paths`."""
        paths, directory, environment = self.private_paths, self._private_directory, self.environment
        if workspace := self.workspace:
            paths = {
                word: path
                for word, path in paths.items()
                if not (self.directory / word).resolve().is_relative_to(workspace.root)
            }
        arguments = [
            paths.get(argument) or _WORD.sub(lambda match: paths.get(match[0], match[0]), argument)
            for argument in self.arguments
        ]
        executable = paths.get(self.executable, self.executable)
        if workspace:
            executable, *arguments = map(workspace.translate_paths, (executable, *arguments))
            environment = workspace.translate_environment(environment)
            directory = workspace.working_directory
        return {
            "args": [self.executable, "-c", *arguments] if self.is_shell else arguments,
            "executable": executable,
            "cwd": directory or self.directory,
            "env": environment,
        }

    def translate_input(self, data: bytes) -> bytes:
        """Return the input `data` for the real process. A shell's input names paths, as arguments do."""
        if self.workspace and self.name in ("sh", "bash", "zsh"):
            return os.fsencode(self.workspace.translate_paths(os.fsdecode(data)))
        return data

    def find_start_error(self) -> int:
        """Return the `errno` with which a real process would fail to start, or 0."""
        executable, directory = self.real_options["executable"], Path(self.real_options["cwd"])
        with suspend_simulation():
            if not directory.is_dir():
                return errno.ENOTDIR
            if os.sep not in executable:
                entries = (str(directory / entry) for entry in os.get_exec_path(self.environment))
                return 0 if shutil.which(executable, path=os.pathsep.join(entries)) else errno.ENOENT
            path = directory / executable
            return 0 if shutil.which(path) else errno.EACCES if path.exists() else errno.ENOENT

    def _find_private_paths(self) -> Iterator[tuple[str, str]]:
        for argument in self.arguments:
            for word in dict.fromkeys((argument, *_WORD.findall(argument))):
                is_program = word == self.executable and os.sep not in word  # which PATH locates
                if word and not is_program and (path := find_private_path(self.directory / word)):
                    yield word, str(path)
