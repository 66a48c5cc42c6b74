"""`sim cassette diff A B`, and the same as an external diff driver of git."""

import argparse
import os
from difflib import unified_diff
from pathlib import Path

from sim.cli import options
from sim.errors import BadInput
from sim.experiments.cassette_diff import compare_cassettes
from sim.recording.redaction import redact_message
from sim.report.cassette_diff import format_comparison, to_json
from sim.text import escape_controls


def execute(arguments: argparse.Namespace) -> int:
    """Print the comparison that `arguments` select. Return 1 if the cassettes differ, except for git."""
    if arguments.git is not None:
        _print_for_git(arguments.git)
        return 0  # git takes any other code for a crash, and stops
    if arguments.b is None:
        raise BadInput("a diff has two sides: sim cassette diff A B")
    comparison = compare_cassettes(_to_optional_path(arguments.a), _to_optional_path(arguments.b))
    if arguments.json:
        options.print_json(to_json(comparison))
    else:
        print(format_comparison(comparison))
    return 1 if comparison.differs else 0


def _to_optional_path(name: str | Path) -> Path | None:
    return None if os.fspath(name) == os.devnull else Path(name)


def _print_for_git(words: list[str]) -> None:
    """Git passes the path, then the file, hash and mode of each side, and for a rename the new path and a message."""
    match words:
        case [name]:
            _print_line(f"cassette {name} (unmerged)")
        case [name, old_file, _, old_mode, new_file, _, new_mode, *rename] if len(rename) in (0, 2):
            old, new = _to_optional_path(old_file), _to_optional_path(new_file)
            notes = ["added"] if not old else ["deleted"] if not new else []
            notes += [f"mode {old_mode} -> {new_mode}"] if old and new and old_mode != new_mode else []
            names = " -> ".join(dict.fromkeys([name, *rename[:1]]))
            _print_line(f"cassette {names}{''.join(f' ({note})' for note in notes)}")
            try:
                print(format_comparison(compare_cassettes(old, new)), end="\n\n")
            except BadInput as error:  # such as conflict markers, which the reviewer must still see
                _print_line(f"Compared by line, because of {redact_message(str(error))}")
                texts = (path.read_text(errors="replace") if path else "" for path in (old, new))
                old_lines, new_lines = map(str.splitlines, texts)
                for line in unified_diff(old_lines, new_lines, "A", "B", n=0, lineterm=""):
                    _print_line(line)
        case _:
            raise BadInput(
                f"--git takes the 1, 7 or 9 arguments that git gives a diff driver, got {len(words)}."
            )


def _print_line(text: str) -> None:
    print(escape_controls(text).replace("\n", "\\n"))
