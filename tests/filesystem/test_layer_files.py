import asyncio
import fcntl
import glob
import importlib
import io
import logging.handlers
import mmap
import os
import shelve
import shutil
import subprocess
import sys
import tempfile
import time
from os import stat as early_stat
from pathlib import Path

import pytest

import sim
from sim.filesystem import FileLayer, get_current_layer, overlay
from sim.kernel import suspend_simulation


def test_standard_library_writes_stay_private(run_in_layer, tmp_path):
    def write_files():
        with io.FileIO("raw", "w") as file:
            file.write(b"raw")
        assert (file.name, early_stat("raw").st_size, os.stat(path=b"raw").st_size) == ("raw", 3, 3)  # noqa: PTH116
        with Path("data/a.txt").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:1] = b"O"
        shutil.copytree("data", "copy")
        Path("copy").copy("second")
        shutil.move("second", "third")
        assert Path("third/a.txt").read_text() == "Original"
        assert glob.glob("*/*.txt") == ["copy/a.txt", "data/a.txt", "third/a.txt"]  # noqa: PTH207
        assert [names for _, _, names, _ in os.fwalk("third")] == [["a.txt"]]
        assert all(isinstance(entry, os.DirEntry) for entry in os.scandir(b"."))
        assert Path("third").resolve() == tmp_path / "third"
        shutil.rmtree("copy")
        shutil.rmtree("third")
        handler = logging.handlers.RotatingFileHandler("log", maxBytes=4, backupCount=1)
        for message in ("one", "two"):
            handler.emit(logging.makeLogRecord({"msg": message}))
        handler.close()
        with shelve.open("shelf") as shelf:
            shelf["key"] = [1]
        with shelve.open("shelf", "r") as shelf:
            assert shelf["key"] == [1]
        with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile(dir=directory) as file:
            file.write(b"temporary")
        with tempfile.NamedTemporaryFile() as file:
            assert Path(file.name).exists()

    layer, _ = run_in_layer(write_files)
    changes = {path: change for path, change in layer.written_paths.items() if not path.startswith("shelf")}
    assert changes == {"data/a.txt": "changed", "log": "created", "log.1": "created", "raw": "created"}


def test_capability_sets_hold_redirected_functions(run_in_layer):
    assert run_in_layer(lambda: os.stat in os.supports_dir_fd)[1]
    assert os.stat in os.supports_dir_fd


def test_working_directory_follows_rename(run_in_layer, tmp_path):
    def rename_working_directory():
        os.chdir("data")
        (tmp_path / "data").rename(tmp_path / "moved")
        return Path.cwd(), Path("a.txt").read_text()

    assert run_in_layer(rename_working_directory)[1] == (tmp_path / "moved", "original")
    assert Path.cwd() == tmp_path


def test_times_follow_virtual_clock(run_in_layer):
    async def write_timed_files():
        start = time.time()
        with Path("new").open("w") as file:
            await asyncio.sleep(60)
            file.write("text")
        await asyncio.sleep(60)
        shutil.copyfile("new", "copy")
        await asyncio.sleep(60)
        Path("data/a.txt").touch()
        with Path("new").open() as file:
            statuses = [os.fstat(file.fileno()), *(Path(name).stat() for name in ("copy", "data/a.txt", "."))]
        return [(status.st_mtime - start, status.st_ctime - start) for status in statuses]

    assert run_in_layer(write_timed_files)[1] == [(60, 60), (120, 120), (180, 180), (120, 120)]


def test_devices_pass_through_and_cannot_be_changed(run_in_layer):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)

    def modify_pipe():
        Path("pipe").write_text("text")
        with pytest.raises(PermissionError):
            Path("pipe").chmod(0o600)
        Path("pipe").unlink()

    assert run_in_layer(modify_pipe)[0].written_paths == {"pipe": "deleted"}
    assert os.read(reader, 10) == b"text"
    os.close(reader)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and extended attributes")
def test_linux_paths_and_attributes(run_in_layer):
    def write_through_proc():
        Path("/proc/self/cwd/new").write_text("text")
        with Path("data/a.txt").open() as file:
            Path(f"/proc/self/fd/{file.fileno()}").write_text("changed")
        os.setxattr("data/a.txt", "user.key", b"value")
        return os.getxattr("data/a.txt", "user.key"), Path("/proc/self/status").read_text()[:5]

    layer, result = run_in_layer(write_through_proc)
    assert result == (b"value", "Name:")
    assert layer.written_paths == {"data/a.txt": "changed", "new": "created"}
    assert "user.key" not in os.listxattr("data/a.txt")


def test_blocking_lock_waits_in_virtual_time(run_in_layer):
    def hold_lock(mode):
        with Path("data/a.txt").open(mode) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            time.sleep(5)
        return round(time.monotonic())

    async def contend_for_lock():
        return await asyncio.gather(asyncio.to_thread(hold_lock, "r"), asyncio.to_thread(hold_lock, "a"))

    with Path("data/a.txt").open() as real_file:
        fcntl.flock(real_file, fcntl.LOCK_EX)
        assert run_in_layer(contend_for_lock)[1] == [5, 10]


def test_imports_use_layer(run_in_layer, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    Path("layer_sample.py").write_text("with open('log', 'a') as log: log.write('x')")

    def import_modules():
        importlib.import_module("layer_sample")
        Path("layer_sample_new.py").write_text("value = 1")
        return importlib.import_module("layer_sample_new").value, Path("log").read_text(), os.listdir()  # noqa: PTH208

    expected = 1, "x", ["data", "layer_sample.py", "layer_sample_new.py", "log"]
    assert run_in_layer(import_modules)[1] == run_in_layer(import_modules)[1] == expected
    assert [path.name.split(".")[0] for path in Path("__pycache__").iterdir()] == ["layer_sample"]


def test_suspended_code_uses_real_disk_and_resolved_paths(run_in_layer, tmp_path_factory):
    cassette = tmp_path_factory.mktemp("output") / "cassette"

    def write_while_suspended():
        Path("new").write_text("private")
        with suspend_simulation():
            cassette.write_text("real")
            layer = get_current_layer()
            subprocess.run(
                ["cp", layer.resolve_path("new"), layer.resolve_path("data", writable=True)], check=True
            )
        return Path("data/new").read_text()

    layer, result = run_in_layer(write_while_suspended)
    assert (result, cassette.read_text(), get_current_layer()) == ("private", "real", None)
    assert layer.written_paths == {"data/new": "created", "new": "created"}


def test_save_stays_inside_destination(run_in_layer, tmp_path_factory):
    outside, destination = tmp_path_factory.mktemp("outside"), tmp_path_factory.mktemp("saved")

    def write_files():
        for path in (Path("new"), Path("data/a.txt"), outside / "file"):
            path.write_text("text")

    layer, _ = run_in_layer(write_files)
    (destination / "new").symlink_to(outside / "target")
    (destination / "data").symlink_to(outside)
    with pytest.raises(sim.BadInput, match="outside"):
        layer.save(destination)
    (destination / "data").unlink()
    layer.save(destination)
    for name in ("new", "data/a.txt", f"_root{outside}/file"):
        assert (destination / name).read_text() == "text"
    assert not list(outside.iterdir())


def test_on_operation_surrounds_changes(run_in_layer):
    calls = []
    run_in_layer(
        lambda: Path("new").write_text(Path("data/a.txt").read_text()),
        on_operation=lambda *call: calls.append(call),
    )
    assert calls == [("open", "new", "before"), ("open", "new", "after")]


def test_nested_layer_is_rejected(tmp_path):
    with FileLayer(tmp_path), pytest.raises(RuntimeError, match="already active"), FileLayer(tmp_path):
        pass


def test_changes_to_library_directory_are_visible(run_in_layer, tmp_path, monkeypatch):
    monkeypatch.setattr(overlay, "_LIBRARY_PREFIXES", (f"{tmp_path}/data/",))
    monkeypatch.setattr(overlay, "_LIBRARY_DIRECTORIES", {f"{tmp_path}/data"})
    path = tmp_path / "data/new"

    def write_library_file():
        assert not path.exists()
        path.write_text("text")
        return path.stat().st_size, path.read_text()

    assert run_in_layer(write_library_file)[1] == (4, "text")
