"""A real process sees the run's files, and what it writes becomes part of the run."""

import shutil

import pytest
from process_harness import run_sim

HEADER = """
import os, subprocess, sys
from pathlib import Path
def shell(command, **options):
    return subprocess.run(command, shell=True, capture_output=True, text=True, **options).stdout.strip()
"""
TEST_CALC = """
import calc, unittest
class Test(unittest.TestCase):
    def test_add(self):
        assert calc.add(1, 2) == 3
"""
EDIT_AND_TEST = """
def run_tests():
    return subprocess.run([sys.executable, "-m", "unittest"], capture_output=True).returncode
before = run_tests()
Path("calc.py").write_text(os.environ.get("EDIT", "def add(a, b): return a + b"))
print(before, run_tests(), shell("grep -rlF 'a + b' --include='calc*' ."), shell(f"cat {Path.cwd()}/c?lc.py"))
"""


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "project"
    (directory / "old").mkdir(parents=True)
    (directory / "old/data.txt").write_text("old")
    (directory / "calc.py").write_text("def add(a, b): return a - b")
    (directory / "test_calc.py").write_text(TEST_CALC)
    return directory


def read_tree(directory):
    paths = [path for path in directory.rglob("*") if "__pycache__" not in path.parts]
    return {path: path.is_file() and path.read_bytes() for path in paths if "calls.jsonl" not in path.name}


def run_program(project, option):
    return run_sim(project, "run", option, "calls.jsonl", "--json", "--", "python", "app.py")


def record_program(project, source):
    """Return the output of `source`, after checking that `project` is unchanged and that a copy replays."""
    (project / "app.py").write_text(HEADER + source)
    tree = read_tree(project)
    recorded = run_program(project, "--record")
    assert read_tree(project) == tree
    checkout = shutil.copytree(project, project.with_name("checkout"))
    assert run_sim(checkout, "replay", "calls.jsonl", "--json")["digest"] == recorded["digest"]
    return recorded["services"]["main"]["stdout"]


def test_process_sees_edit_that_command_does_not_name(project, monkeypatch):
    assert record_program(project, EDIT_AND_TEST) == "1 0 ./calc.py def add(a, b): return a + b\n"
    monkeypatch.setenv("EDIT", "def add(a, b): return 0")
    with pytest.raises(AssertionError, match="had written other files"):
        run_program(project, "--cassette")


def test_files_of_process_become_files_of_run(project):
    source = """
shell("mkdir -p build/empty; echo 'echo built' > build/tool; chmod +x build/tool; ln -s build link; rm -r old")
os.remove("calc.py")
remaining = shell("ls -d ../build ../calc.py ../old", cwd="build")
print(os.listdir("link"), os.path.exists("old"), shell("link/tool"), remaining)
shell("echo new >> test_calc.py; git init -q; git add test_calc.py")
print(Path("test_calc.py").read_text()[-4:-1], shell("git ls-files"), shell("cat ../sibling.txt"))
"""
    (project.parent / "sibling.txt").write_text("sibling")
    output = record_program(project, source)
    assert output == "['empty', 'tool'] False built ../build\nnew test_calc.py sibling\n"


def test_running_shell_sees_edit_before_its_next_input(project):
    source = """
process = subprocess.Popen("sh", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
for text in ("first", "second", "old"):
    Path("old/data.txt").write_text(text)
    process.stdin.write("cat old/*; echo\\n")
    print(process.stdout.readline(), end="")
process.communicate()
"""
    assert record_program(project, source) == "first\nsecond\nold\n"


def test_oversized_directory_with_changes_is_refused(project):
    with (project / "sparse.bin").open("wb") as file:
        file.truncate(1 << 30)
    (project / "app.py").write_text(HEADER + EDIT_AND_TEST)
    with pytest.raises(AssertionError, match=r"would not see the run's changes to calc\.py"):
        run_program(project, "--record")
