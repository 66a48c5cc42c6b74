"""Runs each page's examples in order, in a temporary directory, and checks its links.

In a `console` block, each `$` line is a command, and the lines after it must occur in its output, in order. A
`python` block is executed. A block whose first line is `# name.ext` is saved under that name instead.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_command(command, directory, expected_exit_code=0):
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": search_path, "COLUMNS": "120"}
    process = subprocess.run(
        command, shell=True, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == expected_exit_code, f"{command}\n{process.stdout}\n{process.stderr}"
    return process.stdout + process.stderr


def run_console_block(block, directory):
    """Run the commands of `block` in `directory`, and return the working directory after them."""
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *expected_lines = step.splitlines()
        if command.startswith("cd "):
            directory /= command.removeprefix("cd ")
            continue
        exit_comment = re.search(r"# exits (\d)", command)
        output = run_command(command, directory, int(exit_comment[1]) if exit_comment else 0)
        output_lines = (line.split() for line in output.splitlines())  # an iterator, to enforce the order
        for line in expected_lines:
            assert line.strip() in ("", "...") or line.split() in output_lines, f"{line}\n\n{output}"
    return directory


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@parametrize_pages
def test_examples_run(page, tmp_path):
    for name in ("scenarios", "faults", "replays"):
        shutil.copytree(ROOT / name, tmp_path / name)
    directory = tmp_path
    for language, block in CODE_BLOCK.findall(page.read_text("utf-8")):
        if file_comment := re.match(r"# ([\w./-]+\.\w+)\n", block):
            path = directory / file_comment[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block, "utf-8")
        elif language == "console":
            if " trace " in block:
                pytest.importorskip("opentelemetry.proto", reason="needs the `otel` extra")
            directory = run_console_block(block, directory)
        elif language == "python":
            (directory / "example.py").write_text(block, "utf-8")
            run_command("python example.py", directory)
        elif language == "toml":
            assert tomllib.loads(block)


@parametrize_pages
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        assert not anchor or anchor in find_anchors(target), link


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    paths = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [path for path in paths if f"({path})" not in readme] == []


def test_reference_lists_every_option():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    commands = re.findall(r"^  (\w+)  ", run_command("sim --help", ROOT), re.MULTILINE)
    assert "run" in commands
    help_text = "".join(run_command(f"sim {name} --help", ROOT) for name in [*commands, "cassette prune"])
    option_pattern = re.compile(r"--[a-z][a-z-]+")
    assert set(option_pattern.findall(help_text)) - set(option_pattern.findall(reference)) == {"--help"}
