"""The files on the run's private layer that a command names: part of its key, and part of its reply."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sim.codec import Json, hash_bytes
from sim.filesystem import get_current_layer
from sim.kernel import suspend_simulation
from sim.recording.redaction import Redactor
from sim.tools.process.encoding import decode_data, encode_data


def find_private_path(path: Path) -> Path | None:
    """Return where the run's own version of `path` really is, or None if the run has not written it."""
    if layer := get_current_layer():
        with suppress(OSError, ValueError), suspend_simulation():  # most words of a command are not paths
            real_path = Path(layer.resolve_path(path))
            if real_path.exists() and real_path.resolve() != path.resolve():
                return real_path
    return None


class PrivateFiles:
    """The files at or below the real paths `roots`, each named by the index of its root and its relative path."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self._roots = list(dict.fromkeys(roots))

    def read(self, excluded: Path | None = None) -> dict[str, bytes]:
        """Return the content of each file that is not below `excluded`."""
        contents = {}
        with suspend_simulation():
            for index, root in enumerate(self._roots):
                if excluded and root.is_relative_to(excluded):
                    continue
                for path in (root, *sorted(root.rglob("*"))):
                    if path.is_file() and not path.is_symlink() and "__pycache__" not in path.parts:
                        with suppress(OSError):
                            contents[f"{index}/{path.relative_to(root)}"] = path.read_bytes()
        return contents

    def hash_contents(self, redactor: Redactor) -> list[str]:
        """Return a hash of each file, without the credentials that `redactor` finds."""
        return [
            hash_bytes(decode_data("data", redactor.redact(encode_data("data", data))))
            for data in self.read().values()
        ]

    def find_changes(self, before: dict[str, bytes], excluded: Path | None) -> list[Json]:
        """Return the changes since `read(excluded)` returned `before`. A deleted file has no data."""
        after = self.read(excluded)
        return [
            {"path": name, **(encode_data("data", after[name]) if name in after else {})}
            for name in before | after
            if before.get(name) != after.get(name)
        ]

    def apply_changes(self, changes: list[Json]) -> None:
        """Repeat the `changes` that `find_changes` returned. One that leaves its root is ignored."""
        with suspend_simulation():
            for change in changes:
                index, _, relative_path = change["path"].partition("/")
                root = self._roots[int(index)].resolve()
                path = (root / relative_path).resolve()
                if not path.is_relative_to(root):  # a cassette may come from anyone
                    continue
                if len(change) == 1:
                    path.unlink(missing_ok=True)
                else:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(decode_data("data", change))
