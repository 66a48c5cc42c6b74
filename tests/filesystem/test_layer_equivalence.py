"""Applies random operations under the layer and to a real copy of the tree, and compares the outcomes."""
# ruff: noqa: PTH101, PTH112, PTH116, PTH123

import contextlib
import os
import shutil
import stat
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

import sim
from sim.filesystem import FileLayer

NAMES = st.sampled_from(["a", "b", "d", "e", "link", "new"])
PATHS = st.builds(
    lambda parents, name, suffix: "/".join([*parents, name]) + suffix,
    st.sampled_from([[], [], [], ["d"], ["d"], ["d", "e"], ["link"], ["new"], ["e"], ["a"], ["d", ".."]]),
    NAMES,
    st.sampled_from([""] * 8 + ["/", "/."]),
)


def create_tree(root):
    (root / "d/e").mkdir(parents=True)
    (root / "e").mkdir()
    for name in ("a", "b", "d/a", "d/e/b"):
        (root / name).write_text(f"content of {name}")
    (root / "link").symlink_to("d")
    (root / "d/link").symlink_to("a")


def read_tree(root):
    tree = {}
    for directory, directories, files in Path(root).walk():
        for path in (directory / name for name in directories + files):
            mode = path.lstat().st_mode
            content = path.readlink() if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            tree[str(path.relative_to(root))] = mode, content
    return tree


def open_and_write(path, mode):
    with open(path, mode) as file:
        return file.name, file.writable() and file.write("xy"), file.readable() and file.read()


def summarize_status(status):
    return status.st_mode, None if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_nlink)


def scan_directory(path):
    return sorted(
        (entry.path, entry.is_symlink(), entry.is_dir(follow_symlinks=False), os.path.isdir(entry))
        for entry in os.scandir(path)
    )


def change_mode_by_descriptor(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fchmod(descriptor, 0o750)
        return summarize_status(os.fstat(descriptor))
    finally:
        os.close(descriptor)


def append_while_reading(path):
    with Path(path).open("rb", buffering=0) as reader:
        start = reader.read(1)
        open_and_write(path, "a")
        return start, reader.read()


def list_as_working_directory(path):
    root = Path.cwd()
    with contextlib.chdir(path):
        return Path.cwd().relative_to(root), sorted(Path().iterdir())


def set_and_get_time(path):
    os.utime(path, (1000, 2000))
    return Path(path).stat().st_mtime


UNARY = [
    *(os.mkdir, os.rmdir, os.remove, os.readlink, os.makedirs, shutil.rmtree),
    *(scan_directory, change_mode_by_descriptor, append_while_reading, list_as_working_directory),
    set_and_get_time,
    lambda path: summarize_status(os.stat(path)),
    lambda path: summarize_status(os.lstat(path)),
    lambda path: summarize_status(os.stat(path, follow_symlinks=False)),
    lambda path: os.access(path, os.R_OK),
    lambda path: os.chmod(path, 0o700),
    lambda path: os.truncate(path, 3),
    lambda path: os.path.relpath(os.path.realpath(path)),
    lambda path: os.close(os.open(path, os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW)),
]
BINARY = [os.rename, os.replace, os.link, shutil.copy2]


def capture_outcome(function, arguments):
    try:
        return function(*arguments)
    except OSError as error:
        return type(error), error.errno, str(error.filename), str(error.filename2)


class LayerMachine(RuleBasedStateMachine):
    """Rules apply to the real copy at once. `teardown` repeats them in one run, under the layer."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        for name in ("original", "copy"):
            create_tree(self.root / name)
        (self.root / "private").mkdir()
        self.steps = []

    def apply(self, function, *arguments):
        with contextlib.chdir(self.root / "copy"):
            self.steps.append((function, arguments, capture_outcome(function, arguments), read_tree(".")))

    @rule(function=st.sampled_from(UNARY), path=PATHS)
    def apply_unary(self, function, path):
        self.apply(function, path)

    @rule(function=st.sampled_from(BINARY), source=PATHS, destination=PATHS)
    def apply_binary(self, function, source, destination):
        self.apply(function, source, destination)

    @rule(target_path=PATHS, path=PATHS)
    def create_link(self, target_path, path):
        self.apply(os.symlink, target_path.replace("..", "."), path)

    @rule(path=PATHS, mode=st.sampled_from(["r", "w", "a", "x", "r+", "w+", "a+"]))
    def open_file(self, path, mode):
        self.apply(open_and_write, path, mode)

    async def repeat_steps(self):
        for function, arguments, outcome, tree in self.steps:
            assert capture_outcome(function, arguments) == outcome, (function, arguments)
            assert read_tree(".") == tree

    def teardown(self):
        try:
            before, after = read_tree(self.root / "original"), read_tree(self.root / "copy")
            with contextlib.chdir(self.root / "original"), FileLayer(self.root / "private") as layer:
                sim.run(self.repeat_steps)
            assert read_tree(self.root / "original") == before
            expected = dict.fromkeys(after.keys() - before.keys(), "created")
            expected |= {
                path: "changed" for path in before.keys() & after.keys() if before[path] != after[path]
            }
            for path in before.keys() - after.keys():
                if "/" not in path or stat.S_ISDIR(after.get(path.rpartition("/")[0], [0])[0]):
                    expected[path] = "deleted"
            assert layer.written_paths == expected
        finally:
            shutil.rmtree(self.root)


TestLayerMachine = LayerMachine.TestCase
TestLayerMachine.settings = settings(
    max_examples=60, stateful_step_count=25, deadline=None, derandomize=True, database=None
)
